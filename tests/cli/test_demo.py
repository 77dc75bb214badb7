"""The demo's traffic is as untidy as a real tracker's, and its personas are found all the same."""

import json

import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

from streamclust.columns.durations import MINUTE
from streamclust.shop import TrackedShop
from tests.replay.running import invoke

VISITS = 6000


@pytest.fixture(scope="module")
def events():
    return pl.concat(TrackedShop(VISITS).events())


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    assert "Converted" in invoke("demo", "--sessions", VISITS, "--out", out)
    return out


def test_the_traffic_has_a_real_trackers_habits(events):
    assert {"session_start", "scroll", "page_leave", "identify"} < set(events["event"])
    orders = events.filter(event="purchase")
    assert orders["order_id"].n_unique() < len(orders)
    from_server = orders.filter(pl.col("visitor_id").is_null())
    logins = events.filter(event="identify").drop_nulls("visitor_id")
    assert set(from_server["user_id"]) == set(logins["user_id"]) != set()
    late = events.filter(pl.col("arrival") - pl.col("timestamp").cast(int) > 5 * MINUTE)
    assert 0 < 2 * late["arrival"].n_unique() < len(late)
    assert events["arrival"].is_sorted()


def test_each_order_counts_once_with_no_outcome_set_and_half_bounce(events, out):
    described = json.loads((out / "segments.json").read_text())
    orders, totals = events.filter(event="purchase").unique("order_id"), described["totals"]
    assert totals["converted"] == len(orders)
    assert totals["value"] == pytest.approx(orders["value"].sum())
    assert 0.46 < totals["bounces"] / described["sessions"] < 0.54


def test_the_personas_are_found(events, out):
    rows = pl.read_ndjson(out / "sessions.jsonl", infer_schema_length=None)
    rows = rows.with_columns(timestamp=pl.col("start").str.to_datetime(time_zone="UTC"))
    visits = rows.join(events.filter(event="session_start"), on=["visitor_id", "timestamp"])
    assert len(visits) > 0.95 * VISITS
    engaged = visits.filter(pl.col("persona") != "bouncer")
    assert adjusted_rand_score(engaged["persona"], engaged["segment"].fill_null(-1)) > 0.75
    assert (
        engaged.group_by("segment").agg(pl.col("persona").mode().first())["persona"].n_unique() == 5
    )
