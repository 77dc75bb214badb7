import gzip
import json
import re
import resource
from functools import partial

import polars as pl
import pytest

from streamclust.errors import UserError
from streamclust.runner import state_folder as folder
from tests.replay.running import (
    click,
    in_a_process,
    invoke,
    read_lines,
    replay,
    sessions_in,
    summary_in,
)


@pytest.fixture(scope="module")
def whole(shop_lines, tmp_path_factory):
    return sessions_in(replay(shop_lines, tmp_path_factory.mktemp("state") / "whole"))


@pytest.fixture
def days(shop_lines):
    """The lines of two files, cut while sessions are open."""
    return shop_lines[:4000], shop_lines[4000:]


def test_the_next_file_continues_open_sessions_and_the_model(whole, days, tmp_path):
    state = "--state", tmp_path / "state"
    first = replay(days[0], tmp_path / "first", *state)
    second = replay(days[1], tmp_path / "second", *state, "--final")
    assert sessions_in(first, second) == whole
    assert summary_in(second)["read"] == len(days[1])
    versions = [read_lines(out / "sessions.jsonl")[0]["model_version"] for out in (first, second)]
    assert versions[0] < versions[1]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
def test_a_run_killed_before_its_snapshot_is_repeated_without_gap_or_repeat(
    whole, days, tmp_path, monkeypatch, suffix
):
    out, options = (
        tmp_path / "out",
        ["--state", tmp_path / "state", "--set", f"output.format={suffix}"],
    )
    replay(days[0], out, *options)
    with monkeypatch.context() as patch:
        patch.setattr(folder.StateFolder, "save", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            replay(days[1], out, *options, "--final")
    for _ in range(2):
        replay(days[1], out, *options, "--final")
    read = {"jsonl": pl.read_ndjson, "parquet": pl.read_parquet, "csv": pl.read_csv}[suffix]
    assert sorted(read(out / f"sessions.{suffix}")["session_id"]) == [row[0] for row in whole]
    assert summary_in(out)["read"] == sum(map(len, days))


@pytest.mark.parametrize("fullest", ["out", "state"])
def test_a_disk_that_fills_up_stops_a_run_without_damage(whole, days, tmp_path, fullest):
    out, source = tmp_path / "out", tmp_path / "second.jsonl"
    options = "--state", tmp_path / "state", "--set", "output.format=parquet"
    replay(days[0], out, *options)
    source.write_bytes(b"".join(days[1]))
    arguments = "replay", source, "--out", out, *options, "--final"
    # No file can grow past the size that the largest in that folder has now.
    room = max(path.stat().st_size for path in (tmp_path / fullest).iterdir())
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (room, room))
    failed = in_a_process(*arguments, preexec_fn=limit, text=True)
    assert failed.returncode == 1
    assert re.search(f"cannot write to {tmp_path / fullest}.*too large", failed.stderr)
    invoke(*arguments)
    written = pl.read_parquet(out / "sessions.parquet")["session_id"]
    assert sorted(written) == [row[0] for row in whole]


def test_content_already_read_is_skipped_under_any_name(tmp_path):
    line, options = click("a", "2026-01-05T10:00:00Z"), ["--state", tmp_path / "state"]
    out = replay([line], tmp_path / "out", *options)
    replay([line, line], out, *options)
    (tmp_path / "rotated.gz").write_bytes(gzip.compress(line * 2))
    invoke("replay", tmp_path / "rotated.gz", "--out", out, *options, "--final")
    assert [row["events"] for row in read_lines(out / "sessions.jsonl")] == [2]


def test_a_stray_future_time_does_not_make_the_next_file_late(whole, days, tmp_path):
    out, state = tmp_path / "out", ["--state", tmp_path / "state"]
    replay([*days[0], click("stray", "2027-01-06T00:00:00Z")], out, *state)
    replay(days[1], out, *state, "--final")
    assert [row for row in sessions_in(out) if row[1] != "stray"] == whole


def test_frozen_labels_with_the_stored_model_and_changes_nothing(shop_lines, tmp_path):
    state = tmp_path / "state"
    learnt = replay(shop_lines, tmp_path / "learnt", "--state", state, "--final")
    stored = {path: path.read_bytes() for path in state.iterdir()}
    frozen = replay(shop_lines, tmp_path / "frozen", "--state", state, "--frozen")
    labels = [
        [(row["segment"], row["interest"]) for row in read_lines(out / "sessions.jsonl")]
        for out in (learnt, frozen)
    ]
    assert labels[0] == labels[1]
    assert stored == {path: path.read_bytes() for path in state.iterdir()}
    assert json.loads((frozen / "segments.json").read_text())["segments"]


def test_a_damaged_snapshot_falls_back_to_the_one_before(whole, days, tmp_path):
    out, state = tmp_path / "out", tmp_path / "state"
    replay(days[0], out, "--state", state)
    replay(days[1], out, "--state", state, "--final")
    newest = max(state.glob("snapshot-*"))
    content = bytearray(newest.read_bytes())
    content[len(content) // 2] ^= 1
    newest.write_bytes(content)
    assert sessions_in(replay(days[1], out, "--state", state, "--final")) == whole


def test_another_privacy_key_is_refused_by_name(days, tmp_path):
    pair = "privacy.key=a-new-secret-of-some-length"
    replay(days[0][:50], tmp_path / "out", "--state", tmp_path / "state")
    with pytest.raises(UserError, match=r"privacy\.key"):
        replay(days[1], tmp_path / "out", "--state", tmp_path / "state", "--set", pair)


def test_a_folder_has_one_owner(days, tmp_path):
    with folder.StateFolder(tmp_path / "state"), pytest.raises(UserError, match="in use"):
        replay(days[0], tmp_path / "out", "--state", tmp_path / "state")
