"""Visits: the clicks of each session, in an order that does not depend on how they arrived."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Hashes, Ints, Records
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.strings import Strings, u64
from streamclust.sessions.clicks import Clicks


@dataclass(frozen=True, slots=True)
class Visits:
    """Visit `i` is `clicks[offsets[i]:offsets[i + 1]]`, and is never empty."""

    clicks: Clicks
    offsets: Ints
    endings: NDArray[np.int8]  # Indexes of `ENDINGS`.
    duplicates: int  # Clicks left out because their visit already had their event id.

    def __len__(self) -> int:
        return len(self.endings)

    @staticmethod
    def gather(clicks: Clicks, indexes: Ints, offsets: Ints, endings: NDArray[np.int8]) -> Visits:
        """Copy the clicks at `indexes`, which `offsets` cuts into visits, and sort each visit.

        Both `indexes` and `offsets` are overwritten.
        """
        _sort_visits(clicks.rows, clicks.names, indexes, offsets)
        _drop_duplicates(clicks.rows, indexes, offsets)
        kept = indexes[: offsets[-1]]
        return Visits(clicks.select(kept), offsets, endings, len(indexes) - len(kept))


@inlined
def _compare_names(names: Strings, left: int, right: int) -> int:
    if left == right:
        return 0
    data, start, end = names
    left_length, right_length = end[left] - start[left], end[right] - start[right]
    for byte in range(min(left_length, right_length)):
        if data[start[left] + byte] != data[start[right] + byte]:
            return -1 if data[start[left] + byte] < data[start[right] + byte] else 1
    return int(left_length - right_length)


@kernel
def _breaks_tie(names: Strings, left: Any, right: Any) -> bool:
    """Whether `left` goes first: by the format's sequence, then views, then by name.

    Every field counts, so that arrival order never does.
    """
    if (left["sequence"], left["kind"]) != (right["sequence"], right["kind"]):
        return (left["sequence"], left["kind"]) < (right["sequence"], right["kind"])
    left_names = left["page"], left["event"], left["user"], left["campaign"], left["category"]
    right_names = right["page"], right["event"], right["user"], right["campaign"], right["category"]
    for field in range(len(left_names)):
        order = _compare_names(names, left_names[field], right_names[field])
        if order:
            return order < 0
    left_rest = left["event_id"], left["order"], left["value"], left["device"], left["channel"]
    rest = right["event_id"], right["order"], right["value"], right["device"], right["channel"]
    return left_rest < rest


@inlined
def _before(clicks: Records, names: Strings, left: int, right: int) -> bool:
    if clicks[left]["time"] != clicks[right]["time"]:
        return bool(clicks[left]["time"] < clicks[right]["time"])
    return _breaks_tie(names, clicks[left], clicks[right])


@kernel
def _sort_visits(clicks: Records, names: Strings, indexes: Ints, offsets: Ints) -> None:
    """Shell sort: a plain insertion sort on the usual short visit, yet quick on a huge one."""
    for visit in range(len(offsets) - 1):
        first, last = offsets[visit], offsets[visit + 1]
        stride = 1
        while stride < (last - first) // 16:
            stride = 3 * stride + 1
        while stride:
            for unsorted in range(first + stride, last):
                click, position = indexes[unsorted], unsorted
                while position - stride >= first and _before(
                    clicks, names, click, indexes[position - stride]
                ):
                    indexes[position] = indexes[position - stride]
                    position -= stride
                indexes[position] = click
            stride //= 3


@inlined
def _is_repeat(seen: Hashes, event_id: np.uint64, size: int) -> bool:
    """Add `event_id` to the hash set `seen[:size]`, and say whether it was there."""
    slot = event_id % u64(size)
    while seen[slot] and seen[slot] != event_id:
        slot = (slot + u64(1)) % u64(size)
    repeat = bool(seen[slot] == event_id)
    seen[slot] = event_id
    return repeat


@kernel
def _drop_duplicates(clicks: Records, indexes: Ints, offsets: Ints) -> None:
    """Keep a visit's first click with each event id, closing up `indexes` and `offsets`."""
    seen = np.empty(2 * len(indexes), np.uint64)
    kept = first = 0
    for visit in range(len(offsets) - 1):
        last = offsets[visit + 1]
        size = 2 * (last - first)
        for slot in range(size):
            seen[slot] = 0
        for position in range(first, last):
            event_id = clicks[indexes[position]]["event_id"]
            if not (event_id and _is_repeat(seen, event_id, size)):
                indexes[kept] = indexes[position]
                kept += 1
        first, offsets[visit + 1] = last, kept
