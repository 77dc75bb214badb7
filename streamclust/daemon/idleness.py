"""Decides which partitions are idle or lagging, and tells the engine in `Tick`s."""

import numpy as np

from streamclust.columns.arrays import Bools, Ints
from streamclust.columns.durations import SECOND
from streamclust.engine.inputs import Tick
from streamclust.sessions.event_time.watermarks import BEGINNING, END
from streamclust.settings.sessions import SessionSettings


class Idleness:
    """A partition is idle once it is caught up and has long been silent.

    It is lagging if it is caught up and yet has long been half a gap behind most of the others.
    Then its producer is late, or has a slow clock, and reading on would not bring it any closer.

    Time passes here only as of a `check` of the topic's end, so neither an unreachable broker nor
    a frozen process is taken for silence.
    """

    def __init__(
        self, idle: Bools, settings: SessionSettings, now: int, *, is_finite: bool = False
    ) -> None:
        """In an input that `is_finite`, a partition is idle as soon as it is read to its end."""
        self.idle, self.lagging = idle, np.zeros_like(idle)
        self._settings, self._idle_after = settings, 0 if is_finite else settings.idle_after
        self._heard_at = np.where(idle, now - self._idle_after, now)
        self._behind_since = np.full(len(idle), END)
        self._to_reach = np.full(len(idle), END)  # The others' event time at that moment.
        self._checked_at = self._ticked_at = now
        self._declared = False

    def check(self, now: int) -> None:
        self._checked_at = now

    def tick(self, heard: Bools, caught_up: Bools, newest: Ints, now: int) -> Tick | None:
        """The tick to give before the events just `heard`, if there is news or one is due.

        `newest` is each partition's event time, and may lack those that were added lately.
        """
        was_idle, was_lagging = self.idle, self.lagging
        if was_idle.all() and heard.any():
            # A shipper that was down has clicks for the other partitions too.
            heard = np.ones_like(heard)
        self._heard_at[heard] = now
        # While all are idle, only an event wakes them: junk must not reset the closing clock.
        if heard.any() or not was_idle.all():
            self.idle = caught_up & ~heard & (self._checked_at - self._heard_at >= self._idle_after)
        newest = np.append(newest, np.full(len(heard), BEGINNING))[: len(heard)]
        self.lagging = self._find_lagging(caught_up, newest, now)
        elapsed = self._checked_at - self._ticked_at
        due = elapsed >= SECOND and caught_up.all()
        is_news = (self.idle != was_idle).any() or (self.lagging != was_lagging).any()
        if self._declared and not (due or is_news):
            return None
        self._declared, self._ticked_at = True, self._checked_at
        lagging = tuple(np.flatnonzero(self.lagging).tolist())
        return Tick(tuple(self.idle.tolist()), elapsed, lagging)

    def _find_lagging(self, caught_up: Bools, newest: Ints, now: int) -> Bools:
        active = np.sort(newest[~self.idle])
        of_most = active[len(active) // 2] if len(active) else BEGINNING
        allowed = max(self._settings.gap // 2, self._settings.lateness)
        is_behind = ~self.idle & (newest + allowed < of_most)
        # When history is sent at speed, one partition or another is always behind. But it soon
        # gets to where the others were, and that starts its wait again.
        self._behind_since[~is_behind | (newest >= self._to_reach)] = END
        begins = is_behind & caught_up & (self._behind_since == END)
        self._behind_since[begins], self._to_reach[begins] = now, of_most
        has_waited = self._checked_at - self._behind_since >= self._settings.idle_after
        lagging: Bools = is_behind & (self.lagging | (caught_up & has_waited))
        return lagging
