"""Estimates the time that each partition of a live input has reached, despite wrong clocks.

Any visitor's clock may be wrong, so no single event is believed. While events keep coming, a
partition's agreed time is the median of its recent ones. That trails the truth by half the window,
which is seconds on a busy input and harmless on a backlog. A quiet input would trail by hours. So
once a partition is read to its end it is settled: its time moves on through the rest of the window,
as far as those times are plausible.

On a thin backlog the median moves in leaps, and one that fell inside a phone's late batch would cut
its session in two. So the agreed time never passes the event that has just been read.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Bools, Codes, Ints, Records
from streamclust.columns.durations import DAY, MINUTE, SECOND
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.strings import Strings
from streamclust.sessions.event_time.watermarks import BEGINNING, END

SKEW_ALLOWED = 5 * MINUTE  # An event this near to our own clock counts as happening now.
WINDOW = 1024  # Events. One producer's batch of under half as many cannot move the median.
VOTE_EVERY = 128  # The median is taken again after this many events.
FEW = 32  # Fewer events than this show no usual pace, and no reliable majority.
_FEW_VISITORS = 4

PARTITION = np.dtype(
    [
        ("times", np.int64, WINDOW),  # A ring buffer of the recent events' times.
        ("visitors", np.uint8, FEW),  # Likewise, one byte of a hash of the visitor's id.
        ("records", np.int64),  # How many events it has had.
        ("median", np.int64),  # The highest median so far.
        ("agreed", np.int64),  # The time that it has reached.
        ("retimed_until", np.int64),  # `records` after the last event whose time we replaced.
        ("settled_records", np.int64),  # `records` at the last `settle`.
        ("settled", np.int64),  # `agreed` after the last `settle`.
        ("settled_at", np.int64),  # The wall time at which `settled` last rose.
    ]
)


class Clocks:
    """The agreed time of each partition, which never goes back. `partitions` is all its state."""

    def __init__(self, partitions: Records | None = None) -> None:
        self.partitions = np.empty(0, PARTITION) if partitions is None else partitions.copy()

    def observe(self, partition: Codes, times: Ints, visitors: Strings) -> Ints:
        """Take in events, and return for each the agreed time of its partition after it."""
        self._know(int(partition.max(initial=-1)) + 1)
        return _observe(self.partitions, partition, times, visitors.hashes().astype(np.uint8))

    def note_retimed(self, partition: Codes) -> None:
        """Note that we replaced the times of events just observed in these partitions.

        Such times come from our own clock, so they are no evidence that the input is up to date.
        """
        self.partitions["retimed_until"][partition] = self.partitions["records"][partition]

    def unsettled(self, caught_up: Bools) -> Bools:
        """Which of the partitions in `caught_up` have had records since they were last settled."""
        known = self.partitions[: len(caught_up)]
        has_news = np.zeros_like(caught_up)
        has_news[: len(known)] = known["records"] > known["settled_records"]
        return caught_up & has_news

    def settle(self, caught_up: Bools, now: int) -> Ints:
        """Move on the partitions that are read to their end, at the wall time `now`.

        Returns the agreed time of each that was unsettled, and `BEGINNING` for the others.
        """
        reached = np.full(len(caught_up), BEGINNING)
        for number in np.flatnonzero(self.unsettled(caught_up)):
            own = self.partitions[number]
            rows = np.arange(max(own["records"] - WINDOW, 0), own["records"])
            times, visitors = own["times"][rows % WINDOW], own["visitors"][rows[-FEW:] % FEW]
            by_wall_clock = _by_wall_clock(own, times, now)
            reached[number] = own["agreed"] = max(
                own["agreed"],
                by_wall_clock,
                _end_of_run(times),
                _median_of_last_few(times[-FEW:], visitors),
            )
            if own["agreed"] > own["settled"]:
                own["settled"], own["settled_at"] = own["agreed"], now
            own["settled_records"] = own["records"]
        return reached

    def _know(self, count: int) -> None:
        if count > len(self.partitions):
            added = np.zeros(count - len(self.partitions), PARTITION)
            added["median"] = added["agreed"] = added["settled"] = BEGINNING
            self.partitions = np.append(self.partitions, added)


def _by_wall_clock(own: Any, times: Ints, now: int) -> int:
    """The latest time that our own clock confirms, for the partition `own`.

    Its time may advance as fast as the wall clock does, and may jump to the present if its new
    events are dated now. This carries a partition through a night with one visitor, or a pause.
    """
    news = np.sort(times[own["settled_records"] - own["records"] :])
    median = int(news[(len(news) - 1) // 2])
    any_retimed = own["retimed_until"] > own["settled_records"]
    is_present = abs(median - now) <= SKEW_ALLOWED and not any_retimed
    keeping_pace = int(min(times[-1], own["settled"] + now - own["settled_at"]))
    return max(keeping_pace, min(median, now) if is_present else BEGINNING)


def _end_of_run(times: Ints) -> int:
    """Go forward from the median time, and return the last time before an unusual pause."""
    times = np.sort(times)
    pauses, middle = np.diff(times), (len(times) - 1) // 2
    usual = pauses[middle // 2 : middle]  # These are too early to come from a few fast clocks.
    longest = DAY if len(times) < FEW else max(3 * int(usual.max()), SECOND)
    breaks = np.flatnonzero(pauses[middle:] > longest)
    return int(times[middle + breaks[0]] if len(breaks) else times[-1])


def _median_of_last_few(times: Ints, visitors: NDArray[np.uint8]) -> int:
    """The median of the last few times, which lets time jump over a silent night.

    It is `BEGINNING` if they could be one phone's batch, or a moment's output of one server.
    """
    later = np.argsort(times, kind="stable")[(len(times) - 1) // 2 :]
    median, next_quartile = times[later[0]], times[later[len(later) // 2]]
    is_broad = len(set(visitors[later])) >= _FEW_VISITORS and next_quartile - median >= MINUTE // 2
    return int(median) if is_broad else BEGINNING


@kernel
def _observe(
    partitions: Records, partition: Codes, times: Ints, visitors: NDArray[np.uint8]
) -> Ints:
    agreed = np.empty_like(times)
    for row in range(len(times)):
        own = partitions[partition[row]]
        own["times"][own["records"] % WINDOW] = times[row]
        own["visitors"][own["records"] % FEW] = visitors[row]
        own["records"] += 1
        if own["records"] % VOTE_EVERY == 0:
            count = min(own["records"], WINDOW)
            guess = own["times"][(own["records"] - count // 2 - 1) % WINDOW]
            own["median"] = _raised_to_median(own["times"][:count], own["median"], guess)
        own["agreed"] = max(own["agreed"], min(own["median"], times[row]))
        agreed[row] = own["agreed"]
    return agreed


@inlined
def _raised_to_median(times: Ints, floor: int, guess: int) -> int:
    """The lower median of `times`, or `floor` if that is later.

    It is found by bisection, which ends after two passes if the `guess` is right.
    """
    low, high = floor, END - 1
    while low < high:
        middle = low + (high - low) // 2
        if low <= guess <= high:
            middle = min(guess, high - 1)
        later, below, above = 0, low, high
        for time in times:
            later += time > middle
            below = max(below, time if time <= middle else low)
            above = min(above, time if time > middle else high)
        low, high = (above, high) if 2 * later > len(times) else (low, below)
    return int(low)
