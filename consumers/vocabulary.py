"""A growing table that numbers distinct strings."""

import secrets
from typing import NamedTuple

import numpy as np

from consumers.arrays import Bytes, Codes, Ints, grown
from consumers.jit import inlined, kernel
from consumers.strings import Strings, copy_bytes, hash_bytes, same_bytes, u64

MISSING = -1

# Codes never depend on the seed. It keeps visitors from choosing ids that collide.
_SEED = u64(secrets.randbits(63))


class _Table(NamedTuple):
    slots: Codes  # Open addressing, a power of two long and at most half full.
    data: Bytes
    offsets: Ints


class Vocabulary:
    """Numbers strings from 0 in order of first appearance. Nothing is removed: build a new one.

    >>> pages = Vocabulary()
    >>> pages.add(Strings.of(["/b", "/a", "/b"])).tolist()
    [0, 1, 0]
    >>> pages.find(Strings.of(["/a", "/c"])).tolist()
    [1, -1]
    """

    def __init__(self, names: Strings | None = None) -> None:
        slots = np.full(1024, MISSING, np.int32)
        self._table = _Table(slots, np.zeros(4096, np.uint8), np.zeros(513, np.int64))
        self.size = 0
        if names is not None:
            self.add(names)

    @property
    def names(self) -> Strings:
        """The strings by code. Later additions leave this view as it is."""
        offsets = self._table.offsets[: self.size + 1]
        return Strings.packed(self._table.data[: offsets[-1]], offsets)

    def add(self, strings: Strings) -> Codes:
        """The code of each row, new ones included."""
        codes = np.empty(strings.size, np.int32)
        done = 0
        while True:
            done, self.size = _add(self._table, self.size, strings, done, codes, _SEED)
            if done == strings.size:
                return codes
            self._make_room(int(strings.end[done] - strings.start[done]))

    def find(self, strings: Strings) -> Codes:
        """The code of each row, or `MISSING`."""
        return _find(self._table, strings, _SEED)

    def _make_room(self, length: int) -> None:
        slots, data, offsets = self._table
        if self.size >= len(slots) // 2:
            slots = _index(self.names, 4 * len(slots), _SEED)
        data = grown(data, int(offsets[self.size]) + length)
        self._table = _Table(slots, data, grown(offsets, len(slots) // 2 + 1))


@inlined
def _slot_of(table: _Table, text: Bytes, start: int, end: int, seed: np.uint64) -> np.uint64:
    """The slot that holds `text[start:end]`, or the free one where it belongs."""
    slots, data, offsets = table
    mask = u64(len(slots) - 1)
    slot = hash_bytes(text, start, end, seed) & mask
    while slots[slot] != MISSING:
        first, last = offsets[slots[slot]], offsets[slots[slot] + 1]
        if last - first == end - start and same_bytes(data, first, text, start, end - start):
            return slot
        slot = (slot + u64(1)) & mask
    return slot


@kernel
def _add(
    table: _Table, size: int, strings: Strings, first: int, codes: Codes, seed: np.uint64
) -> tuple[int, int]:
    """Fill `codes` from row `first` until the table is full. Returns the next row and new size."""
    slots, data, offsets = table
    text, start, end = strings
    for row in range(first, len(start)):
        slot = _slot_of(table, text, start[row], end[row], seed)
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
def _find(table: _Table, strings: Strings, seed: np.uint64) -> Codes:
    text, start, end = strings
    codes = np.empty(len(start), np.int32)
    for row in range(len(start)):
        codes[row] = table.slots[_slot_of(table, text, start[row], end[row], seed)]
    return codes


@kernel
def _index(names: Strings, slot_count: int, seed: np.uint64) -> Codes:
    text, start, end = names
    slots = np.full(slot_count, MISSING, np.int32)
    mask = u64(slot_count - 1)
    for code in range(len(start)):
        slot = hash_bytes(text, start[code], end[code], seed) & mask
        while slots[slot] != MISSING:
            slot = (slot + u64(1)) & mask
        slots[slot] = code
    return slots
