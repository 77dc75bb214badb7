"""A crowd that ends at once is handled in parts."""

import tracemalloc

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

from streamclust.columns.durations import DAY
from streamclust.engine.inputs import Arrivals, Reconciled, Tick
from streamclust.engine.roles import live_engine
from streamclust.formats.values import events_from_frame
from streamclust.output.schema import assignment_frame, labelled_frame
from streamclust.settings.loader import load_settings
from streamclust.shop import SETTINGS, Shop
from streamclust.state.encoding import pack

PART = "streamclust.sessions.batch.PART"


def arrivals(engine, frame):
    events = events_from_frame(frame, engine.settings.input)
    return Arrivals(events, np.zeros(len(events), np.int32))


def live_run(events):
    """Its sessions, its change feed and its last state. Each reconcile is one step late."""
    engine, outputs, job = live_engine(load_settings(base=SETTINGS)), [], None
    for frame in events.iter_slices(2000):
        outputs.append(engine.step(arrivals(engine, frame)))
        if job:
            outputs.append(engine.step(Reconciled(job.run())))
        job = outputs[-1].job
    closed = [
        labelled_frame(it, engine.shard.features.names) for each in outputs for it in each.closed
    ]
    changes = [assignment_frame(it) for each in outputs for it in each.changes]
    return pl.concat(closed), pl.concat(changes), engine.learner


def test_the_size_of_a_part_changes_nothing(monkeypatch):
    events = pl.concat(Shop(2000).events())
    sessions, changes, learner = live_run(events)
    monkeypatch.setattr(PART, 7)
    sessions_in_parts, changes_in_parts, learner_in_parts = live_run(events)
    assert learner.progress.reconciles > 1
    assert_frame_equal(sessions_in_parts, sessions)
    assert_frame_equal(changes_in_parts, changes)
    assert pack(learner_in_parts.to_state()) == pack(learner.to_state())


def peak_of_closing(count):
    engine = live_engine(load_settings())
    visitors = np.arange(4 * count) % count
    clicks = {"visitor_id": visitors.astype(str), "timestamp": 1_767_607_200, "url": "/"}
    engine.step(arrivals(engine, pl.DataFrame(clicks)))
    tracemalloc.start()
    try:
        engine.step(Tick((True,), 0))
        engine.step(Tick((True,), DAY))
        assert engine.learner.learnt == count
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_closing_in_parts_takes_less_memory(monkeypatch):
    peak_of_closing(100)  # Loads the kernels.
    whole = peak_of_closing(20_000)
    monkeypatch.setattr(PART, 1000)
    assert peak_of_closing(20_000) < 0.8 * whole
