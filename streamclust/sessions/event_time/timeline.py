"""Estimates the time that an input has reached when its records come sorted, as in a replay.

Sorting hides a fast clock: its records are simply the last. What gives them away is that they are
few. They trail on thinly after the bulk of the input has stopped, or stand alone after a long leap.
Such records are doubted, and the time stops before them.
"""

import numpy as np

from streamclust.columns.arrays import Ints, Records, offsets_of
from streamclust.columns.durations import DAY, MINUTE
from streamclust.columns.jit import kernel
from streamclust.sessions.event_time.watermarks import BEGINNING

MINUTE_TALLY = np.dtype([("latest", np.int64), ("records", np.int64)])

_MINORITY = 8  # A minority is less than one record in this many.
_SPAN = 30 * MINUTE  # Rates are counted over this long.
_BUSY = 100  # Records in a span. Below that, a thin end is just a quiet evening.
_ABSURD_LEAP = 90 * DAY
_MINUTES_KEPT = 4096


def tally_minutes(times: Ints) -> Records:
    """A `MINUTE_TALLY` for each minute that has records, in order."""
    return _by_minute(np.sort(times), np.ones(len(times), np.int64))


class Timeline:
    """Counts records by the minute. After `settle`, `minutes` is all its state.

    A delivery is one run of a replay, or one call of a `Segmenter`. Each ends with `settle`.
    """

    def __init__(self, minutes: Records | None = None) -> None:
        self.minutes = np.empty(0, MINUTE_TALLY) if minutes is None else minutes
        self._added: list[Records] = []
        self._added_rows = 0
        self._settled_latest = self.latest

    @property
    def latest(self) -> int:
        """The latest time of any record, believed or not."""
        self._merge()
        return int(self.minutes["latest"].max(initial=BEGINNING))

    def add(self, minutes: Records) -> None:
        self._added.append(minutes)
        self._added_rows += len(minutes)
        if self._added_rows > len(self.minutes) + _MINUTES_KEPT:
            self._merge()

    def settle(self, before: int) -> int:
        """The time that the bulk of the records has reached. `before` is the previous answer."""
        self._merge()
        if not len(self.minutes):
            return BEGINNING
        believed = _before_thin_end(_before_strays(self.minutes))
        doubted = self.minutes[len(believed) :]
        # A wrong clock would run beside the right ones. If only the doubted records go on from one
        # delivery to the next, they are the real input, which has become quieter.
        goes_on = believed["latest"][-1] <= before < self._settled_latest < self.latest
        if goes_on and doubted["latest"][-1] - doubted["latest"][0] >= _SPAN:
            self.minutes, believed = doubted, _before_thin_end(_before_strays(doubted))
        reached = int(believed["latest"][-1])
        # If the bulk has moved on, the doubted records were wrong and are forgotten. Otherwise they
        # may be the beginning of more, so they are kept and judged again next time.
        end = len(believed) if reached > before else len(self.minutes)
        self.minutes = self.minutes[max(len(believed) - _MINUTES_KEPT, 0) : end].copy()
        self._settled_latest = self.latest
        return reached

    def _merge(self) -> None:
        rows = np.concatenate([self.minutes, *self._added])
        order = np.argsort(rows["latest"], kind="stable")
        self.minutes = _by_minute(rows["latest"][order], rows["records"][order])
        self._added, self._added_rows = [], 0


def _by_minute(times: Ints, records: Ints) -> Records:
    minutes = np.empty(len(times), MINUTE_TALLY)
    return minutes[: _fill_minutes(times, records, minutes)].copy()


@kernel
def _fill_minutes(times: Ints, records: Ints, minutes: Records) -> int:
    """Sum up the `records` at rising `times` by the minute. Returns the number of minutes."""
    count = total = 0
    for at in range(len(times)):
        total += records[at]
        if at + 1 == len(times) or times[at + 1] // MINUTE != times[at] // MINUTE:
            minutes[count]["latest"], minutes[count]["records"] = times[at], total
            count, total = count + 1, 0
    return count


def _records_between(minutes: Records, start: int, end: int) -> Ints:
    """For each minute, the records after `start` and up to `end`, both counted from its latest."""
    times, totals = minutes["latest"], offsets_of(minutes["records"])
    before, through = (totals[np.searchsorted(times, times + at, "right")] for at in (start, end))
    between: Ints = through - before
    return between


def _records_after(minutes: Records) -> Ints:
    after: Ints = minutes["records"].sum() - np.cumsum(minutes["records"])
    return after


def _before_strays(minutes: Records) -> Records:
    """Cut at the first leap of over a day that is followed by far less than a day's records."""
    leaps = np.diff(minutes["latest"], append=minutes["latest"][-1])
    odds = np.where(leaps > _ABSURD_LEAP, 2, _MINORITY)
    is_outvoted = odds * _records_after(minutes) < _records_between(minutes, -DAY, 0)
    cuts = np.flatnonzero((leaps > DAY) & is_outvoted)
    return minutes[: cuts[0] + 1] if len(cuts) else minutes


def _before_thin_end(minutes: Records) -> Records:
    """Cut where a busy input falls for good to a small share of its rate."""
    rate, after = _records_between(minutes, -_SPAN, 0), _records_after(minutes)
    peak_after = np.maximum.accumulate(_records_between(minutes, 0, _SPAN)[::-1])[::-1]
    is_minority = _MINORITY * after <= minutes["records"].sum()
    # The end of a flood is no fall, so the rate counts only up to twice what is usual.
    rate = rate.clip(max=2 * int(np.median(rate[: is_minority.argmax() + 1])))
    falls = np.flatnonzero((rate >= _BUSY) & (_MINORITY * peak_after <= rate) & is_minority)
    if not len(falls):
        return minutes
    # That finds the fall a few minutes early. Go on for as long as half the rate is kept up.
    rest = minutes[falls[0] :]
    expected = (rest["latest"] - rest["latest"][0]) / _SPAN * rate[falls[0]] / 2
    return minutes[: falls[0] + np.argmax(np.cumsum(rest["records"]) - expected) + 1]
