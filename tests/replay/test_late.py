"""Nights that are missed or sent again, and wrong clocks, in files and in a `Segmenter`."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from streamclust import Segmenter
from tests.replay.running import click, invoke, read_lines, replay, sessions_in, summary_in

JANUARY_1, DAY = 1_767_225_600, 86_400


def day(number, visits=60):
    """Visits that all begin and end between 8 and 20 o'clock. Each has a double click."""
    starts = (JANUARY_1 + (number - 1) * DAY + 8 * 3600 + n * 600 for n in range(visits))
    return [
        click(f"v{visit % 20}", start + seconds, f"/{seconds}")
        for visit, start in enumerate(starts)
        for seconds in (0, 40, 40, 90)
    ]


def nights(tmp_path, *files, flags=()):
    options = ["--state", tmp_path / "state", *flags]
    for number, lines in enumerate(files, 1):
        replay(lines, tmp_path / "out", *options, *["--final"] * (number == len(files)))
    return tmp_path / "out"


def segmented(*files):
    segmenter = Segmenter()
    closed = [segmenter.process(map(json.loads, lines)) for lines in files]
    return pl.concat([*closed, segmenter.finish()])


def assert_as_one_replay(tmp_path, files, once, flags=()):
    expected = sessions_in(replay([line for lines in once for line in lines], tmp_path / "whole"))
    assert sessions_in(nights(tmp_path, *files, flags=flags)) == expected
    found = segmented(*files).sort("session_id").select("session_id", "events").rows()
    assert found == [(row[0], row[4]) for row in expected]


@pytest.mark.parametrize("flags", [[], ["--as-recorded"]])
@pytest.mark.parametrize("place", [0, 1])
def test_a_run_of_one_line_dated_a_year_ahead_costs_no_other_day(tmp_path, place, flags):
    files = [day(7), day(8), day(9)]
    files.insert(place, [click("stray", JANUARY_1 + 400 * DAY)])
    assert_as_one_replay(tmp_path, files, files, flags)
    if not flags:
        assert "late" not in {
            row["ended_by"] for row in read_lines(tmp_path / "out/sessions.jsonl")
        }


@pytest.mark.parametrize("flags", [[], ["--as-recorded"]])
def test_a_missed_night_gives_its_sessions_once_however_often_it_comes(tmp_path, flags):
    files = [day(8), day(7), day(7)[::-1], day(9), day(7)[100:] + day(8)[:100]]
    assert_as_one_replay(tmp_path, files, [day(7), day(8), day(9)], flags)
    assert summary_in(tmp_path / "out")["dropped"] == {"duplicate": 2 * len(day(7))}


def test_a_missed_nights_sessions_come_in_its_own_run_and_say_that_they_are_late(tmp_path):
    replay(day(8), tmp_path / "first", "--state", tmp_path / "state")
    out = replay(day(7), tmp_path / "out", "--state", tmp_path / "state")
    assert [row["ended_by"] for row in read_lines(out / "sessions.jsonl")] == ["late"] * 60


@pytest.mark.parametrize("flags", [[], ["--final"]])
def test_the_last_night_sent_again_adds_nothing_to_any_session(tmp_path, flags):
    assert_as_one_replay(tmp_path, [day(7), day(7)[::-1], day(8)], [day(7), day(8)], flags)


def test_a_double_click_that_two_files_share_is_two_clicks(tmp_path):
    assert_as_one_replay(tmp_path, [day(7)[:102], day(7)[102:]], [day(7)])


def test_a_few_fast_clocks_cut_no_visit_at_midnight(tmp_path):
    files = [[], []]
    for number, time in enumerate(range(JANUARY_1 + DAY - 7200, JANUARY_1 + DAY + 7200, 3)):
        is_fast = number % 100 == 0
        visitor = f"fast{number}" if is_fast else f"v{number % 300}"
        files[time >= JANUARY_1 + DAY].append(click(visitor, time + 2700 * is_fast))
    assert_as_one_replay(tmp_path, files, files)


def test_a_night_too_old_to_check_is_rejected_with_its_lines(tmp_path):
    flags = ["--set", "sessions.remembered_events=200"]
    out = nights(tmp_path, day(1), day(2), day(10), day(1)[::-1], flags=flags)
    rejected = [(row["line"], row["reason"]) for row in read_lines(out / "rejected.jsonl")]
    assert rejected == [(line, "late") for line in range(1, len(day(1)) + 1)]
    assert summary_in(out)["sessions"] == 3 * 60


def test_threads_that_share_a_segmenter_lose_no_event():
    segmenter = Segmenter()
    calls = [
        [{"visitor_id": f"v{call}-{n}", "timestamp": JANUARY_1 + n, "url": "/"} for n in range(50)]
        for call in range(200)
    ]
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)  # So that threads are interrupted in the middle of a call.
    try:
        with ThreadPoolExecutor(8) as pool:
            closed = list(pool.map(segmenter.process, calls))
    finally:
        sys.setswitchinterval(usual)
    assert pl.concat([*closed, segmenter.finish()])["visitor_id"].n_unique() == 200 * 50
    assert segmenter.summary()["accepted"] == 200 * 50


def test_assign_answers_unusable_events_with_their_rejections():
    assert len(Segmenter().assign([{"url": "/"}, {"visitor_id": "a"}])["rejected"]) == 2


def test_the_shops_december_survives_a_missed_night_a_repeat_and_a_move(public_data, tmp_path):
    missed = 22
    files = {n: public_data / f"shops/ga4/events_202012{n}.parquet" for n in range(19, 32)}
    invoke("replay", *files.values(), "--out", tmp_path / "whole")
    # Written anew, so that its content does not give it away.
    pl.read_parquet(files[27]).sample(fraction=1, shuffle=True, seed=0).write_parquet(
        again := tmp_path / "again.parquet"
    )
    order = [files[n] for n in files if n != missed]
    order[8:8] = [again, files[missed], files[20]]
    job = tmp_path / "job"
    for night, file in enumerate(order):
        job = job.rename(tmp_path / "moved") if night == 6 else job
        last = ["--final"] * (file == order[-1])
        invoke("replay", file, "--state", job / "state", "--out", job / "out", *last)
    # Where a session is cut, a part that has only automatic events is left out.
    found, expected = (summary_in(out) for out in (job / "out", tmp_path / "whole"))
    assert len({it["accepted"] + it["dropped"]["no_view"] for it in (found, expected)}) == 1
    expected, found = (
        set(map(json.dumps, sessions_in(f))) for f in (tmp_path / "whole", job / "out")
    )
    assert len(found) == summary_in(job / "out")["sessions"]
    edges = [f"2020-12-{n}T00" for n in (missed, missed + 1)]
    cut = [json.loads(row) for row in expected - found]
    assert all(any(row[2] < edge <= row[3] for edge in edges) for row in cut)
    assert {json.loads(row)[1] for row in found - expected} == {row[1] for row in cut}
