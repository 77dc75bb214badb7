"""The learner's totals for each day, which follow the stream and outlast the retained sessions."""

from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Codes, Ints
from streamclust.segments.labelling.labels import Labelled
from streamclust.segments.profiles.totals import CURRENT, Counted, Measures, Totals
from streamclust.segments.retained import Retained, SessionTable
from streamclust.segments.schedule import NEVER
from streamclust.sessions.batch import slices

MAX_DAYS = 400  # Of the days that expired sessions ended on, the newest so many are kept.
# Counting has a cost for each call, so the learner lets this many sessions gather. A reader counts
# the rest for itself.
_BATCH = 4096


class HeldTotals(NamedTuple):
    """The totals at one moment. They may be read while the learner goes on."""

    expired: Totals
    counted: Counted
    table: SessionTable
    uncounted: Codes  # The labels of the table's rows after those counted.

    def parts(self) -> list[Totals]:
        """Together they have each session once."""
        measures, totals, first = self.counted
        totals, shown = totals.copy(), np.flatnonzero(~self.table.erased[first:])
        if len(shown):
            _add(totals, self.table, first + shown, self.uncounted[shown], measures)
        return [self.expired, totals]


class Expiry(NamedTuple):
    """What it takes to count the sessions that a reconcile removes, on the reconcile's thread."""

    expired: Totals
    table: SessionTable
    labels: Codes  # They change only when the learner takes a reconcile's result.
    version: int
    first_withheld: int

    def totals(self, staying: SessionTable, measures: Measures) -> Totals:
        """`expired` and the sessions that are not `staying`, with the labels that they had last."""
        serials = self.table.serials
        is_gone = ~np.isin(serials, staying.serials) & (serials < self.first_withheld)
        if not len(rows := np.flatnonzero(is_gone & ~self.table.erased)):
            return self.expired
        expired = self.expired.copy()
        _add(expired, self.table, rows, self.labels[rows], measures, self.version)
        return _newest_days(expired)


class DailyTotals:
    """Has two parts, of which only that of the expired sessions is stored.

    The other is worked out from the retained sessions: anew at each reconcile, which changes their
    labels, and then for each session that is learnt. Its sums are added in the order of the
    retained table, so when that is done makes no difference to them.
    """

    def __init__(self, measures: Measures) -> None:
        self.expired = Totals()  # It is replaced and never changed, so readers need no copy.
        # A replay labels its sessions only at its end, and then passes those that have expired to
        # `add_expired`. This is the serial number of its first.
        self.first_withheld = NEVER
        self._counted = Counted(measures, Totals())
        self._published: Totals | None = None

    def held(self, retained: Retained) -> HeldTotals:
        table, (measures, totals, rows) = retained.table, self._counted
        if self._published is not None:
            counted = Counted(measures, self._published, table.size)
            return HeldTotals(Totals(), counted, table, retained.labels[:0])
        counted = Counted(measures, totals.copy(), rows)
        return HeldTotals(self.expired, counted, table, retained.labels[rows:].copy())

    def show_instead(self, published: Totals) -> None:
        """Give readers the totals of a finished replay's file, until an erasure or a reconcile."""
        self._published = published

    def restart(self, retained: Retained, counted: Counted) -> None:
        """Go on from other totals of the retained sessions, which may include erased ones."""
        self._counted = counted
        self.take_back(retained, np.flatnonzero(retained.table.erased))

    def catch_up(self, retained: Retained) -> None:
        """Count the sessions that were retained since the last time, if they are enough."""
        table, (measures, totals, first) = retained.table, self._counted
        if table.size - first >= _BATCH:
            rows = first + np.flatnonzero(~table.erased[first:])
            _add(totals, table, rows, retained.labels[rows], measures)
            self._counted = Counted(measures, totals, table.size)

    def take_back(self, retained: Retained, erased: Ints) -> None:
        """Leave out these rows, which have just been erased."""
        measures, totals, counted = self._counted
        rows, self._published = erased[erased < counted], None
        _add(totals, retained.table, rows, retained.labels[rows], measures, weight=-1.0)

    def expiry(self, retained: Retained, version: int) -> Expiry:
        """`version` is that of the Model which last labelled all the retained sessions."""
        return Expiry(self.expired, retained.table, retained.labels, version, self.first_withheld)

    def add_expired(self, labelled: Labelled) -> None:
        expired = self.expired.copy()
        expired.add_labelled(labelled, self._counted.measures)
        self.expired = _newest_days(expired)


def _add(
    totals: Totals,
    table: SessionTable,
    rows: Ints,
    labels: Codes,
    measures: Measures,
    version: int = CURRENT,
    weight: float = 1.0,
) -> None:
    for part in slices(len(rows)):
        totals.add(table.sessions(rows[part]), labels[part], measures, version, weight)


def _newest_days(totals: Totals) -> Totals:
    days = sorted(totals.days)
    return totals.between(days[-MAX_DAYS], days[-1]) if len(days) > MAX_DAYS else totals
