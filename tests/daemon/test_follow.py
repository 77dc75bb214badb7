import json
import re
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from datetime import UTC, datetime

import httpx

from streamclust.output.appends import new_append
from streamclust.runner.state_folder import StateFolder
from tests.replay.running import COMMAND, click, read_lines, replay, sessions_in, summary_in


@contextmanager
def following(folder, *settings):
    """A daemon on `folder / "access.log"`, and a client of its API."""
    paths = "--follow", folder / "access.log", "--state", folder / "state", "--out", folder / "out"
    options = [*paths, "--listen", "127.0.0.1:0", *(f"--set={pair}" for pair in settings)]
    with subprocess.Popen([*COMMAND, "run", *options], stderr=subprocess.PIPE, text=True) as daemon:
        try:
            url = next(
                found[0] for line in daemon.stderr if (found := re.search(r"http://\S+", line))
            )
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
                yield daemon, client
        finally:
            daemon.kill()


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def append(path, lines):
    with path.open("ab") as file:
        file.writelines(lines)


def stored_count(folder):
    summary = folder / "out/summary.json"
    return json.loads(summary.read_text())["read"] if summary.exists() else 0


def test_a_kill_and_a_rotation_lose_and_repeat_nothing(shop_lines, tmp_path):
    log = tmp_path / "access.log"
    append(log, shop_lines[:3000])
    with following(tmp_path):
        eventually(lambda: stored_count(tmp_path) == 3000)
        append(log, shop_lines[3000:5000])
        time.sleep(0.3)  # Read by now, and most likely not yet in a snapshot.
    seen = (tmp_path / "out/sessions.jsonl").read_bytes()
    with following(tmp_path) as (daemon, _):
        append(log, shop_lines[5000:6000])
        eventually(lambda: stored_count(tmp_path) == 6000)
        log.rename(tmp_path / "access.log.1")
        append(log, shop_lines[6000:])
        eventually(lambda: stored_count(tmp_path) == len(shop_lines))
        daemon.send_signal(signal.SIGTERM)
        assert daemon.wait(60) == 0
    assert (tmp_path / "out/sessions.jsonl").read_bytes().startswith(seen)
    replay(shop_lines[6000:], tmp_path / "out", "--state", tmp_path / "state", "--final")
    assert sessions_in(tmp_path / "out") == sessions_in(replay(shop_lines, tmp_path / "whole"))
    taken_over, whole = (
        json.loads((tmp_path / out / "segments.json").read_text()) for out in ("out", "whole")
    )
    assert (taken_over["totals"], taken_over["period"]) == (whole["totals"], whole["period"])


def test_a_visitor_is_served_then_closed_by_silence_then_erased_for_good(tmp_path):
    sessions = tmp_path / "out/sessions.jsonl"
    (tmp_path / "access.log").touch()
    quick = "sessions.gap=2s", "sessions.lateness=0", "sessions.idle_after=500ms"
    with following(tmp_path, *quick, 'audiences.gone.when="NOT provisional"') as (_, client):
        append(tmp_path / "access.log", [click("erase-me", datetime.now(UTC).isoformat())])
        eventually(lambda: client.get("/v1/visitors/erase-me").is_success)
        eventually(lambda: sessions.exists() and sessions.read_bytes())
        assert [row["ended_by"] for row in read_lines(sessions)] == ["idle"]
        assert client.get("/v1/visitors/erase-me").json()["provisional"] is False
        eventually(lambda: client.get("/v1/status").json()["state"] == "reading")
        progress = client.delete("/v1/visitors/erase-me").headers["location"]
        eventually(lambda: client.get(progress).json()["completed"])
        assert client.get("/v1/visitors/erase-me").status_code == 404
    assert not any(b"erase-me" in path.read_bytes() for path in (tmp_path / "state").iterdir())
    moves = [row["event"] for row in read_lines(tmp_path / "out/audiences.jsonl")]
    assert moves == ["Audience Entered", "Audience Exited"]


def test_a_copy_of_a_killed_job_goes_on_and_leaves_the_original_alone(shop_lines, tmp_path):
    job, copy = tmp_path / "job", tmp_path / "copy"
    job.mkdir()
    append(job / "access.log", shop_lines[:3000])
    with following(job):
        eventually(lambda: stored_count(job) == 3000)
    # Put the files back to how a kill between a snapshot and its rows leaves them.
    with StateFolder(job / "state") as folder:
        path = job / "out/sessions.jsonl"
        stored, whole = folder.load(), path.read_bytes()
        unwritten = new_append(path, 0, whole)
        if not stored["appends"]:
            folder.save({**stored, "appends": [unwritten]})
        path.write_bytes(whole[:-100])
    shutil.copytree(job, copy)
    append(copy / "access.log", shop_lines[3000:])
    with following(copy):
        eventually(lambda: stored_count(copy) == len(shop_lines))
    assert path.read_bytes() == whole[:-100]
    replay(shop_lines, copy / "out", "--state", copy / "state", "--final")
    assert sessions_in(copy / "out") == sessions_in(replay(shop_lines, tmp_path / "whole"))
    assert summary_in(copy / "out")["read"] == len(shop_lines)


def test_a_follower_that_rejected_much_says_so_when_it_stops(shop_lines, tmp_path):
    append(tmp_path / "access.log", [*shop_lines[:90], *[b"{broken\n"] * 10])
    with following(tmp_path) as (daemon, _):
        eventually(lambda: stored_count(tmp_path) == 100)
        daemon.send_signal(signal.SIGTERM)
        assert "10 of 100 records (10%) rejected" in daemon.stderr.readlines()[-1]
