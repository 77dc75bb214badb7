import json
import re
import tarfile
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from streamclust.columns.durations import DAY, HOUR
from streamclust.engine.core import stored_settings
from streamclust.engine.roles import live_engine
from streamclust.replay.feeding import no_progress
from streamclust.replay.run import Replay, ReplayOptions
from streamclust.report.periods import Periods
from streamclust.runner.actions import Actions
from streamclust.runner.periods import read_periods
from streamclust.runner.service import Service
from streamclust.runner.state_folder import read_state
from streamclust.segments.model import Model
from streamclust.segments.profiles.describe import empty
from streamclust.segments.profiles.totals import CURRENT, Totals
from streamclust.settings.loader import load_settings
from streamclust.shop import SETTINGS
from tests.daemon.http.daemons import clicks, daemon, new_service, send
from tests.replay.running import replay
from tests.report.reading import saved_parts
from tests.segments.summing import MEASURES, assert_figures_of, made_up

WEEK = date(1970, 1, 8), date(1970, 1, 14)
SHORT_MEMORY = "retention.sessions=400"
SETS = [it for pair in SETTINGS.items() for it in ("--set", "=".join(pair))]


def model_of(lineage=()):
    def groups(count):
        blank = {"defining": [], "relevance": {"pages": 1}, "sessions": 0}
        return [{"id": number, "name": f"no. {number}"} | blank for number in range(count)]

    return Model(
        profile=empty() | {"segments": groups(6), "interests": groups(15)}, lineage=lineage
    )


def traffic(seed, start=0, end=14 * DAY, moods=0.0, boost=1.0, versions=CURRENT, a_day=500):
    """In the second week, segment 1 converts `boost` times as well. Days vary by their `moods`."""
    random, totals = np.random.default_rng(seed), Totals()
    ends = random.integers(start, end, random.poisson(a_day * (end - start) / DAY))
    ids = np.column_stack([n * random.random(len(ends)) ** 2 for n in (6, 15)]).astype(np.int32)
    chance = 0.03 * (1 + ids[:, 0]) * random.lognormal(0, moods, 14)[ends // DAY]
    chance *= np.where((ends >= 7 * DAY) & (ids[:, 0] == 1), boost, 1)
    converted = random.random(len(ends)) < chance
    value, bounce = converted * random.lognormal(3, 1, len(ends)), random.random(len(ends)) < 0.4
    totals.add(
        made_up(ends, converted=converted, value=value, bounce=bounce), ids, MEASURES, versions
    )
    return totals


def described(totals, days=WEEK, lineage=()):
    return Periods(model_of(lineage), [totals], {"currency": "EUR"}).describe(*days)


@pytest.mark.parametrize(
    ("days", "options"),
    [(WEEK, {}), (WEEK, {"moods": 0.4}), ([WEEK[0]] * 2, {"start": 6 * DAY, "end": 8 * DAY})],
)
def test_steady_traffic_is_seldom_said_to_have_changed(days, options):
    claims = [bool(described(traffic(seed, **options), days)["changes"]) for seed in range(60)]
    assert sum(claims) <= 3


def test_a_change_is_found_and_told():
    found = described(traffic(0, boost=3, a_day=2000))
    assert ("segment", 1, "conversion") in [
        (it["kind"], it["id"], it["measure"]) for it in found["changes"]
    ]
    assert re.fullmatch(
        r"Against the 7 days before, the conversion rate rose from \d\.\d% to 1\d\.\d%, .*"
        r"the conversion rate of the segment “no\. 1” rose from 6\.\d% to 20\.\d%.*\.",
        found["comparison"],
    )


def test_visits_are_compared_only_between_whole_periods():
    busier = [traffic(0, end=7 * DAY), traffic(1, start=7 * DAY, a_day=700)]
    [change] = Periods(model_of(), busier, {"currency": ""}).describe(*WEEK)["changes"]
    assert (change["measure"], round(change["now"], -2)) == ("sessions", 700)
    for options, period in [
        ({"start": 5 * DAY}, "The period before"),
        ({"end": 13 * DAY + 3 * HOUR}, "This period"),
    ]:
        assert described(traffic(0, **options))["comparison"] == (
            "Against the 7 days before, nothing changed by more than chance. "
            f"{period} is incomplete, so only rates are compared."
        )
    missing = described(traffic(0, start=7 * DAY))
    assert missing["previous"] is None
    assert missing["comparison"] == "There are no visits from the 7 days before to compare with."


def test_segments_that_were_redrawn_since_the_days_were_labelled_are_not_compared():
    split = ({"version": 5, "kind": "segment", "event": "split", "id": 2, "related": [1]},)
    for version, is_compared in (4, False), (5, True):
        found = described(traffic(0, boost=3, versions=version, a_day=2000), lineage=split)
        assert any(change["kind"] == "segment" for change in found["changes"]) == is_compared
        assert ("The segments were redrawn" in found["comparison"]) != is_compared


def test_a_stray_date_is_counted_but_does_not_move_the_periods_on_offer():
    totals = traffic(0)
    totals.add(made_up([900 * DAY]), np.zeros((1, 2), np.int32), MEASURES)
    everything, last_week, *_ = (found := described(totals, ()))["periods"]
    assert (found["sessions"], everything["to"]) == (totals.sessions, "1972-06-19")
    assert last_week == {
        "kind": "last",
        "label": "Last 7 days",
        "query": "last=7",
        "from": "1970-01-08",
        "to": "1970-01-14",
    }


def rows_in(out):
    rows = pl.read_ndjson(out / "sessions.jsonl", infer_schema_length=None)
    return rows.with_columns(pl.col("end").str.to_datetime(time_zone="UTC"))


def service_of(folder):
    state = read_state(folder)["engine"]
    service = Service(live_engine(stored_settings(state)))
    service.engine.restore(state)
    service.mark_durable()
    return service


def test_a_saved_report_and_the_state_have_every_day_of_several_nights(shop_lines, tmp_path):
    out, night = tmp_path / "out", len(shop_lines) * 2 // 3
    options = "--state", tmp_path / "state", "--set", SHORT_MEMORY, *SETS
    replay(shop_lines[:night], out, *options)
    assert_figures_of(read_periods(service_of(tmp_path / "state")).describe(), rows_in(out))
    replay(shop_lines[night:], out, *options, "--final")
    rows, offered = rows_in(out), json.loads((out / "segments.json").read_text())["periods"]
    assert {it["label"] for it in offered} >= {"All", "5 Jan 2026", "7 Jan 2026"}
    saved = saved_parts((out / "report.html").read_text())
    assert [*saved] == [it["query"] for it in offered[1:]]
    for period in offered[1:]:
        days = (date.fromisoformat(period[end]) for end in ("from", "to"))
        visits = len(rows.filter(pl.col("end").dt.date().is_between(*days)))
        assert f"<dt>Visits</dt><dd>{visits:,}\n" in saved[period["query"]]
    assert read_periods(service_of(tmp_path / "state")).describe()["sessions"] == len(rows)


@pytest.mark.parametrize("as_recorded", [False, True])
def test_a_finished_replay_serves_the_figures_of_its_report(shop_lines, tmp_path, as_recorded):
    (source := tmp_path / "clicks.jsonl").write_bytes(b"".join(shop_lines[:5000]))
    settings = load_settings(pairs=[SHORT_MEMORY, "output.currency=EUR"])
    run = Replay(ReplayOptions([source], tmp_path, serve=True, as_recorded=as_recorded), settings)
    run.run(no_progress)
    saved = json.loads((tmp_path / "segments.json").read_text())
    with daemon(run.service) as client:
        served = client.get("/v1/figures").json()
        assert f"{saved['totals']['value']:,.2f} EUR" in client.get("/").text
    assert served | {"source": ""} == saved | {"source": ""}


def test_the_route_follows_the_stream_and_refuses_bad_periods(service, client):
    send(service, clicks(service, "ada", "/", after_seconds=7200))
    rows = pl.concat(Actions(service, None).export("sessions", None))
    assert len(rows) > client.get("/v1/segments").json()["sessions"]
    assert client.get("/v1/segments").json()["funnel"]["steps"][0]["label"] == "added to cart"
    for query in "", "from=2026-01-05", "to=2026-01-05", "from=0001-01-01&to=9999-12-31":
        assert_figures_of(client.get(f"/v1/figures?{query}").json(), rows)
    assert client.get("/v1/figures?from=2030-01-01").json()["sessions"] == 0
    for query, cause in ("from=May", "query.from"), ("from=2026-01-06&to=2026-01-05", "begins on"):
        refusal = client.get(f"/v1/figures?{query}")
        assert (refusal.status_code, cause in refusal.json()["detail"]) == (422, True)


def test_the_page_of_a_bad_period_leads_to_the_default_one(client):
    for query in "last=0", "last=x", "from=May", "from=2026-01-06&to=2026-01-05":
        assert client.get(f"/?{query}").headers["location"] == "./"


def test_an_engine_with_no_sessions_says_so():
    assert (
        read_periods(new_service()).describe()["comparison"]
        == "There are no visits in this period."
    )


def test_state_of_format_1_starts_from_its_retained_sessions(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "state/format_1/folder.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    service = service_of(tmp_path / "state")
    rows = pl.concat(Actions(service, None).export("sessions", None))
    assert rows["segment"].null_count() < len(rows) / 2
    assert_figures_of(read_periods(service).describe(), rows)
