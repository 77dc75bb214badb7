"""What an audience's members and its control group have done since they first met its rule.

A visitor counts from that moment on, even after leaving. To count only those who are still in the
audience would leave out the very people whom the campaign moved.
"""

from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Bools, Codes, Floats, Ints, Records, grown
from streamclust.columns.jit import kernel
from streamclust.state.encoding import State

# A visitor's totals at the moment when they entered.
_ENTRY = np.dtype(
    [
        ("visitor", np.int32),
        ("is_held_out", np.bool_),
        ("conversions", np.int32),
        ("total_value", np.float64),
    ]
)


class Arm(NamedTuple):
    """Sums over the members or over the held-out visitors. Those of several shards add up."""

    visitors: float
    converted: float
    value: float
    squared_value: float


class Trial:
    """An entry for each visitor who has a record, and bare sums for those who were forgotten."""

    def __init__(self) -> None:
        self._entries, self._size = np.empty(0, _ENTRY), 0
        self._forgotten = np.zeros((2, len(Arm._fields)))

    def enter(self, codes: Codes, is_held_out: Bools, records: Records) -> None:
        """`records` are these visitors', and include what their open sessions have done so far."""
        entries = np.empty(len(codes), _ENTRY)
        entries["visitor"], entries["is_held_out"] = codes, is_held_out
        for name in ("conversions", "total_value"):
            entries[name] = records[name]
        self._append(entries)

    def arms(self, records: Records) -> Floats:
        """An `Arm` for the members, then one for the held out, given all the records."""
        return self._forgotten + _sums(self._entries[: self._size], records)

    def keep_sums_of(self, is_forgotten: Bools, records: Records) -> None:
        """Go on counting these visitors, by code, though their entries are about to be dropped."""
        entries = self._entries[: self._size]
        leaving = entries.compress(is_forgotten[entries["visitor"]])
        self._forgotten = self._forgotten + _sums(leaving, records)

    def only(self, kept: Ints, *, with_sums: bool) -> State:
        """The state of the entries with the `kept` codes, which are ascending."""
        entries = self._entries[: self._size]
        entries = entries.compress(np.isin(entries["visitor"], kept, kind="table"))
        entries["visitor"] = np.searchsorted(kept, entries["visitor"])
        return {"entries": entries, "forgotten": self._forgotten * with_sums}

    def absorb(self, state: State, codes: Codes) -> None:
        entries = state["entries"].copy()
        entries["visitor"] = codes[entries["visitor"]]
        self._append(entries)
        self._forgotten = self._forgotten + state["forgotten"]

    def _append(self, entries: Records) -> None:
        first, self._size = self._size, self._size + len(entries)
        self._entries = grown(self._entries, self._size)
        self._entries[first : self._size] = entries


@kernel
def _sums(entries: Records, records: Records) -> Floats:
    """The two `Arm`s. A record lacks the session in which its visitor entered until that closes."""
    sums = np.zeros((2, 4))
    for row in range(len(entries)):
        entry = entries[row]
        record, arm = records[entry["visitor"]], int(entry["is_held_out"])
        value = max(record["total_value"] - entry["total_value"], 0.0)
        sums[arm, 0] += 1
        sums[arm, 1] += record["conversions"] > entry["conversions"]
        sums[arm, 2] += value
        sums[arm, 3] += value * value
    return sums
