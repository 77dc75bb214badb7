"""Holds batches for later: in memory while they fit, then in a file."""

import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import as_bytes
from streamclust.columns.strings import Strings
from streamclust.errors import writing

type Batch = dict[str, Any]  # Of arrays and `Strings`.
type Ticket = Callable[[], Batch]  # Gives the batch back, on any thread.


class Scratch:
    """Takes batches, and returns for each a ticket that reads it back.

    The file has no name, so it disappears however the process ends. No other process reads it, so
    the arrays are written raw: `state.encoding.pack` takes three times as long.
    """

    def __init__(self, folder: Path, memory_bytes: int) -> None:
        self.memory_bytes = memory_bytes
        self._folder, self._held_bytes = folder, 0
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def keep(self, batch: Batch) -> Ticket:
        """Hold the batch in memory if there is room, and otherwise in the file."""
        self._held_bytes += size_of(batch)
        return (lambda: batch) if self._held_bytes <= self.memory_bytes else self.spill(batch)

    def spill(self, batch: Batch) -> Ticket:
        """Write the batch to the file."""
        with writing(self._folder):
            readers = {key: self._write(array) for key, array in _arrays_of(batch).items()}
            self._file.flush()
        keys = {name: list(map(id, _parts(column))) for name, column in batch.items()}

        def read() -> Batch:
            arrays = {key: reader() for key, reader in readers.items()}
            return {name: _column([arrays[key] for key in keys[name]]) for name in keys}

        return read

    def _write(self, array: NDArray[Any]) -> Callable[[], NDArray[Any]]:
        offset, shape, dtype = self._file.tell(), array.shape, array.dtype
        self._file.write(as_bytes(array).data)

        def read() -> NDArray[Any]:
            copy = np.empty(shape, dtype)
            os.preadv(self._file.fileno(), [as_bytes(copy).data], offset)
            return copy

        return read

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with writing(self._folder):
            self._file.close()


def size_of(batch: Batch) -> int:
    return sum(array.nbytes for array in _arrays_of(batch).values())


def _arrays_of(batch: Batch) -> dict[int, NDArray[Any]]:
    """The batch's arrays by their `id`, since columns of text often share one buffer."""
    return {id(part): part for column in batch.values() for part in _parts(column)}


def _parts(column: NDArray[Any] | Strings) -> Sequence[NDArray[Any]]:
    return column if isinstance(column, Strings) else [column]


def _column(parts: Sequence[NDArray[Any]]) -> NDArray[Any] | Strings:
    return Strings(*parts) if len(parts) > 1 else parts[0]
