"""`Segmenter` beside the commands that do the same."""

import json
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from streamclust import Segmenter, UserError
from streamclust.runner.state_folder import read_state
from tests.replay.running import click, invoke

FORGETFUL = {"retention.sessions": 400}
AS_OPTIONS = "--set", "retention.sessions=400"


@pytest.fixture(scope="module")
def nights(shop_lines, tmp_path_factory):
    folder, half = tmp_path_factory.mktemp("logs"), len(shop_lines) // 2
    (folder / "1.jsonl").write_bytes(b"".join(shop_lines[:half]))
    (folder / "2.jsonl").write_bytes(b"".join(shop_lines[half:]))
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def events(shop_lines):
    return [json.loads(line) for line in shop_lines]


def replayed(path, out, *options):
    invoke("replay", path, "--out", out, "--set", "output.format=parquet", *options)
    return pl.read_parquet(out / "sessions.parquet")


def having_read(path, settings=None):
    segmenter = Segmenter(settings)
    segmenter.read(path)
    return segmenter


def test_reading_gives_the_rows_and_figures_of_a_replay(nights, tmp_path):
    folder, segmenter = nights[0].parent, Segmenter(FORGETFUL)
    expected = replayed(folder, tmp_path, *AS_OPTIONS)
    assert segmenter.read(folder / "*.jsonl").equals(expected)
    assert segmenter.describe()["sessions"] < len(expected)
    assert segmenter.sessions().select(expected.columns).equals(expected)
    described = json.loads((tmp_path / "segments.json").read_text())
    for kind, frame in ("segment", segmenter.segments()), ("interest", segmenter.interests()):
        assert frame.select(kind, f"{kind}_name", "sessions", "share").rows() == [
            (it["id"], it["name"], it["sessions"], it["share"]) for it in described[f"{kind}s"]
        ]
    segmenter.report().save(tmp_path / "saved.html")
    saved = (tmp_path / "saved.html").read_text()
    as_file = saved.replace("the Segmenter&#39;s sessions", "the sessions file")
    assert as_file == (tmp_path / "report.html").read_text()


def test_state_passes_both_ways_with_the_files_that_were_read(nights, tmp_path, caplog):
    theirs, ours, folder = tmp_path / "theirs", tmp_path / "ours", nights[0].parent
    segmenter = Segmenter()
    first = replayed(nights[0], tmp_path / "1", "--state", theirs)
    assert segmenter.read(nights[0], final=False).equals(first)
    segmenter.save(ours)
    loaded = Segmenter.load(theirs)
    second = replayed(folder, tmp_path / "2", "--state", theirs, "--final")
    assert replayed(folder, tmp_path / "3", "--state", ours, "--final").equals(second)
    for each in (segmenter, loaded):
        assert each.read(folder).equals(second)
        assert each.sessions()["session_id"].equals(pl.concat([first, second])["session_id"])
    assert segmenter.read(nights).is_empty()
    assert "nothing new" in caplog.text


def test_a_frozen_one_labels_as_the_option_does_and_refuses_changes(nights, tmp_path):
    state, segmenter = tmp_path / "state", having_read(nights[0])
    segmenter.save(state)
    before = segmenter.describe(), segmenter.summary()
    expected = replayed(nights[1], tmp_path / "out", "--state", state, "--frozen")
    for frozen in (segmenter.frozen(), Segmenter.load(state, frozen=True)):
        assert frozen.read(nights[1]).equals(expected)
        assert frozen.visitors()["sessions"].sum() == len(expected)
        assert frozen.finish().is_empty()
        for call in (frozen.pin, lambda it=frozen: it.save(state), lambda it=frozen: it.erase("a")):
            with pytest.raises(UserError, match="only labels"):
                call()
    assert (segmenter.describe(), segmenter.summary()) == before


def test_processed_rows_get_the_final_models_labels_even_if_they_expired(events):
    segmenter = Segmenter(FORGETFUL)
    batches = [events[at : at + 700] for at in range(0, len(events), 700)]
    rows = pl.concat([*map(segmenter.process, batches), segmenter.finish()])
    assert segmenter.describe()["sessions"] < len(rows) / 2
    mine = rows.reverse().with_row_index("mine")
    labelled, frozen = segmenter.label(mine.to_pandas()), segmenter.frozen()
    expected = pl.concat([*map(frozen.process, batches), frozen.finish()]).reverse()
    columns = "session_id", "segment", "interest"
    assert labelled.select(columns).equals(expected.select(columns))
    assert not labelled.select(columns).equals(mine.select(columns))
    assert labelled["mine"].equals(mine["mine"])
    assert set(labelled["model_version"]) == {segmenter.describe()["model_version"]}


@pytest.mark.parametrize("kept", [0, 50, 700])
def test_rows_that_are_neither_kept_nor_retained_get_no_label(nights, kept, caplog):
    segmenter = Segmenter(FORGETFUL, keep_sessions=kept)
    rows = segmenter.read(nights)
    known = segmenter.sessions()["session_id"]
    assert len(known) == known.n_unique() == max(kept, segmenter.describe()["sessions"])
    assert segmenter.label(rows)["model_version"].null_count() == len(rows) - len(known)
    assert "rows got no labels" in caplog.text


@pytest.mark.parametrize("table", ["visitors", "sessions"])
def test_tables_are_those_of_export(nights, tmp_path, table):
    segmenter, out = Segmenter(), tmp_path / "table.parquet"
    segmenter.read(nights[0], final=False)
    segmenter.save(tmp_path)
    invoke("export", table, "--state", tmp_path, "--out", out, "--control", 0.2)
    assert getattr(segmenter, table)(control=0.2).equals(pl.read_parquet(out))


def test_names_pins_and_rollbacks_last_through_reading(nights):
    segmenter = having_read(nights[0])
    segment, interest = segmenter.segments()["segment"][0], segmenter.interests()["interest"][0]
    segmenter.rename(segment, "Mine")
    segmenter.rename(interest, "Tents", kind="interest")
    segmenter.pin()
    pinned = segmenter.sessions().select("session_id", "segment", "interest")
    segmenter.read(nights[1])
    assert segmenter.label(pinned).select(pinned.columns).equals(pinned)
    assert "Tents" in segmenter.sessions()["interest_name"]
    segmenter.unpin()
    assert not segmenter.describe()["pinned"]
    segmenter.rollback(segmenter.history()[-2]["version"])
    assert segmenter.describe()["pinned"]
    assert segmenter.label(pinned).select(pinned.columns).equals(pinned)
    assert segmenter.segments().filter("named_by_user")["segment_name"].to_list() == ["Mine"]


def test_erasing_a_user_reaches_expired_sessions_and_both_snapshots(nights, tmp_path):
    early, state = tmp_path / "early.jsonl", tmp_path / "state"
    visits = click("gone", "2020-01-01T10:00Z"), click("gone", "2020-01-01T15:00Z", user_id="ann")
    early.write_bytes(b"".join(visits))
    segmenter = Segmenter()
    last = segmenter.read([early, *nights])["visitor_id"][-1]
    assert segmenter.visitor("gone") is None
    assert "gone" in segmenter.sessions()["visitor_id"]
    segmenter.save(state)
    assert segmenter.erase(["ann", last, "nobody"]) == 2
    assert not {"gone", last} & set(segmenter.visitors()["visitor_id"])
    segmenter.save(state)
    max(state.glob("snapshot-*")).unlink()
    assert len(read_state(state)["engine"]["shard"]["erasures"]) >= 3
    assert Segmenter.load(state).visitor(last) is None


def test_a_failed_read_changes_nothing_and_a_bad_line_is_named(nights, tmp_path):
    segmenter, noise, flawed = Segmenter(), tmp_path / "noise.txt", tmp_path / "flawed.jsonl"
    noise.write_text("no events here\n" * 50)
    for paths in ([nights[0], noise], tmp_path / "none*.log", []):
        with pytest.raises(UserError):
            segmenter.read(paths)
    assert segmenter.summary()["read"] == 0
    flawed.write_bytes(click("ann", "2026-01-05T10:00Z") + click("bob", "noon"))
    assert len(segmenter.read(flawed)) == 1
    [(line, reason, detail)] = segmenter.rejected
    assert (line, reason, detail.split(": ")[0]) == (2, "bad_time", str(flawed))


def test_an_empty_one_has_empty_tables_and_explains_mistakes(tmp_path):
    (tmp_path / "site.toml").write_text('[sessions]\ngap = "10m"\n')
    segmenter = Segmenter(tmp_path / "site.toml")
    for table in (segmenter.sessions, segmenter.visitors, segmenter.segments, segmenter.interests):
        assert table().is_empty()
    assert "No segments yet" in segmenter.report().html
    for call, message in [
        (segmenter.frozen, "no Model yet"),
        (lambda: segmenter.rename(3, "x"), "there is no segment 3"),
        (lambda: segmenter.rename(3, "x", kind="topic"), "kind is"),
        (lambda: segmenter.visitors(control=10), "a share between"),
        (lambda: segmenter.label(pl.DataFrame({"url": ["/"]})), "session_id"),
    ]:
        with pytest.raises(UserError, match=message):
            call()


def test_threads_see_whole_reads(nights):
    segmenter, sizes = Segmenter(), set()
    with ThreadPoolExecutor(1) as pool:
        reads = [pool.submit(segmenter.read, night) for night in nights]
        while not reads[-1].done():
            sizes.add(segmenter.visitors()["sessions"].sum())
    first, second = (len(read.result()) for read in reads)
    assert sizes <= {0, first, first + second}
