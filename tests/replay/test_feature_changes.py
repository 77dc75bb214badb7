"""A sessions file that is added to by runs with different counters."""

import json

import polars as pl
import pytest

from streamclust.output.appends import finish_appends, new_append
from streamclust.output.realigning import widen
from streamclust.runner.state_folder import read_state
from tests.daemon.test_follow import append, eventually, following, stored_count
from tests.replay.running import invoke, replay, summary_in

COUNTERS = {"cart": "event=add_to_cart", "products": "page=/*/product/*", "all": "page=*"}
NIGHTS = ["cart"], ["products", "cart"], ["all", "products"], []


def counting(names):
    return [f"features.counters.{name}.{COUNTERS[name]}" for name in names]


def options(names):
    return [f"--set={pair}" for pair in counting(names)]


def table_in(path):
    if path.suffix == ".csv":
        return pl.read_csv(path, infer_schema_length=None)
    if path.suffix == ".parquet":
        return pl.read_parquet(path).unnest("features", separator=".")
    return pl.read_ndjson(path, infer_schema_length=None).unnest("features", separator=".")


@pytest.fixture(scope="module")
def whole(shop_lines, tmp_path_factory):
    out = replay(shop_lines, tmp_path_factory.mktemp("changes") / "whole", *options(COUNTERS))
    return table_in(out / "sessions.jsonl")


def assert_rows_are_right(path, nights, whole):
    """`nights` has the counters of each run, and how many rows the file had after it."""
    table, first = table_in(path), 0
    assert sorted(table["session_id"]) == sorted(whole["session_id"])
    expected = table.select("session_id").join(whole, "session_id", maintain_order="left")
    for column in "features.pages", "device", "value":
        assert table[column].to_list() == expected[column].to_list()
    for names, end in nights:
        assert end > first
        for name in {name for names, _ in nights for name in names}:
            found, known = (it[f"features.{name}"][first:end].to_list() for it in (table, expected))
            assert found == (known if name in names else [None] * len(known))
        first = end


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
def test_each_row_has_the_counters_of_its_night(shop_lines, whole, tmp_path, suffix):
    out, state, size, nights = tmp_path / "out", tmp_path / "state", len(shop_lines) // 4 + 1, []
    path = out / f"sessions.{suffix}"
    for night, names in enumerate(NIGHTS):
        more = [f"--set=output.format={suffix}", *["--final"] * (night == 3), *options(names)]
        replay(shop_lines[night * size : (night + 1) * size], out, "--state", state, *more)
        nights.append((names, len(table_in(path))))
    assert_rows_are_right(path, nights, whole)
    assert summary_in(out)["sessions"] == len(whole)
    [entry] = read_state(state)["ledgers"].values()
    assert entry["sessions_length"] == (len(whole) if suffix == "parquet" else path.stat().st_size)


def test_a_frozen_model_labels_and_describes_alike_without_its_counters(shop_lines, tmp_path):
    state = "--state", tmp_path / "state"
    replay(shop_lines, tmp_path / "out", *state, *options(NIGHTS[1]))
    invoke("segments", "rename", 1, "Ours", *state)
    same, other = (
        replay(shop_lines, tmp_path / name, *state, "--frozen", *options(names))
        for name, names in (("same", NIGHTS[1]), ("other", ["all"]))
    )
    segments = [json.loads((it / "segments.json").read_text())["segments"] for it in (same, other)]
    assert segments[0] == segments[1]
    assert "Ours" in [segment["name"] for segment in segments[1]]


def test_a_follower_keeps_the_columns_of_a_csv_file_aligned(shop_lines, whole, tmp_path):
    out, path = tmp_path / "out", tmp_path / "out/sessions.csv"
    same = "--state", tmp_path / "state", "--set=output.format=csv"
    replay(shop_lines[:3000], out, *same, *options(["cart"]))
    nights = [(["cart"], len(table_in(path)))]
    append(tmp_path / "access.log", shop_lines[3000:6000])
    with following(tmp_path, "output.format=csv", *counting(["products"])) as (daemon, _):
        eventually(lambda: stored_count(tmp_path) == 6000)
        daemon.terminate()
        assert daemon.wait(60) == 0
    nights.append((["products"], len(table_in(path))))
    replay(shop_lines[6000:], out, *same, "--final")
    assert_rows_are_right(path, [*nights, ([], len(whole))], whole)


def test_rows_left_by_a_kill_are_written_once_to_a_file_that_has_since_been_widened(tmp_path):
    path, columns = tmp_path / "sessions.csv", ["id", "features.a", "value"]
    path.write_bytes(b'id,features.a,value\n"x,\ny",1,9\n')
    appends = [new_append(path, path.stat().st_size, b"z,2,8\n", columns)]
    finish_appends(appends, tmp_path, bytes)
    widen(path, ["id", "features.b", "value"])
    finish_appends(appends, tmp_path, bytes)
    assert path.read_bytes() == b'id,features.a,features.b,value\n"x,\ny",1,,9\nz,2,,8\n'
