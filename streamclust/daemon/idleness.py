"""Decides which partitions are idle or lagging, and tells the engine in `Tick`s."""

import numpy as np

from streamclust.columns.arrays import Bools, Ints
from streamclust.columns.durations import SECOND
from streamclust.engine.inputs import Tick
from streamclust.sessions.event_time.watermarks import BEGINNING, END
from streamclust.settings.sessions import SessionSettings


class Idleness:
    """Finds the partitions that must not hold back the watermark.

    A partition is idle once it is read to its end and has long been silent. It is lagging if it is
    read to its end and yet has long been half a session gap behind most of the others. Then its
    producer is late or has a slow clock, and waiting for it would not help.

    Silence is measured only up to the last `check`, so neither an unreachable broker nor a frozen
    process counts as silence.
    """

    def __init__(
        self, idle: Bools, settings: SessionSettings, now: int, *, is_finite: bool = False
    ) -> None:
        """If the input `is_finite`, a partition is idle as soon as it is read to its end."""
        self.idle, self.lagging = idle, np.zeros_like(idle)
        self._settings, self._idle_after = settings, 0 if is_finite else settings.idle_after
        self._last_event_at = np.where(idle, now - self._idle_after, now)
        self._behind_since = np.full(len(idle), END)
        # The median partition's event time when this one fell behind.
        self._to_reach = np.full(len(idle), END)
        self._checked_at = self._ticked_at = now
        self._declared = False

    def check(self, now: int) -> None:
        """Note that the caller has just confirmed where the partitions end."""
        self._checked_at = now

    def tick(self, has_events: Bools, caught_up: Bools, newest: Ints, now: int) -> Tick | None:
        """The tick to give the engine before the events just read, or None if none is needed.

        One is needed when a partition's status changes, and every second while all are caught up.
        The arrays are by partition. `newest` has their event times, and may lack those that were
        added lately.
        """
        was_idle, was_lagging = self.idle, self.lagging
        if was_idle.all() and has_events.any():
            # A producer that was down probably has events for the other partitions too.
            has_events = np.ones_like(has_events)
        self._last_event_at[has_events] = now
        # While all partitions are idle, sessions close by the wall clock. Only an event ends that:
        # a malformed record must not restart the count.
        if has_events.any() or not was_idle.all():
            silence = self._checked_at - self._last_event_at
            self.idle = caught_up & ~has_events & (silence >= self._idle_after)
        newest = np.append(newest, np.full(len(has_events), BEGINNING))[: len(has_events)]
        self.lagging = self._find_lagging(caught_up, newest, now)
        elapsed = self._checked_at - self._ticked_at
        due = elapsed >= SECOND and caught_up.all()
        has_changed = (self.idle != was_idle).any() or (self.lagging != was_lagging).any()
        if self._declared and not (due or has_changed):
            return None
        self._declared, self._ticked_at = True, self._checked_at
        lagging = tuple(np.flatnonzero(self.lagging).tolist())
        return Tick(tuple(self.idle.tolist()), elapsed, lagging)

    def _find_lagging(self, caught_up: Bools, newest: Ints, now: int) -> Bools:
        active = np.sort(newest[~self.idle])
        median = active[len(active) // 2] if len(active) else BEGINNING
        allowed = max(self._settings.gap // 2, self._settings.lateness)
        is_behind = ~self.idle & (newest + allowed < median)
        # When old events are sent quickly, some partition is always behind. But it soon gets to
        # where the others were, and that starts its wait again.
        self._behind_since[~is_behind | (newest >= self._to_reach)] = END
        begins = is_behind & caught_up & (self._behind_since == END)
        self._behind_since[begins], self._to_reach[begins] = now, median
        has_waited = self._checked_at - self._behind_since >= self._settings.idle_after
        lagging: Bools = is_behind & (self.lagging | (caught_up & has_waited))
        return lagging
