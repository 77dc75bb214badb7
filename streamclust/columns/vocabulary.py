"""A growing table that numbers distinct strings."""

from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Bytes, Codes, Hashes, Ints, grown
from streamclust.columns.distinct import SEED, quick_hashes, table_hash
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.scan import prefetch
from streamclust.columns.strings import Strings, copy_bytes, same_bytes, u64

MISSING = -1

_AHEAD = 6  # A row's text is prefetched this many rows ahead, and its offset and slot earlier.


class _Table(NamedTuple):
    slots: Codes  # Open addressing, a power of two long and at most half full.
    data: Bytes
    offsets: Ints


# The slots, text, offsets, size and seed of a vocabulary. A kernel takes a plain tuple fastest.
type Frozen = tuple[Codes, Bytes, Ints, int, np.uint64]


class Vocabulary:
    """Numbers strings from 0 in order of first appearance. To drop some, build a new one.

    >>> pages = Vocabulary()
    >>> pages.add(Strings.of(["/b", "/a", "/b"])).tolist()
    [0, 1, 0]
    >>> pages.find(Strings.of(["/a", "/c"])).tolist()
    [1, -1]
    """

    def __init__(self, names: Strings | None = None) -> None:
        no_slots = np.empty(0, np.int32)
        self._table = _Table(no_slots, np.empty(0, np.uint8), np.zeros(1, np.int64))
        self.size = 0
        self._make_room(names.size if names else 0, int(names.lengths.sum()) if names else 0)
        if names:
            self.add(names)

    @property
    def names(self) -> Strings:
        """The strings by code. Later additions leave this view as it is."""
        offsets = self._table.offsets[: self.size + 1]
        return Strings.packed(self._table.data[: offsets[-1]], offsets)

    @property
    def frozen(self) -> Frozen:
        """For `code_of`, which may read it while another thread adds strings that it won't see."""
        return *self._table, self.size, SEED

    def add(self, strings: Strings) -> Codes:
        """The code of each row. Strings that are new are added and given the next codes."""
        codes, hashes = np.empty(strings.size, np.int32), quick_hashes(strings, SEED)
        done = 0
        while True:
            done, self.size = _add(self._table, self.size, strings, hashes, done, codes)
            if done == strings.size:
                return codes
            # The table is full. Few of the other rows may be new, so grow it by about its size.
            rest = strings.take(slice(done, done + 1024 + self.size))
            self._make_room(rest.size, int(rest.lengths.sum()))

    def find(self, strings: Strings) -> Codes:
        """The code of each row, or `MISSING`."""
        return _find(self._table, strings, quick_hashes(strings, SEED))

    def _make_room(self, count: int, length: int) -> None:
        """Grow the table to hold `count` more strings, of `length` bytes in all."""
        slots, data, offsets = self._table
        if 2 * (self.size + count) >= len(slots):
            slots = np.full(1 << (2 * (self.size + count) + 1).bit_length(), MISSING, np.int32)
            fill_slots(quick_hashes(self.names, SEED), slots)
        data = grown(data, int(offsets[self.size]) + length)
        self._table = _Table(slots, data, grown(offsets, len(slots) // 2 + 1))


@inlined
def _slot_of(table: _Table, strings: Strings, hashes: Hashes, row: int) -> np.uint64:
    """The slot that holds a row's text, or the free one where it belongs.

    A look-up in a large table misses the processor's cache three times, for the slot, the offset
    and the text. So this also prefetches those of later rows.
    """
    slots, data, offsets = table
    mask = u64(len(slots) - 1)
    if row + 3 * _AHEAD < len(hashes):
        prefetch(slots, hashes[row + 3 * _AHEAD] & mask)
        prefetch(offsets, slots[hashes[row + 2 * _AHEAD] & mask])
        prefetch(data, offsets[max(slots[hashes[row + _AHEAD] & mask], 0)])
    start, length = strings.start[row], strings.end[row] - strings.start[row]
    slot: np.uint64 = hashes[row] & mask
    while slots[slot] != MISSING:
        first, last = offsets[slots[slot]], offsets[slots[slot] + 1]
        if last - first == length and same_bytes(data, first, strings.data, start, length):
            return slot
        slot = (slot + u64(1)) & mask
    return slot


@inlined
def code_of(vocabulary: Frozen, text: Bytes, start: int, end: int) -> int:
    """The code of one string, or `MISSING`. A slot that was filled later counts as free."""
    slots, data, offsets, size, seed = vocabulary
    mask = u64(len(slots) - 1)
    slot = table_hash(text, start, end, seed) & mask
    while slots[slot] != MISSING and slots[slot] < size:
        first, last = offsets[slots[slot]], offsets[slots[slot] + 1]
        if last - first == end - start and same_bytes(data, first, text, start, end - start):
            return int(slots[slot])
        slot = (slot + u64(1)) & mask
    return MISSING


@kernel
def _add(
    table: _Table, size: int, strings: Strings, hashes: Hashes, first: int, codes: Codes
) -> tuple[int, int]:
    """Fill `codes` from row `first` until the table is full. Returns the next row and new size."""
    slots, data, offsets = table
    text, start, end = strings
    for row in range(first, len(start)):
        slot = _slot_of(table, strings, hashes, row)
        if slots[slot] == MISSING:
            used = offsets[size] + end[row] - start[row]
            if size >= len(slots) // 2 or used > len(data):
                return row, size
            copy_bytes(text, start[row], end[row], data, offsets[size])
            offsets[size + 1] = used
            slots[slot] = size
            size += 1
        codes[row] = slots[slot]
    return len(start), size


@kernel
def _find(table: _Table, strings: Strings, hashes: Hashes) -> Codes:
    codes = np.empty(len(hashes), np.int32)
    for row in range(len(hashes)):
        codes[row] = table.slots[_slot_of(table, strings, hashes, row)]
    return codes


@kernel
def fill_slots(hashes: Hashes, slots: Codes) -> None:
    """Fill a hash table of all -1 with the index of each hash. The keys must be distinct."""
    mask = u64(len(slots) - 1)
    for code in range(len(hashes)):
        prefetch(slots, hashes[min(code + 3 * _AHEAD, len(hashes) - 1)] & mask)
        slot = hashes[code] & mask
        while slots[slot] != MISSING:
            slot = (slot + u64(1)) & mask
        slots[slot] = code


@kernel
def by_first_use(codes: Codes, count: int) -> tuple[Codes, Codes]:
    """Codes below `count` renumbered in order of first use, and the old code of each new one."""
    place = np.zeros(count, np.int32)  # The new code plus one.
    renumbered, used = np.empty(len(codes), np.int32), np.empty(len(codes), np.int32)
    found = 0
    for at in range(len(codes)):
        if not place[codes[at]]:
            used[found] = codes[at]
            found += 1
            place[codes[at]] = found
        renumbered[at] = place[codes[at]] - 1
    return renumbered, used[:found]
