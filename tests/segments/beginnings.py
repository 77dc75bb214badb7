"""Sessions made anew from their first clicks alone, as a shard sees them while they are open."""

import numpy as np

from streamclust.columns.arrays import offsets_of, ranges
from streamclust.sessions.features import Features
from streamclust.sessions.orders import SeenOrders
from streamclust.sessions.steps import IS_VIEW
from streamclust.sessions.visits import Visits
from streamclust.settings.loader import load_settings


def describe(visits, settings=None):
    repeats = SeenOrders().repeats(visits.clicks, remember=False)
    return Features(load_settings(base=settings or {})).describe(visits, repeats)


def beginnings(visits, chosen, lengths):
    """The first clicks of the `chosen` visits."""
    starts = visits.offsets[chosen]
    clicks = visits.clicks.take(ranges(starts, starts + lengths))
    return Visits(clicks, offsets_of(lengths), np.zeros(len(chosen), np.int8), duplicates=0)


def after_views(visits, views):
    """Each session up to the time of that view. One with fewer views stays whole."""
    is_view, lengths = describe(visits).steps.entries["flags"] & IS_VIEW > 0, []
    for first, last in zip(visits.offsets, visits.offsets[1:], strict=False):
        times = visits.clicks.rows["time"][first:last]
        viewed = times[is_view[first:last]]
        lengths.append(np.sum(times <= viewed[views - 1]) if len(viewed) >= views else len(times))
    return describe(beginnings(visits, np.arange(len(visits)), np.array(lengths)))
