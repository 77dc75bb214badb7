import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from streamclust.engine.inputs import Arrivals, EndOfInput
from streamclust.engine.roles import live_engine
from streamclust.formats.values import events_from_frame
from streamclust.output.schema import labelled_frame
from streamclust.output.sinks import ROW_KINDS, SESSIONS, publish
from streamclust.output.tables import as_frame
from streamclust.settings.loader import load_settings
from streamclust.shop import SETTINGS, Shop


class Collected(dict):
    def write(self, kind, batches):
        self[kind] = list(map(as_frame, batches))


@pytest.mark.parametrize("part", [7, 100, 20_000])
def test_large_batches_are_cut_and_small_ones_joined_with_no_row_changed(monkeypatch, part):
    engine, outputs = live_engine(load_settings(base=SETTINGS)), []
    for frame in pl.concat(Shop(300).events()).iter_slices(200):
        events = events_from_frame(frame, engine.settings.input)
        outputs.append(engine.step(Arrivals(events, np.zeros(len(events), np.int32))))
    outputs.append(engine.step(EndOfInput(close_sessions=True)))
    names, sink = engine.shard.features.names, Collected()
    closed = pl.concat(labelled_frame(it, names) for each in outputs for it in each.closed)

    monkeypatch.setattr("streamclust.sessions.batch.PART", part)
    publish(outputs, names, sink)

    assert_frame_equal(pl.concat(sink[SESSIONS]), closed)
    *full, last = map(len, sink[SESSIONS])
    assert set(full) <= {part}
    assert 0 < last <= part


def test_no_outputs_give_no_batches_of_any_kind():
    sink = Collected()
    publish([], (), sink)
    assert sink == {kind: [] for kind in ROW_KINDS}
