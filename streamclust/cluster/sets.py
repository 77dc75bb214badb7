"""Weighted sets of item codes, and the table that merges equal ones."""

import secrets
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Codes, Floats, Hashes, Ints, grown, offsets_of, ranges
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.scan import i64
from streamclust.columns.strings import mix, u64
from streamclust.columns.vocabulary import fill_slots

NO_SET = -1

# No result depends on the seed. It keeps visitors from choosing pages whose hashes collide.
SEED = secrets.randbits(62)


class Sets(NamedTuple):
    """Set `i` has the distinct `items[offsets[i]:offsets[i + 1]]` and stands for `weights[i]`."""

    offsets: Ints
    items: Codes
    weights: Floats

    @property
    def size(self) -> int:
        return len(self.weights)

    @property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    def take(self, rows: NDArray[Any]) -> Sets:
        starts, ends = self.offsets[:-1][rows], self.offsets[1:][rows]
        return Sets(offsets_of(ends - starts), self.items[ranges(starts, ends)], self.weights[rows])


def as_sequences(offsets: Ints, items: Codes) -> tuple[Ints, Codes]:
    """Sequences of item codes in the one layout that kernels take."""
    return np.require(offsets, np.int64, ["C", "W"]), np.require(items, np.int32, ["C", "W"])


def distinct_sets(offsets: Ints, items: Codes) -> tuple[Sets, Codes]:
    """The distinct sets among sequences of items, and the set of each sequence.

    >>> sets, rows = distinct_sets(np.array([0, 2, 2, 5]), np.array([7, 3, 3, 7, 3]))
    >>> sets.items.tolist(), sets.weights.tolist(), rows.tolist()
    ([7, 3], [2.0], [0, -1, 0])
    """
    table = SetTable()
    rows = table.add(offsets, items)
    return table.sets, rows


class _Table(NamedTuple):
    sets: Sets  # With room to grow.
    hashes: Hashes  # Of each set.
    slots: Codes  # Open addressing, a power of two long and at most half full.
    marks: Ints  # For each item, the number of the last sequence that had it.


class SetTable:
    """Numbers sets in order of first appearance, and keeps their items in that order too."""

    def __init__(self, sets: Sets | None = None) -> None:
        """Start with `sets`, which must be distinct and not empty. Their items are not copied."""
        offsets, items, weights = sets or (np.zeros(1, np.int64), np.zeros(0, np.int32), [])
        offsets, items = as_sequences(offsets, items[: offsets[-1]])
        sets = Sets(offsets, items, np.array(weights, np.float64))
        self._sequences, self._seed = 0, SEED
        self.size = sets.size
        marks = np.zeros(items.max(initial=-1) + 1, np.int64)
        self._table = _Table(sets, _hashes(sets, self._seed), np.empty(0, np.int32), marks)

    @property
    def view(self) -> Sets:
        """The sets, with weights that later additions may change."""
        offsets, items, weights = self._table.sets
        return Sets(offsets[: self.size + 1], items[: offsets[self.size]], weights[: self.size])

    @property
    def sets(self) -> Sets:
        """A snapshot of the sets, which later additions don't change."""
        view = self.view
        return view._replace(weights=view.weights.copy())

    def add(self, offsets: Ints, items: Codes) -> Codes:
        """The set of each sequence, or `NO_SET` if it is empty. Negative items are left out."""
        offsets, items = as_sequences(offsets, items)
        rows = np.empty(len(offsets) - 1, np.int32)
        added = items[offsets[0] : offsets[-1]]
        self.make_room(len(rows), len(added), int(added.max(initial=-1)))
        self.size = _add(self._table, self.size, offsets, items, rows, self._sequences, self._seed)
        self._sequences += len(rows)
        return rows

    def make_room(self, count: int, length: int, highest_item: int = -1) -> None:
        """Grow the table to hold `count` more sets, with `length` items in all."""
        sets, hashes, slots, marks = self._table
        count += self.size
        sets = Sets(
            grown(sets.offsets, count + 1),
            grown(sets.items, int(sets.offsets[self.size]) + length),
            grown(sets.weights, count),
        )
        if 2 * count > len(slots):
            slots = np.full(1 << (2 * count).bit_length(), NO_SET, np.int32)
            fill_slots(hashes[: self.size], slots)
        marks = grown(marks, highest_item + 1)
        self._table = _Table(sets, grown(hashes, count), slots, marks)


@kernel
def _hashes(sets: Sets, seed: int) -> Hashes:
    hashes = np.zeros(len(sets.weights), np.uint64)
    for row in range(len(hashes)):
        for at in range(sets.offsets[row], sets.offsets[row + 1]):
            hashes[row] += mix(u64(seed + sets.items[at]))
    return hashes


@inlined
def count_marked(sets: Sets, row: Any, marks: Ints, mark: int) -> int:
    """How many items of set `row` have the value `mark` in `marks`."""
    marked = 0
    for at in range(sets.offsets[row], sets.offsets[row + 1]):
        marked += marks[sets.items[at]] == mark
    return marked


@kernel
def _add(
    table: _Table, size: int, offsets: Ints, items: Codes, rows: Codes, seen: int, seed: int
) -> int:
    """Fill `rows`, adding new sets to `table`, which has room for all. Returns its new size."""
    sets, hashes, slots, marks = table
    for sequence in range(len(rows)):
        mark, digest = seen + sequence + 1, np.uint64(0)
        start = end = sets.offsets[size]
        for at in range(offsets[sequence], offsets[sequence + 1]):
            if items[at] >= 0 and marks[items[at]] != mark:
                marks[items[at]] = mark
                sets.items[end] = items[at]
                digest += mix(u64(seed + items[at]))
                end += 1
        if end == start:
            rows[sequence] = NO_SET
            continue
        slot, length = i64(digest) & (len(slots) - 1), end - start
        while slots[slot] != NO_SET:
            row = slots[slot]
            is_alike = hashes[row] == digest and sets.offsets[row + 1] - sets.offsets[row] == length
            if is_alike and count_marked(sets, row, marks, mark) == length:
                break
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] == NO_SET:
            slots[slot], hashes[size], sets.offsets[size + 1] = size, digest, end
            size += 1
        rows[sequence] = slots[slot]
        sets.weights[slots[slot]] += 1
    return size
