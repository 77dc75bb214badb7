"""How far event time has come, across the partitions of the input."""

from collections.abc import Sequence

import numpy as np

from streamclust.columns.arrays import Bools, Codes, Ints
from streamclust.columns.jit import inlined, kernel
from streamclust.state.encoding import State

# Before and after every real time, yet safe to add a duration to.
BEGINNING = -(2**62)
END = 2**62


class Watermarks:
    """The watermark is the least of the active partitions' newest times, minus the lateness.

    A partition is active unless it is idle, or its producer lags far behind those of the others.
    The watermark never goes back, and only events move it. While every partition is idle, a
    separate closing clock runs on by elapsed time.
    """

    def __init__(self, lateness_us: int) -> None:
        self._lateness_us = lateness_us
        self.newest = np.full(1, BEGINNING)
        self.idle = np.zeros(1, np.bool_)
        self.lagging = np.zeros(1, np.bool_)
        self.watermark = BEGINNING
        self._all_idle_us = 0

    @property
    def closing_time(self) -> int:
        """Sessions whose deadline is before this time are over."""
        if not self.idle.all():
            return self.watermark
        return int(self.newest.max()) - self._lateness_us + self._all_idle_us

    def observe(self, partition: Codes, time: Ints) -> Ints:
        """Take in, for each event, its partition and the time that this has reached with it.

        Returns, for each event, where the watermark stood when the event arrived.
        """
        if not len(time):
            return time
        self._know(int(partition.max()) + 1)
        self._all_idle_us = 0
        found = np.empty_like(time)
        partitions = self.newest, self.idle, self.lagging
        self.watermark = _observe(
            partitions, self.watermark, self._lateness_us, partition, time, found
        )
        return found

    def reach(self, newest: Ints) -> None:
        """Move each partition on to a time. Unlike an event, this leaves an idle one idle."""
        self._know(len(newest))
        self.newest[: len(newest)] = self.newest[: len(newest)].clip(min=newest)
        self._follow_slowest()

    def tick(self, idle: Sequence[bool], elapsed_us: int, lagging: Sequence[int] = ()) -> None:
        """Note which partitions are inactive now, `elapsed_us` of wall time after the last tick."""
        self._know(len(idle))
        was_all_idle = bool(self.idle.all())
        self.idle[: len(idle)] = idle
        self.idle[len(idle) :] = True  # The group may once have read a topic with more partitions.
        self.lagging = np.isin(np.arange(len(self.idle)), lagging)
        self._all_idle_us = self._all_idle_us + elapsed_us * was_all_idle if self.idle.all() else 0
        self._follow_slowest()

    def _follow_slowest(self) -> None:
        slowest = int(_slowest(self.newest, self.idle, self.lagging))
        self.watermark = max(self.watermark, slowest - self._lateness_us)

    def _know(self, partitions: int) -> None:
        if (added := partitions - len(self.newest)) > 0:
            self.newest = np.append(self.newest, np.full(added, BEGINNING))
            self.idle = np.append(self.idle, np.zeros(added, np.bool_))
            self.lagging = np.append(self.lagging, np.zeros(added, np.bool_))

    def to_state(self) -> State:
        return {
            "newest": self.newest.copy(),
            "idle": self.idle.copy(),
            "lagging": self.lagging.copy(),
            "watermark": self.watermark,
            "all_idle_us": self._all_idle_us,
        }

    def restore(self, state: State) -> None:
        self.newest, self.idle = state["newest"].copy(), state["idle"].copy()
        self.lagging = state["lagging"].copy()
        self.watermark, self._all_idle_us = state["watermark"], state["all_idle_us"]


@inlined
def _slowest(newest: Ints, idle: Bools, lagging: Bools) -> int:
    """The earliest of the active partitions' times, or `BEGINNING` if none is active."""
    slowest = END
    for partition in range(len(newest)):
        if not (idle[partition] or lagging[partition]):
            slowest = min(slowest, newest[partition])
    return BEGINNING if slowest == END else slowest


@kernel
def _observe(
    partitions: tuple[Ints, Bools, Bools],
    watermark: int,
    lateness_us: int,
    partition: Codes,
    time: Ints,
    found: Ints,
) -> int:
    """Update `newest` and `idle`, fill `found`, and return the watermark after the last record."""
    newest, idle, lagging = partitions
    slowest = _slowest(newest, idle, lagging)
    for row in range(len(time)):
        found[row] = watermark
        source = partition[row]
        may_be_slowest = idle[source] or newest[source] == slowest
        idle[source] = False
        newest[source] = max(newest[source], time[row])
        if may_be_slowest:
            slowest = _slowest(newest, idle, lagging)
            watermark = max(watermark, slowest - lateness_us)
    return watermark
