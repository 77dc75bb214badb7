"""Turns files into the engine's inputs: in time order, or as they were recorded."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from consumers.arrays import Ints
from consumers.events import Events, Rejection
from consumers.files import Chunk
from consumers.section import DAY
from streamclust.daemon.replay.sorting import in_time_order
from streamclust.daemon.replay.threads import map_in_order
from streamclust.engine import Arrivals, Engine, late_rejections
from streamclust.sessions.blocks import Counts
from streamclust.sessions.clicks import Clicks
from streamclust.sessions.watermarks import BEGINNING

# A few times that are over a day ahead of all the others come from a wrong clock.
_STRAY_LEAD = DAY
_MAX_STRAYS = 1000
_NEIGHBOURS = 15


class Prepared(NamedTuple):
    clicks: Clicks  # In time order.
    rejected: list[Rejection]
    counts: Counts
    newest: Ints  # The newest few times, filtered records included.


def prepare(events: Events, engine: Engine) -> Prepared:
    """Filter a batch for an `Ordered` input. Once sorted, only earlier runs can make it late."""
    clicks, rows, dropped = engine.intake.take(events)
    behind = engine.watermarks.watermark - clicks.rows["time"]
    late = behind > engine.settings.sessions.gap
    rejected = late_rejections(events.record[rows[late]], behind[late])
    counts = Counts()
    counts.add(events, {**dropped, "late": len(rejected)})
    clicks = in_time_order(clicks.take(~late) if rejected else clicks)
    return Prepared(clicks, sorted(events.rejected + rejected), counts, newest_few(events.time))


def newest_few(times: Ints) -> Ints:
    older = len(times) - _MAX_STRAYS - 1
    return np.partition(times, older)[older:].copy() if older > 0 else times


def newest_plausible(newest: Ints, records: int) -> int:
    """The newest time of the input, leaving aside strays: up to one record in a hundred."""
    times = np.sort(newest)[-2 - min(records // 100, _MAX_STRAYS - 1) :]
    leaps = np.flatnonzero(np.diff(times) > _STRAY_LEAD)
    return int(times[leaps[0]] if len(leaps) else times.max(initial=BEGINNING))


def as_recorded(chunks: Iterable[Chunk]) -> Iterator[tuple[str, Arrivals]]:
    """A file has no receipt times, so a stray is taken to have come with the records around it."""
    decoded = map_in_order(lambda chunk: (chunk.source, chunk.decode()), chunks)
    before = np.empty(0, np.int64)
    for current, following in pairwise(chain(decoded, [None])):
        assert current is not None
        source, events = current
        ahead = following[1].time[:_NEIGHBOURS] if following else events.time[:0]
        times = np.concatenate([before, events.time, ahead])
        own = slice(len(before), len(before) + len(events))
        typical = _running_median(times)[own]
        receipt = np.where(events.time > typical + _STRAY_LEAD, typical, events.time)
        before = times[: own.stop][-_NEIGHBOURS:]
        yield source, Arrivals(events, np.zeros(len(events), np.int32), receipt)


def _running_median(times: Ints) -> Ints:
    """Times in order are their own medians, however long the pauses between them."""
    if not len(times):
        return times
    padded = pl.Series(np.pad(times, _NEIGHBOURS, "edge"))
    medians = padded.rolling_median(2 * _NEIGHBOURS + 1)[2 * _NEIGHBOURS :]
    return medians.to_numpy().astype(np.int64)
