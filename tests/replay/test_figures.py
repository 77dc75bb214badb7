"""The figures of `segments.json`, the report and the terminal, against the sessions file."""

import json
import re
import tarfile
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl
import pytest

from streamclust.report.wording import moment
from streamclust.runner.state_folder import read_state
from streamclust.shop import TrackedShop, json_lines
from tests.replay.running import click, invoke, replay, summary_in

SHORT_MEMORY = "--set", "retention.sessions=600"
TRAITS = {
    "pages": pl.col("pages"),
    "dwell": pl.col("dwell"),
    "duration": pl.col("duration"),
    "revisits/pages": pl.col("revisits") / pl.col("pages").clip(1),
}


@pytest.fixture(scope="module")
def lines():
    shop = TrackedShop(3000, seed=2, sessions_per_day=500, drift_after=1500)
    return json_lines(pl.concat(shop.events())).splitlines(keepends=True)


def described_in(out):
    return json.loads((out / "segments.json").read_text())


def rows_in(out):
    rows = pl.read_ndjson(out / "sessions.jsonl", infer_schema_length=None).drop("pages")
    times = pl.col("start", "end").str.to_datetime(time_zone="UTC")
    return rows.unnest("features").with_columns(times, pl.col("segment", "interest").cast(int))


def close_to(value):
    return pytest.approx(value, rel=1e-4, abs=1e-9)


def is_in_rows(trait):
    """A row doesn't say which events its session had."""
    return not trait.startswith("event:")


def assert_profile(profile, own, rows, middle):
    """`own` is a condition that picks the profile's rows."""
    mine, is_newer = rows.filter(own), pl.col("end") >= middle
    assert (profile["sessions"], profile["share"]) == (len(mine), close_to(len(mine) / len(rows)))
    newer, older = (len(mine.filter(it)) / len(rows.filter(it)) for it in (is_newer, ~is_newer))
    assert profile["trend"] == close_to(newer - older)
    if mine.is_empty():
        assert profile["conversion"] is profile["value"] is None
        return
    assert profile["conversion"]["rate"] == close_to(mine["converted"].mean())
    assert profile["value"]["mean"] == close_to(mine["value"].mean())
    for name, mean in profile["means"].items():
        if is_in_rows(name):
            assert mean == close_to(mine.select(TRAITS[name].mean()).item())
    for trait in (it for it in profile.get("defining", []) if is_in_rows(it["feature"])):
        assert trait["value"] == profile["means"][trait["feature"]]
        typical = rows.filter(bounce=0).select(TRAITS[trait["feature"]].mean())
        assert trait["site"] == close_to(typical.item())


def assert_timeline(timeline, rows):
    first = datetime.fromisoformat(timeline["start"][0])
    column = (pl.col("end") - first).dt.total_seconds() // timeline["step_seconds"]
    drawn = {
        (series["id"], place): sessions
        for series in timeline["segments"]
        for place, sessions in enumerate(series["sessions"])
        if sessions
    }
    assert drawn == {(s, at): n for s, at, n in rows.group_by("segment", column).len().rows()}


def assert_figures_are_the_files(out, rows=None):
    described, rows = described_in(out), rows_in(out) if rows is None else rows
    period = {key: datetime.fromisoformat(time) for key, time in described["period"].items()}
    assert period["start"] == rows["start"].min().replace(microsecond=0)
    assert period["end"] == rows["end"].max().replace(microsecond=0)
    assert 0.45 < (rows["end"] >= period["middle"]).mean() < 0.55
    assert described["sessions"] == len(rows)
    assert described["totals"] == {
        "views": rows["pages"].sum(),
        "bounces": rows["bounce"].sum(),
        "converted": rows["converted"].sum(),
        "value": pytest.approx(rows["value"].sum(), abs=0.01),
        "devices": dict.fromkeys(["unknown", "desktop", "mobile", "tablet"], 0)
        | dict(rows["device"].value_counts().rows()),
    }
    assert_profile(described["site"], pl.lit(True), rows, period["middle"])
    assert_profile(described["unassigned"], pl.col("segment").is_null(), rows, period["middle"])
    for kind in ("segment", "interest"):
        profiles = described[f"{kind}s"] + described[f"ended_{kind}s"]
        assert {profile["id"] for profile in profiles} >= set(rows[kind].drop_nulls())
        for profile in profiles:
            assert_profile(profile, pl.col(kind) == profile["id"], rows, period["middle"])
    crosstab = described["crosstab"]
    assert crosstab["sessions"] == [
        [len(rows.filter(segment=segment, interest=it)) for it in crosstab["interests"]]
        for segment in crosstab["segments"]
    ]
    assert_timeline(described["timeline"], rows)

    report = (out / "report.html").read_text()
    shown = dict(re.findall(r"<dt>([^<]+)</dt><dd>(\S+)", report))
    assert shown["Visits"] == f"{len(rows):,}"
    assert shown["Page views"] == f"{rows['pages'].sum():,}"
    assert shown["Bounce rate"] == f"{rows['bounce'].mean():.0%}"
    assert shown["Purchases"] == f"{rows['converted'].sum():,}"
    assert float(shown["Revenue"].replace(",", "")) == pytest.approx(rows["value"].sum(), abs=0.5)
    assert f"{moment(period['start'].isoformat())} to {moment(period['end'].isoformat())}" in report
    return described


@pytest.mark.parametrize("flags", [[], ["--as-recorded"]])
def test_a_replay_longer_than_the_retention_is_described_whole(lines, tmp_path, flags):
    out = replay(lines, tmp_path / "out", *SHORT_MEMORY, *flags)
    described = assert_figures_are_the_files(out)
    assert described["profiled_sessions"] == 600
    retained_since = moment(described["profiled_period"]["start"])
    assert f"the 600 visits that the Model last learnt from ({retained_since}" in (
        (out / "report.html").read_text()
    )


def test_a_frozen_model_is_described_by_the_sessions_that_it_labels(lines, tmp_path):
    state = "--state", tmp_path / "state"
    learnt = described_in(replay(lines[-12_000:], tmp_path / "learnt", *state, "--final"))
    frozen = replay(lines[:8000], tmp_path / "frozen", *state, "--frozen")
    assert assert_figures_are_the_files(frozen)["profiled_period"] == learnt["period"]


def test_nights_add_up_and_ended_ids_stay_in_the_totals(lines, tmp_path):
    out, night = tmp_path / "out", len(lines) // 3 + 1
    for first, count in zip(range(0, len(lines), night), (6, 6, 3), strict=True):
        counts = "--set", f"segments.count={count}", "--set", f"interests.count={count}"
        state = "--state", tmp_path / "state"
        replay(lines[first : first + night], out, *state, *SHORT_MEMORY, *counts)
        described = assert_figures_are_the_files(out)
    assert described["ended_segments"]
    assert described["ended_interests"]
    assert "Former segment" in (out / "report.html").read_text()

    table = invoke("replay", out.with_suffix(".input"), "--out", out, *state, *counts)
    sizes = re.findall(r"([\d,]+) +[\d.]+% +[\d.]+%", table)
    assert sum(int(size.replace(",", "")) for size in sizes) == summary_in(out)["sessions"]
    assert f"{described['totals']['views']:,}" in table


def test_a_feature_chosen_later_has_its_mean_since_then(lines, tmp_path):
    out, state = tmp_path / "out", ["--state", tmp_path / "state"]
    earlier = len(rows_in(replay(lines[:5000], out, *state)))
    replay(lines[5000:10_000], out, *state, "--set", "segments.features.duration=1")
    means, rows = described_in(out)["site"]["means"], rows_in(out)
    assert means["pages"] == close_to(rows["pages"].mean())
    assert means["duration"] == close_to(rows["duration"][earlier:].mean())


def test_rows_that_the_first_release_wrote_are_said_to_be_left_out(lines, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "state/format_1/folder.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    out = tmp_path / "out"
    earlier = len(rows_in(out))
    assert "that the Model last learnt from." in invoke("segments", "--state", tmp_path / "state")
    later = [line.replace(b'"2026-01-', b'"2026-02-') for line in lines[:8000]]
    for part in [], later:
        replay(
            [click("x", "2026-01-06T00:00:00Z", "/a.png"), *part],
            out,
            "--state",
            tmp_path / "state",
        )
        assert described_in(out)["uncounted_sessions"] == earlier
        assert f"They leave out {earlier} more visits" in (out / "report.html").read_text()
    rows = rows_in(out)
    assert summary_in(out)["sessions"] == len(rows) == earlier + described_in(out)["sessions"]
    assert described_in(out)["totals"]["views"] == rows["pages"][earlier:].sum()


def test_only_the_newest_folders_keep_their_totals(tmp_path, monkeypatch):
    monkeypatch.setattr("streamclust.output.ledger.MAX_FOLDERS_WITH_TOTALS", 2)
    state = "--state", tmp_path / "state", "--final"
    for day, name in enumerate("abca", start=1):
        out = replay([click("ann", f"2026-01-0{day}T10:00:00Z")], tmp_path / name, *state)
    assert sum(bool(it["totals"]) for it in read_state(tmp_path / "state")["ledgers"].values()) == 2
    assert described_in(out).items() >= {"sessions": 1, "uncounted_sessions": 1}.items()
    assert summary_in(out)["sessions"] == 2


def test_stray_dates_are_counted_but_do_not_stretch_the_timeline(lines, tmp_path):
    strays = [click("early", "2019-01-01T00:00:00Z"), click("late", "2027-01-06T00:00:00Z")]
    described = described_in(replay([*lines[:8000], *strays], tmp_path / "out"))
    first, *_, last = map(datetime.fromisoformat, described["timeline"]["start"])
    assert timedelta(days=1) < last - first < timedelta(days=3)
    drawn = sum(sum(series["sessions"]) for series in described["timeline"]["segments"])
    assert drawn == described["sessions"]


def test_segments_list_says_which_visits_it_covers(lines, tmp_path):
    state = "--state", tmp_path / "state"
    newest = rows_in(replay(lines[:10_000], tmp_path / "out", *state, *SHORT_MEMORY)).sort("end")[
        -600:
    ]
    listed = invoke("segments", "list", *state)
    assert re.search(rf"Visits +600\n +Page views +{newest['pages'].sum():,} ", listed)
    assert f"last learnt from ({moment(newest['start'].min().isoformat())} to" in listed


def test_the_real_shop_is_described_by_its_own_month(public_data, tmp_path):
    days, state = public_data / "shops/ga4", ["--state", tmp_path / "state"]
    november, december = (sorted(days.glob(f"events_2020{month}*")) for month in (11, 12))
    for name, files, options in [
        ("november", november, [*state, "--final"]),
        ("december", december, []),
        ("frozen", december, [*state, "--frozen"]),
    ]:
        invoke("replay", *files, "--out", tmp_path / name, *options)
        assert_figures_are_the_files(tmp_path / name)


@pytest.mark.parametrize("options", [[], ["--as-recorded"]])
def test_the_actions_that_a_run_chooses_have_their_means(shop_lines, tmp_path, options):
    out = replay(shop_lines, tmp_path / "out", *options)
    means = json.loads((out / "segments.json").read_text())["site"]["means"]
    assert 0.02 < means["event:add_to_cart"] < 0.5
