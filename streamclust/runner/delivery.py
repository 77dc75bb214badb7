"""Filters events for a replay or a `Segmenter`, and decides where event time stands."""

from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Records
from streamclust.columns.durations import DAY
from streamclust.engine.core import Engine
from streamclust.formats.events import Events, Rejection
from streamclust.sessions.blocks import Counts
from streamclust.sessions.clicks import Clicks
from streamclust.sessions.event_time.timeline import tally_minutes
from streamclust.sessions.event_time.watermarks import BEGINNING, Watermarks

# The watermark is reset only if it turns out to be this far ahead of the input. A smaller lead may
# be real, with the days before it delivered late.
_MAX_PLAUSIBLE_LEAD = 7 * DAY


class Prepared(NamedTuple):
    clicks: Clicks  # In order of arrival.
    rejected: list[Rejection]
    counts: Counts
    minutes: Records  # The events in each minute, including those that were filtered out.


def prepare(events: Events, engine: Engine) -> Prepared:
    """Filter a batch for an `Ordered` input. It changes nothing, so any thread may call it."""
    clicks, rows, dropped = engine.shard.intake.take(events)
    counts = Counts()
    counts.add(events, dropped)
    watermarks = np.broadcast_to(engine.shard.watermarks.watermark, len(clicks))
    kept, late = engine.shard.reject_too_late(
        clicks.rows["time"], watermarks, events.record[rows], counts
    )
    clicks = clicks.take(kept) if late else clicks
    return Prepared(clicks, sorted(events.rejected + late), counts, tally_minutes(events.time))


class SortedDelivery:
    """The events of one replay or one `Segmenter` call. `add` them all, then `settle`."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._before = engine, int(engine.shard.watermarks.newest.max())
        engine.shard.sessions.seen.begin_delivery()
        if engine.shard.timeline.latest < self._before:
            # The state comes from a live run, which keeps no timeline. Its sessions show well
            # enough how far event time had come.
            open_times = engine.shard.sessions.sessionizer.open_clicks().rows["time"]
            ends = engine.learner.retained.table.rows["end"]
            times = np.concatenate([ends, open_times, [self._before]])
            engine.shard.timeline.add(tally_minutes(times))

    def add(self, prepared: Prepared) -> None:
        self._engine.shard.counts.merge(prepared.counts)
        self._engine.shard.timeline.add(prepared.minutes)

    def settle(self) -> int:
        """The event time that the input has reached, for the `newest` of its last `Ordered`."""
        engine = self._engine
        reached = engine.shard.timeline.settle(self._before)
        if BEGINNING < reached < self._before - _MAX_PLAUSIBLE_LEAD:
            # The watermark followed a wrong date while there were few other events. Now there are
            # enough to show that it was wrong.
            engine.shard.watermarks = Watermarks(engine.settings.sessions.lateness)
            engine.shard.roster.now = 0
        return reached
