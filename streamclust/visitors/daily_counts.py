"""Each visitor's counters by day, for rules such as `cart_7d > 0`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Codes, Ints, Records, grown
from streamclust.columns.jit import kernel

MAX_DAYS = 30

COUNT = np.dtype(
    [("visitor", np.int32), ("day", np.int32), ("count", np.int32), ("counter", np.int8)]
)
_NONE = -1


class DailyCounts:
    """An entry for each visitor, day and counter that is not zero. A visitor's are linked."""

    def __init__(self) -> None:
        self._entries = np.empty(0, COUNT)
        self._previous = np.empty(0, np.int32)  # By entry.
        self._latest = np.empty(0, np.int32)  # By visitor.
        self._size = 0

    @property
    def entries(self) -> Records:
        """A view, which later additions may change."""
        return self._entries[: self._size]

    def add_sessions(self, visitors: Codes, days: Ints, counters: NDArray[Any]) -> None:
        """`counters` has a row for each session and a column for each counter."""
        sessions, columns = np.nonzero(counters)
        entries = np.empty(len(sessions), COUNT)
        entries["visitor"], entries["day"] = visitors[sessions], days[sessions]
        entries["counter"], entries["count"] = columns, counters[sessions, columns]
        self.add(entries)

    def add(self, entries: Records) -> None:
        if not len(entries):
            return
        room = self._size + len(entries)
        self._entries, self._previous = grown(self._entries, room), grown(self._previous, room)
        self._latest = grown(self._latest, int(entries["visitor"].max()) + 1, _NONE)
        self._size = _add(self._entries, self._previous, self._latest, self._size, entries)

    def sums(self, visitors: Codes, counter: int, first_day: int) -> Ints:
        """For each visitor, the counter's sum over that day and all later ones."""
        return _sum(self._entries, self._previous, self._latest, visitors, counter, first_day)


@kernel
def _add(entries: Records, previous: Codes, latest: Codes, size: int, added: Records) -> int:
    """Add each to the entry of its visitor, day and counter, or else append it. Gives the size."""
    for row in range(len(added)):
        new = added[row]
        at = latest[new["visitor"]]
        while at != _NONE and (
            entries[at]["day"] != new["day"] or entries[at]["counter"] != new["counter"]
        ):
            at = previous[at]
        if at == _NONE:
            entries[size], previous[size] = new, latest[new["visitor"]]
            latest[new["visitor"]] = size
            size += 1
        else:
            entries[at]["count"] += new["count"]
    return size


@kernel
def _sum(
    entries: Records, previous: Codes, latest: Codes, visitors: Codes, counter: int, first_day: int
) -> Ints:
    sums = np.zeros(len(visitors), np.int64)
    for row, visitor in enumerate(visitors):
        at = latest[visitor] if visitor < len(latest) else _NONE
        while at != _NONE:
            if entries[at]["counter"] == counter and entries[at]["day"] >= first_day:
                sums[row] += entries[at]["count"]
            at = previous[at]
    return sums
