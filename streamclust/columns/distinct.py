"""The distinct texts of one column, so that work is done once for each."""

import secrets
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Bytes, Codes, Hashes, Ints
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.scan import fetch_ahead, fold
from streamclust.columns.strings import Strings, same_bytes, tail_word, u64, word_at

# No result depends on the seed. It keeps visitors from choosing texts that collide.
SEED = u64(secrets.randbits(63))


class Distinct(NamedTuple):
    """A dictionary-encoded column of text: row `i` is `texts[codes[i]]`.

    Unlike a `Vocabulary` it copies no text and can't grow, which makes it twice as fast.

    >>> column = Distinct.of(Strings.of(["b", "a", "b"]))
    >>> column.codes.tolist(), column.texts.to_list(), column.map(ord).tolist()
    ([0, 1, 0], ['b', 'a'], [98, 97, 98])
    """

    codes: Codes
    texts: Strings  # In order of first appearance.

    @staticmethod
    def of(column: Strings) -> Distinct:
        slots = np.zeros(1 << (2 * column.size - 1).bit_length(), np.int32)
        codes, first_rows = _number(column, quick_hashes(column, SEED), slots)
        return Distinct(codes, column.take(first_rows))

    def map(self, function: Callable[[str], int]) -> NDArray[Any]:
        """The result of `function` for each row. It is called once for each distinct text."""
        return np.array([function(text) for text in self.to_list()], np.int64).take(self.codes)

    def renamed(self, rename: Callable[[str], str]) -> Distinct:
        """The column with `rename` applied to each text. Two texts may then be equal."""
        return Distinct(self.codes, Strings.of(map(rename, self.to_list())))

    def placed(self, rows: Ints, size: int) -> Distinct:
        """A column of `size` rows, with this column's values at `rows` and empty text elsewhere."""
        codes = np.full(size, self.texts.size, np.int32)
        codes[rows] = self.codes
        data, start, end = self.texts
        return Distinct(codes, Strings(data, np.append(start, 0), np.append(end, 0)))

    def to_list(self) -> list[str]:
        content, spans = self.texts.data.data, (self.texts.start.tolist(), self.texts.end.tolist())
        return [str(content[start:end], "utf-8") for start, end in zip(*spans, strict=True)]


@inlined
def quick_hash(data: Bytes, start: int, end: int, seed: np.uint64, mask: np.uint64) -> np.uint64:
    """A hash for use within one process, which ignores the bits of `mask` in every word."""
    state = seed * u64(2 * (end - start) + 3)
    if end - start < 8:
        return fold((tail_word(data, start, end) | mask) ^ seed, state)
    while end - start > 16:
        state = fold(
            (word_at(data, start) | mask) ^ seed, (word_at(data, start + 8) | mask) ^ state
        )
        start += 16
    first, last = word_at(data, min(start, end - 8)) | mask, word_at(data, end - 8) | mask
    return fold(first ^ seed, last ^ state)


@inlined
def table_hash(data: Bytes, start: int, end: int, seed: np.uint64) -> np.uint64:
    """The hash that `quick_hashes` gives a text."""
    return (quick_hash(data, start, end, seed, u64(0)) * u64(0x9E3779B97F4A7C15)) >> u64(32)


@kernel
def quick_hashes(strings: Strings, seed: np.uint64) -> Hashes:
    """A 32-bit hash of each row, for hash tables within one process.

    Hashing in a loop of its own lets the processor work on several rows at once.
    """
    data, start, end = strings
    hashes = np.empty(len(start), np.uint64)
    for row in range(len(start)):
        fetch_ahead(data, start, end, row)
        hashes[row] = table_hash(data, start[row], end[row], seed)
    return hashes


@kernel
def _number(column: Strings, hashes: Hashes, slots: Codes) -> tuple[Codes, Codes]:
    """The code of each row, and the first row of each code.

    `slots` is an empty hash table, a power of two long. A used slot holds a row number plus one.
    """
    data, start, end = column
    codes, first_rows = np.empty(len(start), np.int32), np.empty(len(start), np.int32)
    count = 0
    for row in range(len(start)):
        fetch_ahead(data, start, end, row)
        slot = hashes[row] & u64(len(slots) - 1)
        length = end[row] - start[row]
        while slots[slot]:
            other = u64(slots[slot] - 1)
            is_alike = hashes[other] == hashes[row] and end[other] - start[other] == length
            if is_alike and (
                start[other] == start[row]
                or same_bytes(data, start[other], data, start[row], length)
            ):
                codes[row] = codes[other]
                break
            slot = (slot + u64(1)) & u64(len(slots) - 1)
        else:
            slots[slot], codes[row], first_rows[count] = row + 1, count, row
            count += 1
    return codes, first_rows[:count]
