"""A job's output folder from night to night, when it is moved, copied, edited or cut short."""

import os
import shutil
import threading
from itertools import count
from pathlib import Path

import polars as pl
import pytest

from streamclust.daemon import follow
from streamclust.errors import UserError
from streamclust.output.appends import new_append
from streamclust.output.text_rows import csv_fields
from streamclust.runner.state_folder import StateFolder, read_state
from tests.replay.running import click, invoke, read_lines, summary_in

NOON, DAY = 1_767_614_400, 86_400
READERS = {"jsonl": pl.read_ndjson, "parquet": pl.read_parquet, "csv": pl.read_csv}
every_format = pytest.mark.parametrize("suffix", READERS)


class Killed(BaseException):
    pass


class Job:
    """Each night's log has the same name, five visitors, and the same broken last line."""

    def __init__(self, root, suffix="jsonl"):
        self.root, self.suffix = root, suffix
        self.state, self.out = root / "job/state", root / "job/out"

    @property
    def sessions(self):
        return self.out / f"sessions.{self.suffix}"

    def replay(self, *nights, state=True):
        lines = [click(f"v{n}-{v}", NOON + n * DAY + v) for n in nights for v in range(5)]
        (self.root / "log").write_bytes(b"".join([*lines, b"{broken\n"]))
        options = ["--sessions-only", "--set", f"output.format={self.suffix}"]
        options += ["--state", self.state, "--final"] * state
        return invoke("replay", self.root / "log", "--out", self.out, *options)

    def replay_and_die(self, night, monkeypatch, renames=None):
        """Die before so many files are renamed, or else before the snapshot is."""
        replace, calls = Path.replace, count()

        def dying(path, target):
            if next(calls) == renames or target.suffix == ".state":
                raise Killed(target)
            return replace(path, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", dying)
            with pytest.raises(Killed) as death:
                self.replay(night)
        return death.value.args[0]

    def start_following(self, monkeypatch):
        """Start a follower that has already been told to stop."""
        (stopping := threading.Event()).set()
        monkeypatch.setattr(follow, "stop_on_signals", lambda: stopping)
        monkeypatch.setattr(follow, "warm_up", lambda settings: None)
        paths = "--follow", self.root / "log", "--state", self.state, "--out", self.out
        return invoke("run", *paths, "--listen", "127.0.0.1:0")

    def relocate(self, how):
        if how in ("move", "copy"):
            (shutil.move if how == "move" else shutil.copytree)(self.out.parent, self.root / "new")
            self.state, self.out = self.root / "new/state", self.root / "new/out"
        elif how == "state":
            self.state = self.state.rename(self.root / "memory")
        elif how == "out":
            self.out = self.out.rename(self.root / "results")

    def as_released(self):
        """Version 0.1.0 knew an output folder by its absolute path, and left no hidden file."""
        for hidden in self.out.glob(".*"):
            hidden.unlink()
        with StateFolder(self.state) as folder:
            state = read_state(self.state)
            ledgers = {entry["sessions_file"]: entry for entry in state["ledgers"].values()}
            folder.save({**state, "ledgers": ledgers})

    def edit(self, how):
        frame = READERS[self.suffix](self.sessions)
        renamed = frame.head(1).with_columns(visitor_id=pl.lit("changed-by-hand"))
        added = renamed.with_columns(session_id=pl.lit("mine"))
        parts = {"delete": [frame[1:]], "edit": [renamed, frame[1:]], "add": [frame, added]}[how]
        frame = pl.concat(parts)
        getattr(frame, f"write_{self.suffix.replace('jsonl', 'ndjson')}")(self.sessions)

    def visitors(self):
        return READERS[self.suffix](self.sessions)["visitor_id"].to_list()

    def assert_has(self, *nights):
        assert self.visitors() == visitors_of(*nights)
        assert len(read_lines(self.out / "rejected.jsonl")) == len(nights)
        summary = summary_in(self.out)
        assert (summary["read"], summary["sessions"]) == (6 * len(nights), 5 * len(nights))


def visitors_of(*nights):
    return [f"v{night}-{visitor}" for night in nights for visitor in range(5)]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@every_format
@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("how", ["move", "copy", "state", "out"])
def test_a_job_goes_on_wherever_its_folders_are_put(tmp_path, suffix, how, released):
    job = Job(tmp_path, suffix)
    job.replay(0)
    if released:
        job.as_released()
    job.relocate(how)
    original = contents(tmp_path / "job")
    job.replay(1)
    job.replay(2)
    job.assert_has(0, 1, 2)
    if how == "copy":
        assert contents(tmp_path / "job") == original


@every_format
@pytest.mark.parametrize("how", ["delete", "edit", "add"])
@pytest.mark.parametrize("place", ["same", "move", "killed"])
def test_rows_stay_as_the_user_left_them(tmp_path, monkeypatch, suffix, how, place):
    job = Job(tmp_path, suffix)
    job.replay(0)
    job.edit(how)
    left = job.visitors()
    if place == "killed":
        job.replay_and_die(1, monkeypatch)
    job.relocate(place)
    job.replay(1)
    assert job.visitors() == left + visitors_of(1)
    assert summary_in(job.out)["read"] == 12


@every_format
def test_a_row_deleted_after_a_kill_causes_no_repeat(tmp_path, monkeypatch, suffix):
    job = Job(tmp_path, suffix)
    job.replay(0)
    job.replay_and_die(1, monkeypatch)
    job.edit("delete")
    job.replay(1)
    assert job.visitors() == visitors_of(0, 1)[1:]


@pytest.mark.parametrize("released", [False, True])
def test_rejections_stay_as_the_user_left_them(tmp_path, released):
    job = Job(tmp_path)
    job.replay(0)
    if released:
        job.as_released()
    rejected = job.out / "rejected.jsonl"
    left = b'{"note": "seen"}\n' + rejected.read_bytes().rstrip()
    rejected.write_bytes(left)
    job.replay(1)
    assert rejected.read_bytes().startswith(left)
    assert len(read_lines(rejected)) == 3


@pytest.mark.parametrize("earlier", [(), (0,)])
@pytest.mark.parametrize("how", ["same", "move", "out"])
def test_a_kill_at_any_step_leaves_no_gap_and_no_repeat(tmp_path, monkeypatch, how, earlier):
    for renames in count():
        (root := tmp_path / str(renames)).mkdir()
        job = Job(root)
        for night in earlier:
            job.replay(night)
        job.replay_and_die(1, monkeypatch, renames)
        died_at = job.replay_and_die(1, monkeypatch, renames)
        job.relocate(how)
        job.replay(1)
        job.assert_has(*earlier, 1)
        if died_at.suffix == ".state":
            break


@every_format
def test_a_released_job_that_was_killed_and_then_moved_goes_on(tmp_path, monkeypatch, suffix):
    job = Job(tmp_path, suffix)
    job.replay(0)
    job.replay_and_die(1, monkeypatch)
    job.as_released()
    job.relocate("move")
    job.replay(1)
    job.assert_has(0, 1)


@every_format
def test_rows_that_the_state_did_not_write_are_kept(tmp_path, suffix):
    job = Job(tmp_path, suffix)
    job.replay(0, 1, state=False)
    assert "did not write" in job.replay(1, 2)
    assert job.visitors() == visitors_of(0, 1, 2)


@pytest.mark.parametrize("earlier", [(), (0,)])
def test_a_follower_waits_for_a_killed_replay_to_be_repeated(tmp_path, monkeypatch, earlier):
    job = Job(tmp_path)
    for night in earlier:
        job.replay(night)
    job.replay_and_die(1, monkeypatch)
    before = contents(tmp_path / "job")
    with pytest.raises(UserError, match="give that replay again"):
        job.start_following(monkeypatch)
    assert contents(tmp_path / "job") == before
    job.replay(1)
    job.start_following(monkeypatch)
    assert job.visitors() == visitors_of(*earlier, 1)


@every_format
def test_a_run_without_state_replaces_a_jobs_rows_only_if_it_covers_their_time(tmp_path, suffix):
    job = Job(tmp_path, suffix)
    job.replay(1)
    job.replay(2)
    before = contents(tmp_path / "job")
    for nights in (1,), (2, 3):
        with pytest.raises(UserError, match="choose another --out"):
            job.replay(*nights, state=False)
        assert contents(tmp_path / "job") == before
    job.replay(0, 1, 2, state=False)
    assert job.visitors() == visitors_of(0, 1, 2)
    job.sessions.unlink()
    for night in 4, 5:
        job.replay(night, state=False)
        assert job.visitors() == visitors_of(night)


def test_a_sessions_file_that_was_made_private_stays_so(tmp_path):
    job = Job(tmp_path)
    job.replay(0)
    job.sessions.chmod(0o600)
    job.replay(1)
    assert job.sessions.stat().st_mode & 0o777 == 0o600


def test_a_follower_tells_of_rows_that_its_state_did_not_write(tmp_path, monkeypatch):
    job = Job(tmp_path)
    job.replay(0, state=False)
    assert "did not write" in job.start_following(monkeypatch)


def test_a_restored_state_keeps_the_later_rows_and_does_not_repeat_them(tmp_path):
    job = Job(tmp_path)
    job.replay(0)
    backup = shutil.copytree(job.state, tmp_path / "backup")
    job.replay(1)
    job.replay(2)
    job.state = backup
    for night in 1, 2:
        job.replay(night)
        assert sorted(job.visitors()) == visitors_of(0, 1, 2)


def test_a_sessions_file_that_was_moved_away_is_begun_again(tmp_path, monkeypatch):
    job = Job(tmp_path)
    job.replay(0)
    job.sessions.rename(tmp_path / "loaded.jsonl")
    job.replay_and_die(1, monkeypatch)
    job.replay(1)
    assert job.visitors() == visitors_of(1)
    assert summary_in(job.out)["read"] == 6
    assert len(read_lines(job.out / "rejected.jsonl")) == 2


def test_parquet_that_pandas_has_saved_again_is_added_to(tmp_path):
    job = Job(tmp_path, "parquet")
    job.replay(0)
    pl.read_parquet(job.sessions).to_pandas().to_parquet(job.sessions)
    job.replay(1)
    job.assert_has(0, 1)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_file_that_cannot_be_added_to_is_refused_and_left(tmp_path, suffix):
    job = Job(tmp_path, suffix)
    job.replay(0)
    job.sessions.write_text("my,own\n1,2\n")
    before = contents(tmp_path / "job")
    with pytest.raises(UserError, match=f"sessions.{suffix}.*move it away"):
        job.replay(1)
    assert contents(tmp_path / "job") == before


def test_the_rows_and_their_folder_are_on_disk_before_the_state(tmp_path, monkeypatch):
    job, synced, fsync = Job(tmp_path), [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file)) or fsync(file))
    job.replay(0)

    def last_sync(path):
        return max(
            (place for place, stat in enumerate(synced) if os.path.samestat(stat, path.stat())),
            default=len(synced),
        )

    rows = max(last_sync(job.sessions), last_sync(job.out / "rejected.jsonl"))
    assert rows < last_sync(job.out) < last_sync(max(job.state.glob("snapshot-*")))


def as_killed_follower(job, written):
    """Leave the last night's rows in the snapshot, and only that share of them in the file."""
    whole = job.sessions.read_bytes()
    start = len(b"".join(whole.splitlines(keepends=True)[:-5]))
    job.sessions.write_bytes(whole[: start + int(written * (len(whole) - start))])
    columns = csv_fields(whole.partition(b"\n")[0]) if job.sessions.suffix == ".csv" else []
    with StateFolder(job.state) as folder:
        append = new_append(job.sessions, start, whole[start:], columns)
        folder.save({**read_state(job.state), "appends": [append]})


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize("written", [0, 0.5, 1])
@pytest.mark.parametrize("how", ["copy", "out", "delete"])
def test_a_killed_followers_rows_are_written_once_to_the_new_place(tmp_path, suffix, written, how):
    job = Job(tmp_path, suffix)
    job.replay(0, 1)
    as_killed_follower(job, written)
    job.relocate(how)
    if how == "delete":
        lines = job.sessions.read_bytes().splitlines(keepends=True)
        job.sessions.write_bytes(b"".join(line for line in lines if b"v0-0" not in line))
    original = contents(tmp_path / "job")
    job.replay(2)
    assert job.visitors() == visitors_of(0, 1, 2)[how == "delete" :]
    if how == "copy":
        assert contents(tmp_path / "job") == original


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize(("written", "nights"), [(0, (1, 2)), (1, (2,))])
def test_another_out_gets_only_the_rows_that_the_old_one_lacks(tmp_path, suffix, written, nights):
    job = Job(tmp_path, suffix)
    job.replay(0, 1)
    as_killed_follower(job, written)
    job.out = tmp_path / "another"
    job.replay(2)
    assert job.visitors() == visitors_of(*nights)


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_an_erasure_in_a_copy_drops_unwritten_rows_and_leaves_the_original(tmp_path, suffix):
    job = Job(tmp_path, suffix)
    job.replay(0, 1)
    as_killed_follower(job, written=0)
    job.relocate("copy")
    original = contents(tmp_path / "job")
    invoke("erase", "v1-2", "--state", job.state)
    assert not any(b"v1-2" in content for content in contents(job.state).values())
    assert contents(tmp_path / "job") == original
    job.replay(2)
    assert job.visitors() == [visitor for visitor in visitors_of(0, 1, 2) if visitor != "v1-2"]
