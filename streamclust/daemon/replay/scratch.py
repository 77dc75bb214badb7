"""Holds batches for later: in memory while they fit, then in a file."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from consumers.errors import writing
from consumers.strings import Strings

Batch: TypeAlias = dict[str, Any]  # Of arrays and `Strings`.
Ticket: TypeAlias = Callable[[], Batch]  # Gives the batch back, on any thread.


class Scratch:
    """The file has no name, so it goes with the process however that ends.

    Nothing outlives the process, so arrays are written raw: `state.pack` takes thrice as long.
    """

    def __init__(self, folder: Path, memory_bytes: int) -> None:
        self.memory_bytes = memory_bytes
        self._folder, self._held_bytes = folder, 0
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def keep(self, batch: Batch) -> Ticket:
        self._held_bytes += size_of(batch)
        return (lambda: batch) if self._held_bytes <= self.memory_bytes else self.spill(batch)

    def spill(self, batch: Batch) -> Ticket:
        with writing(self._folder):
            readers = {name: self._write(column) for name, column in batch.items()}
            self._file.flush()
        return lambda: {name: read() for name, read in readers.items()}

    def _write(self, column: NDArray[Any] | Strings) -> Callable[[], NDArray[Any] | Strings]:
        if isinstance(column, Strings):
            parts = [self._write_array(part) for part in column]
            return lambda: Strings(*(read() for read in parts))
        return self._write_array(column)

    def _write_array(self, array: NDArray[Any]) -> Callable[[], NDArray[Any]]:
        offset, shape, dtype = self._file.tell(), array.shape, array.dtype
        self._file.write(_bytes_of(np.ascontiguousarray(array)))

        def read() -> NDArray[Any]:
            copy = np.empty(shape, dtype)
            os.preadv(self._file.fileno(), [_bytes_of(copy)], offset)
            return copy

        return read

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with writing(self._folder):
            self._file.close()


def size_of(batch: Batch) -> int:
    arrays: dict[int, NDArray[Any]] = {}
    for column in batch.values():
        arrays |= {id(part): part for part in (column if isinstance(column, Strings) else [column])}
    return sum(array.nbytes for array in arrays.values())


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
