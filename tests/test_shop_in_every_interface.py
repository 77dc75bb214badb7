"""A real shop's November gives the same sessions, however its events come in."""

from contextlib import ExitStack

import polars as pl
import pytest

from streamclust import Segmenter
from tests.consumers.kafka.clients import eventually
from tests.daemon import test_follow
from tests.daemon.kafka.daemons import open_site
from tests.replay.running import invoke, read_lines

EVENTS = 361_922
COMPARED = ("session_id", "events", "pages", "features", "converted", "value", "device", "channel")


def outline(sessions):
    return sorted([session[key] for key in COMPARED] for session in sessions)


@pytest.fixture(scope="module")
def days(public_data):
    return sorted((public_data / "shops/ga4").glob("events_202011*.parquet"))


@pytest.fixture(scope="module")
def replayed(days, tmp_path_factory):
    out = tmp_path_factory.mktemp("shop")
    invoke("replay", *days, "--out", out)
    return read_lines(out / "sessions.jsonl")


@pytest.fixture(scope="module")
def stream(days, tmp_path_factory):
    """The events as JSON lines in time order, as a live site sends them. The export has none."""
    path = tmp_path_factory.mktemp("stream") / "events.jsonl"
    fields = pl.col("^event_.*$", "^user_(pseudo_)?id$", "device", "ecommerce")
    pl.scan_parquet(days).select(fields).sort("event_timestamp").sink_ndjson(path)
    yield path
    path.unlink()


def test_a_replay_matches_the_figures_that_sql_gives(replayed):
    sessions = pl.DataFrame(replayed, infer_schema_length=None)
    features = sessions["features"].struct.unnest()
    visits = len(sessions), features["pages"].sum(), features["bounce"].mean()
    assert visits == pytest.approx((23_383, 107_649, 0.32), rel=0.03)
    money = sessions["converted"].sum(), sessions["value"].sum()
    assert money == pytest.approx((407, 28_589), rel=0.005)


def test_a_segmenter_that_is_given_a_day_at_a_time(days, replayed):
    segmenter = Segmenter()
    closed = [*(segmenter.process(pl.read_parquet(day)) for day in days), segmenter.finish()]
    assert outline(pl.concat(closed).to_dicts()) == outline(replayed)


def test_a_followed_log(stream, replayed, tmp_path):
    log, out, state = (tmp_path / name for name in ("access.log", "out", "state"))
    log.hardlink_to(stream)
    with test_follow.following(tmp_path):
        eventually(lambda: test_follow.stored_count(tmp_path) == EVENTS, 300)
    invoke("replay", log, "--out", out, "--state", state, "--final")
    assert outline(read_lines(out / "sessions.jsonl")) == outline(replayed)


@pytest.mark.parametrize("roles", [["all"], ["learner", "worker", "worker"]], ids=["all", "roles"])
def test_a_backlog_on_a_real_broker(days, replayed, broker, name, roles):
    with open_site(broker, "auto", name) as site:
        invoke("produce", *days, "--brokers", broker.address, "--topic", name)
        with ExitStack() as running:
            first, *_ = [running.enter_context(site.running(role=role)) for role in roles]
            eventually(lambda: first.ended.done() or first.engine.summary()["read"] == EVENTS, 300)
        site.run_to_end()
        assert outline(site.read("sessions")) == outline(replayed)
