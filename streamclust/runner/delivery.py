"""Prepares events that the engine gets in time order, as in a replay or a `Segmenter`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Records
from streamclust.columns.durations import DAY
from streamclust.engine.roles import Engine
from streamclust.formats.events import Events, Rejection
from streamclust.sessions.blocks import Counts
from streamclust.sessions.clicks import Clicks, in_time_order
from streamclust.sessions.event_time.timeline import tally_minutes
from streamclust.sessions.event_time.watermarks import BEGINNING, Watermarks

# Only this far ahead is a time that was believed ever taken back. A smaller lead may be genuine,
# with the days before it delivered late.
_DISOWNED_LEAD = 7 * DAY


class Prepared(NamedTuple):
    clicks: Clicks  # In time order.
    rejected: list[Rejection]
    counts: Counts
    minutes: Records  # From `tally_minutes`, filtered records included.


def prepare(events: Events, engine: Engine) -> Prepared:
    """Filter a batch for an `Ordered` input. It changes nothing, so any thread may call it."""
    clicks, rows, dropped = engine.shard.intake.take(events)
    counts = Counts()
    counts.add(events, dropped)
    watermarks = np.broadcast_to(engine.shard.watermarks.watermark, len(clicks))
    kept, late = engine.shard.reject_too_late(
        clicks.rows["time"], watermarks, events.record[rows], counts
    )
    clicks = in_time_order(clicks.take(kept) if late else clicks)
    return Prepared(clicks, sorted(events.rejected + late), counts, tally_minutes(events.time))


class SortedDelivery:
    """One run's or one call's events. `add` them all, and only then `settle`."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._before = engine, int(engine.shard.watermarks.newest.max())
        engine.shard.sessions.seen.begin_delivery()
        if engine.shard.timeline.latest < self._before:
            # The state comes from a live run. Its sessions show well enough where time stood.
            open_times = engine.shard.sessions.sessionizer.open_clicks().rows["time"]
            ends = engine.learner.retained.table.rows["end"]
            engine.shard.timeline.add(
                tally_minutes(np.concatenate([ends, open_times, [self._before]]))
            )

    def add(self, prepared: Prepared) -> None:
        self._engine.shard.counts.merge(prepared.counts)
        self._engine.shard.timeline.add(prepared.minutes)

    def settle(self) -> int:
        """The time that the input has reached, which is the `newest` of its last `Ordered`."""
        engine = self._engine
        reached = engine.shard.timeline.settle(self._before)
        if BEGINNING < reached < self._before - _DISOWNED_LEAD:
            # A wrong date was believed for want of others, and has now been outvoted.
            engine.shard.watermarks = Watermarks(engine.settings.sessions.lateness)
        return reached
