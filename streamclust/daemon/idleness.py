"""Decides which partitions are idle, and tells the engine in `Tick`s."""

import numpy as np

from consumers.arrays import Bools
from consumers.section import SECOND
from streamclust.engine import Tick


class Idleness:
    """A partition is idle once it is caught up and has long been silent.

    Time passes here only as of a `check` of the topic's end, so neither an unreachable broker nor
    a frozen process is taken for silence.
    """

    def __init__(self, idle: Bools, idle_after: int, now: int) -> None:
        self.idle = idle
        self._idle_after = idle_after
        self._heard_at = np.where(idle, now - idle_after, now)
        self._checked_at = self._ticked_at = now
        self._declared = False

    def check(self, now: int) -> None:
        self._checked_at = now

    def tick(self, heard: Bools, caught_up: Bools, now: int) -> Tick | None:
        """The tick to give before the events just `heard`, if there is news or one is due."""
        was_idle = self.idle
        if was_idle.all() and heard.any():
            # A shipper that was down has clicks for the other partitions too.
            heard = np.ones_like(heard)
        self._heard_at[heard] = now
        # While all are idle, only an event wakes them: junk must not reset the closing clock.
        if heard.any() or not was_idle.all():
            self.idle = caught_up & ~heard & (self._checked_at - self._heard_at >= self._idle_after)
        elapsed = self._checked_at - self._ticked_at
        due = elapsed >= SECOND and caught_up.all()
        if self._declared and not due and (self.idle == was_idle).all():
            return None
        self._declared, self._ticked_at = True, self._checked_at
        return Tick(tuple(self.idle.tolist()), elapsed)
