import json

import polars as pl
import pytest

from streamclust import Segmenter
from tests.replay.running import replay, sessions_in


@pytest.fixture(scope="module")
def events(shop_lines):
    return [json.loads(line) for line in shop_lines]


def run(segmenter, *batches):
    return pl.concat([*map(segmenter.process, batches), segmenter.finish()])


def test_dicts_and_frames_give_the_sessions_of_replay(events, shop_lines, tmp_path):
    expected = [row[0] for row in sessions_in(replay(shop_lines, tmp_path / "out"))]
    frame = pl.DataFrame(events, infer_schema_length=None)
    timed = frame.with_columns(pl.col("timestamp").str.to_datetime(time_zone="UTC"))
    from_dicts = run(Segmenter(), events[:3000], events[3000:])
    assert sorted(from_dicts["session_id"]) == expected
    for batch in (frame, timed.reverse(), timed.to_pandas(), timed.to_dicts()):
        assert run(Segmenter(), batch).equals(from_dicts)


def test_a_saved_segmenter_goes_on_as_if_it_never_stopped(events, tmp_path):
    settings = {"features": {"counters": {"cart": {"event": "add_to_cart"}}}}
    first = Segmenter(settings)
    first.process(events[:5000])
    first.save(tmp_path)
    second = Segmenter.load(tmp_path, settings)
    assert run(second, events[5000:]).equals(run(first, events[5000:]))
    assert second.describe() == first.describe()


def test_a_hundred_answers_change_nothing(events):
    asked, unasked = Segmenter(), Segmenter()
    for segmenter in (asked, unasked):
        segmenter.process(events[:5000])
    for event in events[4950:5000]:
        asked.assign([event])
        asked.visitor(event["visitor_id"])
    assert run(asked, events[5000:]).equals(run(unasked, events[5000:]))


def test_a_bad_event_is_reported_by_its_index_and_costs_no_other(events):
    segmenter = Segmenter()
    assert run(segmenter, [events[0], {"url": "/"}])["events"].to_list() == [1]
    assert [rejection.record for rejection in segmenter.rejected] == [1]
