"""User-only clicks on their way from the shard that decided whose they are to that visitor's.

Only the user's own shard decides, so no two shards can disagree and lose or double a click. On a
backlog it may be far behind the visitor's shard, which must not close the session meanwhile. So
each `Block` announces to every shard which deciders were sent such clicks, and the deciders say
how far they have come.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Ints
from streamclust.sessions.clicks import Clicks
from streamclust.sessions.event_time.watermarks import BEGINNING, END
from streamclust.state.encoding import State


class DeciderReport(NamedTuple):
    """How far a shard has come. It replaces all earlier reports, so a lost one does no harm."""

    shard: int
    decided_before: int  # It has forwarded every click that it was sent and that is earlier.
    erasures: int  # How many it has heard of. It forwards no more clicks of those visitors.


class Forwarded(NamedTuple):
    """The clicks that one worker's shards have given to the visitors of another shard."""

    clicks: Clicks
    reports: Sequence[DeciderReport]


class _Hold(NamedTuple):
    since: int  # Clicks may still come that are dated from this time on.
    until: int  # The hold ends when the decider has passed this time.
    erasures: int


class Holds:
    """The deciders that a shard is waiting for. It closes no session that they could add to."""

    def __init__(self) -> None:
        self._by_decider: dict[int, _Hold] = {}

    def __bool__(self) -> bool:
        return bool(self._by_decider)

    @property
    def earliest(self) -> int:
        """Only sessions that are due before this time may close."""
        return min((hold.since for hold in self._by_decider.values()), default=END)

    @property
    def erasures(self) -> int:
        """How many erasures all those deciders are known to have heard of."""
        return min((hold.erasures for hold in self._by_decider.values()), default=END)

    def announce(self, announced: Ints, watermark: int, erasures: int) -> None:
        """Take in `Block.announced`, before the block moves the `watermark`.

        Every shard is known to have had `erasures` before it got this block.
        """
        for decider in np.flatnonzero(announced > BEGINNING).tolist():
            since, until, known = self._by_decider.get(decider, (END, BEGINNING, erasures))
            until = max(until, int(announced[decider]))
            self._by_decider[decider] = _Hold(min(since, watermark), until, known)

    def release(self, reports: Sequence[DeciderReport]) -> None:
        for decider, before, erasures in reports:
            if (hold := self._by_decider.pop(decider, None)) and before <= hold.until:
                self._by_decider[decider] = _Hold(max(hold.since, before), hold.until, erasures)

    def to_state(self) -> State:
        return {"by_decider": sorted(self._by_decider.items())}

    def restore(self, state: State) -> None:
        self._by_decider = {decider: _Hold(*hold) for decider, hold in state["by_decider"]}
