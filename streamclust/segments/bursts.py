"""Finds the sessions that came in a burst, such as a scraper's flood, so that no fit rests on them.

An hour is judged against the same hour of the other retained days. So a rise that lasts is a burst
only until it is most of those days, and from then on it is followed.
"""

from collections.abc import Sequence
from datetime import datetime
from operator import itemgetter

import numpy as np

from streamclust.columns.arrays import Bools, Ints
from streamclust.columns.durations import DAY, HOUR, SECOND
from streamclust.segments.profiles.figures import Json, time_text

_HOURS = DAY // HOUR
_FEWEST_DAYS = 3
_TIMES_USUAL = 3
_LEEWAY = 40  # Sessions in an hour. On a quiet site, chance alone can triple an hour's few.
_PAUSE = 6  # Hours. Bursts with no longer a pause between them are told of as one.
_MAX_NOTED = 5


def in_bursts(ends: Ints) -> Bools:
    """Which of the sessions that ended at these times did so in a burst.

    >>> ends = np.append(np.arange(0, 4 * DAY, HOUR // 10), np.full(500, 2 * DAY))
    >>> np.unique(ends[in_bursts(ends)] // HOUR).tolist()
    [47, 48, 49]
    """
    if len(ends) <= _LEEWAY:
        return np.zeros(len(ends), np.bool_)
    hours, places, sizes = _by_hour(ends // HOUR)
    # An hour in which the site is mostly empty has no usual size, and is allowed that of its peak.
    usual = np.full(len(hours), _usual_peak(hours, sizes))
    for hour_of_day in range(_HOURS):
        alike = hours % _HOURS == hour_of_day
        if np.count_nonzero(alike) >= _FEWEST_DAYS:
            usual[alike] = _median(sizes[alike])
    # The last hour is not over. Judged as a whole one, it would let the start of a flood through.
    # It counts for at least a quarter, since all open sessions end together when the input does.
    usual[-1] *= max((ends.max() % HOUR + 1) / HOUR, 0.25)
    bursts = hours[sizes > _TIMES_USUAL * usual + _LEEWAY]
    # A burst seldom starts or ends on the hour, so the hours beside it hold some of it.
    return np.isin(hours, [bursts - 1, bursts, bursts + 1]).take(places)


def noted(bursts: Sequence[Json], ends: Ints, is_usual: Bools) -> list[Json]:
    """A profile's `bursts`, brought up to date with the sessions that ended at these times.

    The earlier ones stay, so that a replay of many weeks still tells of them. One goes if most of
    it is now learnt from, as when it was the start of a rise, or of the working week.
    """
    found = [old for old in bursts if 2 * _count_during(old, ends[is_usual]) < old["sessions"]]
    hours, sizes = np.unique(ends[~is_usual] // HOUR, return_counts=True)
    breaks = np.flatnonzero(np.diff(hours) > _PAUSE) + 1
    for run, counts in zip(np.split(hours, breaks), np.split(sizes, breaks), strict=True):
        if len(run):
            start, end = (time_text(int(hour) * HOUR) for hour in (run[0], run[-1] + 1))
            new = {"start": start, "end": end, "sessions": int(counts.sum())}
            # A burst is seen several times: as it grows, and as its sessions expire.
            same = [old for old in found if old["start"] <= end and start <= old["end"]]
            largest = max([new, *same], key=itemgetter("sessions"))
            found = [*(old for old in found if old not in same), largest]
    return sorted(found, key=itemgetter("start"))[-_MAX_NOTED:]


def burst_text(burst: Json) -> str:
    start, end = (burst[edge][:16].replace("T", " ") for edge in ("start", "end"))
    return (
        f"A burst of {burst['sessions']:,} visits, several times the usual rate, came from {start} "
        f"to {end} UTC. They are labelled and counted, but were not learnt from."
    )


def _count_during(burst: Json, ends: Ints) -> int:
    start, end = (datetime.fromisoformat(burst[it]).timestamp() * SECOND for it in ("start", "end"))
    return int(np.count_nonzero((start <= ends) & (ends < end)))


def _usual_peak(hours: Ints, sizes: Ints) -> float:
    """The size of a usual day's busiest hour. A day with only a few stray sessions is no guide."""
    _, firsts = np.unique(hours // _HOURS, return_index=True)
    peaks = np.maximum.reduceat(sizes, firsts)[np.add.reduceat(sizes, firsts) > _LEEWAY]
    return _median(peaks) if len(peaks) >= _FEWEST_DAYS else np.inf


def _median(sizes: Ints) -> float:
    return float(np.quantile(sizes, 0.5, method="higher"))


def _by_hour(hours: Ints) -> tuple[Ints, Ints, Ints]:
    """The hours that occur, each session's place among them, and how many sessions each has."""
    starts = np.flatnonzero(np.diff(hours, prepend=hours[0] - 1))
    distinct = np.unique(hours[starts])  # Sessions come in runs, so this sorts very little.
    places = np.searchsorted(distinct, hours)
    return distinct, places, np.bincount(places)
