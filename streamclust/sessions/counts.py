"""How often each session had each named event and each category."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Codes, Ints, Records, offsets_of, ranges
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import Vocabulary, by_first_use
from streamclust.formats.catalog.usual import Kind
from streamclust.sessions.clicks import NO_NAME
from streamclust.sessions.steps import MOST

CATEGORY = len(Kind)  # In place of a `Kind`, it says that the name is a category's.
ALL_EVENTS = 0  # As a number of first events, it stands for the whole session.
_MOST_COUNTED = np.iinfo(np.uint16).max
_EARLY_BITS = 16

COUNT = np.dtype(
    [
        ("name", np.int32),  # A code of `Counts.names`.
        ("count", np.uint16),
        ("early", np.uint16),  # Bit `i` says that the session's event `i` is one of those counted.
        ("kind", np.int8),  # The `Kind` of the first such event, or `CATEGORY`.
    ]
)


class Counts(NamedTuple):
    """A sparse matrix with a row for each session.

    Sessions keep it so that features can be chosen, or changed, after they have closed.
    """

    offsets: Ints  # Session `i` has `entries[offsets[i]:offsets[i + 1]]`, in order of first event.
    entries: Records  # Of `COUNT`.
    names: Strings  # Distinct. Their order, and any unused ones, must not affect a result.

    @staticmethod
    def empty(sessions: int = 0) -> Counts:
        return Counts(np.zeros(sessions + 1, np.int64), np.empty(0, COUNT), Strings.blank(0))

    @staticmethod
    def of(clicks: Records, offsets: Ints, names: Strings, steps: Records) -> Counts:
        """The counts of the sessions whose clicks lie between these `offsets`.

        It also fills in the `entry` of each click's row of `steps`.
        """
        room = np.count_nonzero(clicks["event"]) + np.count_nonzero(clicks["category"])
        if not room:
            return Counts.empty(len(offsets) - 1)
        entries = np.zeros(room, COUNT)
        ends = _tally(clicks, offsets, entries, np.full((2, names.size), -1), steps)
        return Counts(ends, entries[: ends[-1]], names).compact()

    @staticmethod
    def concat(parts: Sequence[Counts]) -> Counts:
        vocabulary = Vocabulary()
        entries = np.concatenate([part.coded(vocabulary.add) for part in parts])
        lengths = np.concatenate([np.diff(part.offsets) for part in parts])
        return Counts(offsets_of(lengths), entries, vocabulary.names)

    def take(self, rows: NDArray[Any] | slice) -> Counts:
        """The chosen sessions, with all the names."""
        starts, ends = self.offsets[:-1][rows], self.offsets[1:][rows]
        if not len(self.entries):
            return Counts.empty(len(starts))
        return Counts(
            offsets_of(ends - starts), self.entries.take(ranges(starts, ends)), self.names
        )

    def compact(self) -> Counts:
        """A copy with only the names in use, in order of first use."""
        entries = self.entries.copy()
        entries["name"], used = by_first_use(np.ascontiguousarray(entries["name"]), self.names.size)
        return Counts(self.offsets, entries, self.names.take(used))

    def coded(self, code: Callable[[Strings], Codes]) -> Records:
        """`entries` with the codes of another vocabulary, in which `code` looks names up."""
        _, entries, names = self.compact()
        entries["name"] = code(names)[entries["name"]]
        return entries

    def of_events(self, columns: Codes, width: int, first_events: Ints) -> NDArray[np.float32]:
        """A dense matrix of counts of events, each session's up to its `first_events`.

        `columns` says for each of `names` which column it adds to, if it is not negative. A number
        of first events is at most 16, or else `ALL_EVENTS`.
        """
        found = np.zeros((len(self.offsets) - 1, width), np.float32)
        _spread(self.offsets, self.entries, columns, first_events, found)
        return found


@inlined
def _note(entry: Any, name: int, kind: int, place: int) -> None:
    if not entry["count"]:
        entry["name"], entry["kind"] = name, kind
    entry["count"] = min(entry["count"] + 1, _MOST_COUNTED)
    if place < _EARLY_BITS:
        entry["early"] |= 1 << place


@kernel
def _tally(
    clicks: Records, offsets: Ints, entries: Records, last_entry: Ints, steps: Records
) -> Ints:
    """Fill `entries`, and return their offsets. `last_entry` is by event or category, and name."""
    ends, filled = np.zeros(len(offsets), np.int64), 0
    for session in range(len(offsets) - 1):
        for index in range(offsets[session], offsets[session + 1]):
            click = clicks[index]
            for side, name in enumerate((click["event"], click["category"])):
                if name == NO_NAME:
                    continue
                if last_entry[side, name] < ends[session]:
                    last_entry[side, name], filled = filled, filled + 1
                kind = CATEGORY if side else click["kind"]
                _note(entries[last_entry[side, name]], name, kind, index - offsets[session])
                if not side and last_entry[side, name] - ends[session] < MOST:
                    steps[index]["entry"] = last_entry[side, name] - ends[session] + 1
        ends[session + 1] = filled
    return ends


@kernel
def _spread(
    offsets: Ints, entries: Records, columns: Codes, first_events: Ints, found: NDArray[np.float32]
) -> None:
    for session in range(len(found)):
        for index in range(offsets[session], offsets[session + 1]):
            entry = entries[index]
            column = columns[entry["name"]]
            if column < 0 or entry["kind"] == CATEGORY:
                continue
            if first_events[session] == ALL_EVENTS:
                found[session, column] += entry["count"]
            for place in range(first_events[session]):
                found[session, column] += entry["early"] >> place & 1
