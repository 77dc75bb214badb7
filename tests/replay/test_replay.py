import csv
import gzip
import json
import random
from collections import Counter

import polars as pl
import pytest

from streamclust.errors import UserError
from tests.replay.running import (
    click,
    in_a_process,
    invoke,
    read_lines,
    replay,
    sessions_in,
    summary_in,
)

OUTPUTS = ("sessions.jsonl", "segments.json", "summary.json", "rejected.jsonl", "report.html")


@pytest.fixture(scope="module")
def plain(shop_lines, tmp_path_factory):
    return replay(shop_lines, tmp_path_factory.mktemp("replay") / "plain")


def test_the_files_agree_with_each_other(plain, shop_lines):
    rows, summary = read_lines(plain / "sessions.jsonl"), summary_in(plain)
    described = json.loads((plain / "segments.json").read_text())
    assert (
        summary["read"] == len(shop_lines) == summary["accepted"] + sum(summary["dropped"].values())
    )
    assert summary["accepted"] == sum(row["events"] for row in rows)
    assert summary["sessions"] == len({row["session_id"] for row in rows}) == len(rows)
    assert {row["model_version"] for row in rows} == {described["model_version"]}
    sizes = Counter(row["segment"] for row in rows if row["segment"] is not None)
    assert {segment["id"]: segment["sessions"] for segment in described["segments"]} == sizes
    assert 4 <= len(sizes) <= 12
    components = Counter(row["component"] for row in rows)
    assert summary["components"] == {"count": len(components), "largest": max(components.values())}


def test_shuffled_lines_sorted_on_disk_give_the_same_bytes(
    plain, shop_lines, tmp_path, monkeypatch
):
    monkeypatch.setattr("streamclust.replay.pipeline.THREADS", 1)
    monkeypatch.setattr("streamclust.replay.feeding.BATCH_CLICKS", 700)
    monkeypatch.setattr("streamclust.replay.playback.MEGABYTE", 1 << 16)
    lines = random.Random(0).sample(shop_lines, len(shop_lines))
    for part in range(7):
        (tmp_path / f"{part}.gz").write_bytes(gzip.compress(b"".join(lines[part::7]), 1))
    invoke("replay", *tmp_path.glob("*.gz"), "--out", tmp_path, "--set", "replay.memory_mb=1")
    for name in OUTPUTS:
        assert (tmp_path / name).read_bytes() == (plain / name).read_bytes(), name


@pytest.mark.parametrize("flag", ["--sessions-only", "--as-recorded"])
def test_other_modes_give_the_same_sessions(plain, shop_lines, tmp_path, flag):
    assert sessions_in(replay(shop_lines, tmp_path / "out", flag)) == sessions_in(plain)


def test_as_recorded_keeps_the_labels_given_at_close_and_knows_a_repeat(shop_lines, tmp_path):
    out = replay([*shop_lines, shop_lines[0]], tmp_path / "out", "--as-recorded")
    versions = [row["model_version"] for row in read_lines(out / "sessions.jsonl")]
    assert versions == sorted(versions)
    assert versions[0] < versions[-1]
    assert summary_in(out)["dropped"]["duplicate"] == 1


@pytest.mark.parametrize("flags", [[], ["--as-recorded"]])
def test_a_line_dated_a_year_ahead_costs_no_other_session(plain, shop_lines, tmp_path, flags):
    stray = click("stray", "2027-01-06T00:00:00Z")
    out = replay([*shop_lines[:500], stray, *shop_lines[500:]], tmp_path / "out", *flags)
    assert [row for row in sessions_in(out) if row[1] != "stray"] == sessions_in(plain)
    assert summary_in(out)["components"]["count"] >= summary_in(plain)["components"]["count"]


def test_a_malformed_record_costs_only_itself(tmp_path):
    good = [click("a", "2026-01-05T10:00:00Z"), click("a", "2026-01-05T10:00:01.25Z", "/b?token=x")]
    out = replay([good[0], b"{broken\n", b"\n", click("b", "soon"), good[1]], tmp_path / "out")
    assert [row["line"] for row in read_lines(out / "rejected.jsonl")] == [2, 4]
    [session] = read_lines(out / "sessions.jsonl")
    assert session["pages"] == ["/", "/b"]
    assert (session["start"], session["end"]) == (
        "2026-01-05T10:00:00Z",
        "2026-01-05T10:00:01.250Z",
    )


def test_parquet_and_csv_hold_the_same_sessions(plain, shop_lines, tmp_path):
    expected = [row["session_id"] for row in read_lines(plain / "sessions.jsonl")]
    for name, read in [("parquet", pl.read_parquet), ("csv", pl.read_csv)]:
        out = replay(
            shop_lines, tmp_path / name, "--sessions-only", "--set", f"output.format={name}"
        )
        assert read(out / f"sessions.{name}")["session_id"].to_list() == expected


def test_text_in_a_csv_cannot_be_taken_for_a_formula(tmp_path):
    lines = [click("=1+1", "2026-01-05T10:00:00Z", "=2+2")]
    out = replay(lines, tmp_path / "out", "--set", "output.format=csv")
    with (out / "sessions.csv").open() as file:
        [row] = csv.DictReader(file)
    assert row["visitor_id"] == "'=1+1"
    assert json.loads(row["pages"])[0].endswith("=2+2")


def test_input_that_is_all_filtered_gives_empty_results(tmp_path):
    out = replay([click("a", "2026-01-05T10:00:00Z", "/logo.png")], tmp_path / "out")
    assert (out / "sessions.jsonl").read_bytes() == b""
    assert summary_in(out)["dropped"] == {"static": 1}


def test_a_cut_off_archive_keeps_what_was_readable_and_fails(shop_lines, tmp_path):
    packed = gzip.compress(b"".join(shop_lines))
    (tmp_path / "cut.gz").write_bytes(packed[: len(packed) // 2])
    with pytest.raises(UserError, match="cut off"):
        invoke("replay", tmp_path / "cut.gz", "--out", tmp_path, "--sessions-only")
    assert len(shop_lines) // 3 < summary_in(tmp_path)["read"] < len(shop_lines)


def test_standard_input_is_read(plain, shop_lines, tmp_path):
    done = in_a_process("replay", "-", "--out", tmp_path, input=b"".join(shop_lines))
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "sessions.jsonl").read_bytes() == (plain / "sessions.jsonl").read_bytes()
    assert b"Segment" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.log"], "missing.log: no such file"),
        (["prose.txt"], "prose.txt"),
        (["prose.txt", "--set", "sessions.gapp=1m"], "the nearest is sessions.gap"),
    ],
)
def test_bad_input_gives_one_line_and_fails(tmp_path, arguments, cause):
    (tmp_path / "prose.txt").write_text("Nothing here is\na click.\n")
    done = in_a_process("replay", *arguments, "--out", "out", cwd=tmp_path, text=True)
    [line] = [line for line in done.stderr.splitlines() if "compiling" not in line]
    assert done.returncode == 1
    assert cause in line


def test_the_nasa_log_gives_the_reference_sessions(public_data, tmp_path):
    invoke("replay", public_data / "logs/nasa", "--out", tmp_path, "--set", "filters.enabled=false")
    assert summary_in(tmp_path).items() >= {"accepted": 267_838, "sessions": 25_579}.items()
