"""Finds the retained sessions of a visitor or a user, ordered by their time and not by arrival."""

from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Bools, Codes, Floats, Ints, Records, grown
from streamclust.columns.durations import DAY
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import MISSING, Vocabulary

# To find its place, a late session walks back past at most this many of its owner's newer ones.
# Otherwise an id that many people share would take quadratic time. No look-up reads that far back.
MAX_DEPTH = 1000
_NO_ROW = -1


class _Chains(NamedTuple):
    """Each owner's rows as a linked list, from the one that ended last back."""

    newest: Codes  # By owner.
    previous: Codes  # By row.


class _Totals(NamedTuple):
    """Each owner's sums over all their sessions, even expired ones. Only visitors' are used."""

    visits: Codes
    value: Floats


_NO_CHAINS = _Chains(np.empty(0, np.int32), np.empty(0, np.int32))
_NO_TOTALS = _Totals(np.empty(0, np.int32), np.empty(0))


class Owners:
    """An index of the retained sessions by owner, which is either their visitor or their user.

    A session that is erased, or whose owner's name is empty, is left out.
    """

    def __init__(self, names: Strings) -> None:
        self.vocabulary = Vocabulary(names)
        self._chains, self._totals = _NO_CHAINS, _NO_TOTALS

    def link(
        self, rows: Records, codes: Codes, erased: Bools, first: int, *, write_history: bool = False
    ) -> None:
        """Index the rows from `first` on under their owners' `codes`. From 0, it starts afresh.

        With `write_history`, each of them is also given its owner's history, from the sessions
        that ended before it began. That is done once, so it lacks those that arrive after it.
        """
        size, nobody = self.vocabulary.size, self.vocabulary.find(Strings.blank(1))[0]
        newest, previous = self._chains if first else _NO_CHAINS
        visits, value = self._totals if first else _NO_TOTALS
        self._chains = _Chains(grown(newest, size, _NO_ROW), grown(previous, len(rows)))
        self._totals = _Totals(grown(visits, size), grown(value, size))
        has_owner = (codes[first:] != nobody) & ~erased[first:]
        _link(self._chains, self._totals, rows, codes, has_owner, first, write_history)

    def newest_rows(self, names: Strings, limit: int) -> tuple[Ints, Ints]:
        """Up to `limit` rows for each name, newest first, and how many each has."""
        return _follow(self._chains, self.vocabulary.find(names), limit)


@inlined
def _insert(chains: _Chains, rows: Records, owner: int, row: int) -> None:
    """Put `row` in its owner's list. Of two that ended together, the later arrival is newer."""
    later, earlier = _NO_ROW, chains.newest[owner]
    for _ in range(MAX_DEPTH):
        if earlier == _NO_ROW or rows[earlier]["end"] <= rows[row]["end"]:
            chains.previous[row] = earlier
            if later == _NO_ROW:
                chains.newest[owner] = row
            else:
                chains.previous[later] = row
            return
        later, earlier = earlier, chains.previous[earlier]


@inlined
def _history(
    chains: _Chains, totals: _Totals, rows: Records, owner: int, start: int
) -> tuple[int, int, float]:
    """The last row that had ended by `start`, and the owner's visits and value up to then."""
    row, visits, value = chains.newest[owner], totals.visits[owner], totals.value[owner]
    for _ in range(MAX_DEPTH):
        if row == _NO_ROW or rows[row]["end"] <= start:
            return row, visits, value
        row, visits, value = chains.previous[row], visits - 1, value - rows[row]["value"]
    return _NO_ROW, visits, value


@kernel
def _link(
    chains: _Chains,
    totals: _Totals,
    rows: Records,
    codes: Codes,
    has_owner: Bools,
    first: int,
    write_history: bool,
) -> None:
    for at in range(first, len(rows)):
        row, owner = rows[at], codes[at]
        if not has_owner[at - first]:
            continue
        last, visits, value = _history(chains, totals, rows, owner, row["start"])
        if write_history and last == _NO_ROW:
            row["visits_before"] = row["days_away"] = row["value_before"] = 0
        elif write_history:
            row["visits_before"], row["value_before"] = visits, value
            row["days_away"] = (row["start"] - rows[last]["end"]) / DAY
        elif row["visits_before"] > visits:  # Some earlier sessions have since expired.
            totals.visits[owner] += row["visits_before"] - visits
            totals.value[owner] += row["value_before"] - value
        totals.visits[owner] += 1
        totals.value[owner] += row["value"]
        _insert(chains, rows, owner, at)


@kernel
def _follow(chains: _Chains, owners: Codes, limit: int) -> tuple[Ints, Ints]:
    counts = np.zeros(len(owners), np.int64)
    rows, filled = np.empty(len(owners) * limit, np.int64), 0
    for at in range(len(owners)):
        row = _NO_ROW if owners[at] == MISSING else chains.newest[owners[at]]
        while row != _NO_ROW and counts[at] < limit:
            rows[filled] = row
            filled += 1
            counts[at] += 1
            row = chains.previous[row]
    return rows[:filled], counts
