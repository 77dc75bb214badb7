"""A column of text in one buffer, so that its rows need not become Python objects."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from streamclust.columns.arrays import Bytes, Hashes, Ints, offsets_of
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.packed import Packed
from streamclust.columns.scan import fetch_ahead

u64 = np.uint64


class Strings(NamedTuple):
    """Row `i` is the valid UTF-8 in `data[start[i]:end[i]]`. An empty row stands for no value.

    Rows may overlap or leave gaps, so columns can share the buffer that they were parsed from.
    The arrays are contiguous and writable, or numba would compile every kernel once more.

    >>> Strings.of(["a", "bc", ""]).take(np.array([1, 0])).to_list()
    ['bc', 'a']
    """

    data: Bytes
    start: Ints
    end: Ints

    @staticmethod
    def of(texts: Iterable[str]) -> Strings:
        encoded = Packed.of([text.encode() for text in texts])
        return Strings.packed(encoded.data, encoded.offsets)

    @staticmethod
    def packed(data: Bytes, offsets: Ints) -> Strings:
        return Strings(data, offsets[:-1], offsets[1:])

    @staticmethod
    def blank(count: int) -> Strings:
        return Strings.packed(np.empty(0, np.uint8), np.zeros(count + 1, np.int64))

    @staticmethod
    def from_series(series: pl.Series) -> Strings:
        column = series.cast(pl.String).fill_null("").rechunk().to_arrow().cast(pa.large_string())
        _, offsets, data = column.buffers()
        rows = np.frombuffer(offsets, np.int64)[column.offset : column.offset + len(column) + 1]
        return Strings.packed(np.frombuffer(data, np.uint8).copy(), rows.copy())

    @staticmethod
    def concat(columns: Sequence[Strings]) -> Strings:
        offsets = offsets_of(np.concatenate([column.lengths for column in columns]))
        data, first = np.empty(offsets[-1], np.uint8), 0
        for column in columns:
            _gather(column, offsets[first:], data)
            first += column.size
        return Strings.packed(data, offsets)

    @property
    def size(self) -> int:
        """The number of rows. `len` would count the tuple's fields."""
        return len(self.start)

    @property
    def lengths(self) -> Ints:
        return self.end - self.start

    def text(self, row: int) -> str:
        return self.data[self.start[row] : self.end[row]].tobytes().decode()

    def take(self, rows: NDArray[Any] | slice) -> Strings:
        """The chosen rows, still in the same buffer."""
        if isinstance(rows, np.ndarray) and rows.dtype.kind == "i":  # Brackets are slower.
            return Strings(self.data, self.start.take(rows), self.end.take(rows))
        return Strings(self.data, self.start[rows], self.end[rows])

    def compact(self) -> Strings:
        """A copy with the rows end to end, so that the old buffer can be freed."""
        return Strings.packed(*self._packed())

    def hashes(self, seed: int = 0) -> Hashes:
        """A 64-bit hash of each row. It is stored and published, so it must never change."""
        return _hash_rows(self, u64(seed))

    def to_arrow(self) -> pa.LargeStringArray:
        data, offsets = map(pa.py_buffer, self._packed())
        return pa.LargeStringArray.from_buffers(self.size, offsets, data)

    def to_series(self) -> pl.Series:
        return pl.Series(self.to_arrow())

    def to_list(self) -> list[str]:
        texts: list[str] = self.to_arrow().to_pylist()
        return texts

    def _packed(self) -> tuple[Bytes, Ints]:
        offsets = offsets_of(self.lengths)
        data = np.empty(offsets[-1], np.uint8)
        _gather(self, offsets, data)
        return data, offsets


@inlined
def mix(value: np.uint64) -> np.uint64:
    """SplitMix64's finaliser: every input bit reaches every output bit."""
    value = (value ^ (value >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> u64(27))) * u64(0x94D049BB133111EB)
    return value ^ (value >> u64(31))


@inlined
def word_at(data: Bytes, position: int) -> np.uint64:
    """Eight bytes as a little-endian number. With unsigned indexes this compiles to one load."""
    word = u64(0)
    for byte in range(8):
        word |= u64(data[u64(position) + u64(byte)]) << u64(8 * byte)
    return word


@inlined
def tail_word(data: Bytes, start: int, end: int) -> np.uint64:
    """Fewer than eight bytes as a little-endian number."""
    if start + 8 <= len(data):
        return word_at(data, start) & ((u64(1) << u64(8 * (end - start))) - u64(1))
    word = u64(0)
    for position in range(start, end):
        word |= u64(data[position]) << u64(8 * (position - start))
    return word


@inlined
def hash_bytes(data: Bytes, start: int, end: int, seed: np.uint64) -> np.uint64:
    state = seed + u64(end - start + 1) * u64(0x9E3779B97F4A7C15)
    while start + 8 <= end:
        state = mix(state ^ word_at(data, start))
        start += 8
    return mix(state ^ tail_word(data, start, end))


@inlined
def same_bytes(left: Bytes, left_start: int, right: Bytes, right_start: int, length: int) -> bool:
    done = 0
    while done + 8 <= length:
        if word_at(left, left_start + done) != word_at(right, right_start + done):
            return False
        done += 8
    left_tail = tail_word(left, left_start + done, left_start + length)
    return bool(left_tail == tail_word(right, right_start + done, right_start + length))


@inlined
def copy_bytes(source: Bytes, start: int, end: int, target: Bytes, position: int) -> None:
    """Copy to `target` at `position`. Up to seven bytes after the copy may be overwritten."""
    done, length = 0, end - start
    if end + 8 <= len(source) and position + length + 8 <= len(target):
        while done < length:
            word = word_at(source, start + done)
            for byte in range(8):
                target[u64(position + done) + u64(byte)] = word >> u64(8 * byte)
            done += 8
    for byte in range(done, length):
        target[position + byte] = source[start + byte]


@kernel
def _hash_rows(strings: Strings, seed: np.uint64) -> Hashes:
    data, start, end = strings
    hashes = np.empty(len(start), np.uint64)
    for row in range(len(start)):
        fetch_ahead(data, start, end, row)
        hashes[row] = hash_bytes(data, start[row], end[row], seed)
    return hashes


@kernel
def _gather(strings: Strings, offsets: Ints, packed: Bytes) -> None:
    data, start, end = strings
    for row in range(len(start)):
        fetch_ahead(data, start, end, row)
        copy_bytes(data, start[row], end[row], packed, offsets[row])
