"""Byte strings end to end in one buffer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import cast

import numpy as np

from streamclust.columns.arrays import Bytes, Ints, offsets_of


@dataclass(frozen=True, slots=True)
class Packed:
    """A batch of byte strings in one buffer. `None` is stored as an empty one.

    Unlike a list, it can be sliced, joined and freed without Python work for each value.

    >>> values = Packed.of([b"a", None, b"bc"])
    >>> list(Packed.concat([values[2:], values[:2]]))
    [b'bc', b'a', b'']
    """

    data: Bytes
    offsets: Ints  # From 0 to the length of `data`.

    @staticmethod
    def of(values: Sequence[bytes | None]) -> Packed:
        present = cast(Sequence[bytes], values) if all(values) else [v or b"" for v in values]
        offsets = offsets_of(np.fromiter(map(len, present), np.int64, len(present)))
        return Packed(np.frombuffer(bytearray().join(present), np.uint8), offsets)

    @staticmethod
    def concat(parts: Sequence[Packed]) -> Packed:
        lengths = np.concatenate([np.diff(part.offsets) for part in parts])
        return Packed(np.concatenate([part.data for part in parts]), offsets_of(lengths))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[bytes]:
        return (self.data[start:end].tobytes() for start, end in pairwise(self.offsets.tolist()))

    def __getitem__(self, run: slice) -> Packed:
        first, last, _ = run.indices(len(self))
        offsets = self.offsets[first : last + 1]
        return Packed(self.data[offsets[0] : offsets[-1]], offsets - offsets[0])
