"""`audiences.jsonl` from run to run: through kills, commands and changes over the API."""

import os
import shutil
import threading
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext

import numpy as np
import polars as pl
import pytest

from streamclust import Segmenter
from streamclust.columns.durations import SECOND
from streamclust.daemon import demo, follow, live
from streamclust.engine.inputs import Define, Erase
from streamclust.engine.roles import live_engine
from streamclust.errors import UserError
from streamclust.replay.in_memory import read_files
from streamclust.runner.driver import Driver
from streamclust.runner.service import ChangeRequest, Service
from streamclust.runner.state_folder import open_engine, read_state
from streamclust.sessions.erasures import Erasure
from streamclust.settings.loader import load_settings
from streamclust.shop import Shop
from streamclust.visitors.audiences import Definition
from tests.replay.running import click, invoke, members_by, read_lines

NOON, DAY = 1_767_614_400, 86_400
TODAY = {"today": "days_away = 0"}
RULES = TODAY | {"twice": "visits = 2"}
OTHER_RULES = {"today": "days_away = 1", "thrice": "visits >= 3"}
EVERYONE = Define({"everyone": Definition("visits > 0")})
ERASE = Erase((Erasure.of("secret", (NOON + 9 * DAY) * SECOND),))


class Job:
    """On each night `secret` comes, and so do three visitors who come on three nights running."""

    def __init__(self, root):
        self.root, self.log, self.state = root / "job", root / "log", root / "job/state"

    def write_log(self, *nights):
        lines = [
            click(visitor, NOON + night * DAY + second)
            for night in nights
            for second, visitor in enumerate(["secret", *(f"v{night + n}" for n in range(3))])
        ]
        self.log.write_bytes(b"".join(lines))

    def replay(self, *nights, out="out", rules=RULES, options=("--sessions-only",), state=True):
        self.write_log(*nights)
        options = [*options, *["--state", self.state] * state, *as_options(rules)]
        return invoke("replay", self.log, "--out", self.root / out, *options)

    def follow(self, monkeypatch, *changes, out="out"):
        """Follow the log to its end, make the changes, and stop."""
        with stopped_after(monkeypatch, follow, changes):
            paths = "--follow", self.log, "--state", self.state, "--out", self.root / out
            invoke("run", *paths)

    def change(self, change):
        with open_engine(self.state, {}, names_visitors=False) as (_, commit):
            commit(change)

    def written(self):
        return sorted(self.root.glob("out*/audiences.jsonl"))

    def stored_members(self):
        engine = live_engine(load_settings())
        engine.restore(read_state(self.state)["engine"])
        roster = engine.shard.roster
        visitors, names = roster.records.visitors.names.to_list(), list(roster.audiences)
        is_member = roster.standings(np.arange(len(visitors)))["audiences"]
        return {(visitors[row], names[column]) for row, column in np.argwhere(is_member)}

    def assert_all_is_written(self):
        assert members_by(*self.written()) == self.stored_members() != set()
        assert not list(self.state.glob("*outbox*"))

    def files_naming(self, visitor):
        return [path.name for path in self.state.iterdir() if visitor.encode() in path.read_bytes()]

    def disk(self):
        return {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file()}

    def killed(self, monkeypatch, run):
        """Do `run`, and then put the job as a kill would have left it, at each step in turn."""
        disks = [self.disk()]

        def watched(function):
            def call(*arguments, **options):
                disks.append(self.disk())
                return function(*arguments, **options)

            return call

        with monkeypatch.context() as patch:
            for name in ("fsync", "replace", "unlink"):
                patch.setattr(os, name, watched(getattr(os, name)))
            run()
        for disk in distinct_with_torn_writes([*disks, self.disk()]):
            shutil.rmtree(self.root)
            for path, content in disk.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            yield


def distinct_with_torn_writes(disks):
    """Those that differ in what audiences depend on, and one in the middle of each append."""
    words, before = ("outbox", "audiences", "ledger", "snapshot"), None
    for disk in disks:
        seen = {
            path: content
            for path, content in disk.items()
            if path.suffix != ".part" and any(word in path.name for word in words)
        }
        for path, content in seen.items() if before else ():
            if path.name == "audiences.jsonl" and len(content) > len(before.get(path, b"")):
                yield disk | {path: content[:-100]}
        if seen != before:
            yield disk
        before = seen


def as_options(rules):
    return [f'--set=audiences.{name}.when="{rule}"' for name, rule in rules.items()]


@contextmanager
def stopped_after(monkeypatch, module, changes):
    """Have a daemon take the changes as from its API, and stop it once the last is answered."""
    stopping, requests = threading.Event(), [ChangeRequest(it, Future()) for it in changes]
    requests[-1].done.add_done_callback(lambda _: stopping.set())
    deadline = threading.Timer(120, stopping.set)

    def serve(service, listen):
        for request in requests:
            service.requests.put(request)
        return nullcontext("nowhere")

    with monkeypatch.context() as patch:
        patch.setattr(module, "stop_on_signals", lambda: stopping)
        patch.setattr(follow, "warm_up", lambda settings: None)
        patch.setattr(follow, "serve", serve)
        patch.setattr("streamclust.daemon.http.server.serve", serve)
        deadline.start()
        try:
            yield [request.done for request in requests]
        finally:
            deadline.cancel()
    assert all(request.done.done() for request in requests)


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


@pytest.mark.parametrize("out", ["out", "out-next"])
def test_a_killed_replay_may_be_repeated_with_more_input_and_other_rules(job, monkeypatch, out):
    job.replay(0, rules=TODAY)
    for _ in job.killed(monkeypatch, lambda: job.replay(1, rules=TODAY)):
        before = (job.root / "out/audiences.jsonl").read_bytes()
        job.replay(1, 2, out=out, rules={"today": "visits < 3"})
        after = (job.root / "out/audiences.jsonl").read_bytes()
        assert after.startswith(before)
        if out != "out":  # A run leaves other folders alone, even with half a line in them.
            (job.root / "out/audiences.jsonl").write_bytes(after[: after.rindex(b"\n") + 1])
        job.assert_all_is_written()


def test_a_killed_follower_loses_no_move_even_if_an_erasure_comes_next(job, monkeypatch):
    job.replay(0, rules={})
    job.write_log(1)
    for _ in job.killed(monkeypatch, lambda: job.follow(monkeypatch, EVERYONE)):
        job.change(ERASE)
        assert all(name.startswith("outbox-") for name in job.files_naming("secret"))
        job.follow(monkeypatch, Define({"new": Definition("visits = 1")}))
        job.assert_all_is_written()
        assert not job.files_naming("secret")


def test_a_killed_command_has_either_all_of_its_effect_or_none(job, monkeypatch):
    job.replay(0, rules={})
    outcomes = set()
    for _ in job.killed(monkeypatch, lambda: job.change(EVERYONE)):
        job.replay(0, rules={"once": "visits = 1"})
        job.assert_all_is_written()
        outcomes.add(("v0", "everyone") in members_by(*job.written()))
    assert outcomes == {False, True}


def test_an_erased_visitors_exit_waits_in_the_outbox_and_in_no_snapshot(job):
    job.replay(0)
    said = invoke("erase", "secret", "--state", job.state)
    assert f"1 row for audiences.jsonl will wait in {job.state}/outbox-*.jsonl" in said
    assert job.files_naming("secret") == ["outbox-000000000002.jsonl"]
    Segmenter.load(job.state).save(job.state)
    assert "audiences.jsonl also got 1 row" in job.replay(1)
    assert ("secret", "today") not in members_by(*job.written())
    job.assert_all_is_written()


@pytest.mark.parametrize("state", [False, True])
def test_a_served_replay_writes_the_moves_of_later_changes(job, monkeypatch, state):
    changes = Define({"bad": Definition("nonsense > 1")}), EVERYONE, ERASE
    with stopped_after(monkeypatch, live, changes) as answers:
        job.replay(0, rules={}, options=["--serve"], state=state)
    assert [type(answer.exception()) for answer in answers] == [UserError, type(None), type(None)]
    assert members_by(*job.written()) == {(f"v{n}", "everyone") for n in range(3)}
    assert len(read_lines(job.written()[0])) == 4 + 1


def test_a_served_demo_begins_a_new_file_at_its_first_move(job, monkeypatch):
    job.replay(0)
    monkeypatch.setattr(demo, "_live", lambda shop: iter([*shop.events(), *[pl.DataFrame()] * 9]))
    with stopped_after(monkeypatch, demo, [EVERYONE]):
        demo.serve_shop(Shop(20), load_settings(), "", job.root / "out")
    assert {name for _, name in members_by(*job.written())} == {"everyone"}


def test_as_recorded_writes_the_moves_that_a_sorted_replay_skips(job):
    job.replay(0, options=["--as-recorded"])
    job.replay(1, 2, options=["--as-recorded"], rules=OTHER_RULES)
    job.assert_all_is_written()
    assert any(
        row["properties"] == {"audience_key": "today", "today": False}
        for row in read_lines(job.written()[0])
    )


def test_a_replay_ends_with_each_audiences_size_and_moves(job):
    job.replay(0, 1)
    lines = [line.split() for line in job.replay(2, rules=TODAY).splitlines()]
    assert ["today", "4", "0", "1", "1"] in lines
    assert ["twice", "0", "0", "0", "3"] in lines


def test_a_night_that_is_read_again_after_a_damaged_snapshot_adds_no_row(job):
    job.replay(0)
    job.replay(1)
    whole = job.written()[0].read_bytes()
    max(job.state.glob("snapshot-*")).write_bytes(b"damaged")
    job.replay(1)
    assert job.written()[0].read_bytes() == whole


def test_a_replay_without_state_replaces_the_file_or_removes_it(job):
    for nights in [0], [0, 1]:
        job.replay(*nights, state=False)
    assert {visitor for visitor, name in members_by(*job.written()) if name == "today"} == {
        "secret", "v1", "v2", "v3"
    }  # fmt: skip
    job.replay(0, rules={}, state=False)
    assert not job.written()


def test_a_frozen_replay_lists_its_own_members_and_leaves_the_outbox(job, shop_lines):
    job.log.write_bytes(b"".join(shop_lines[:2000]))
    invoke("replay", job.log, "--state", job.state, "--out", job.root / "learnt")
    job.change(EVERYONE)
    before = job.disk()
    job.replay(0, options=["--frozen"])
    assert members_by(*job.written()) == {(it, "today") for it in ("secret", "v0", "v1", "v2")}
    assert before.items() <= job.disk().items()


@pytest.mark.parametrize("state", [False, True])
def test_a_job_without_audiences_makes_no_file_and_leaves_a_users_own(job, state):
    job.replay(0, rules={}, state=state)
    assert not any("audiences" in path.name or "outbox" in path.name for path in job.disk())
    (own := job.root / "out/audiences.jsonl").write_text('{"mine": true}\n')
    job.replay(0, 1, rules={}, state=state)
    assert own.read_text() == '{"mine": true}\n'


def test_the_file_is_not_taken_for_input(job):
    job.replay(0)
    job.change(EVERYONE)
    shutil.copy(job.log, job.root)
    assert "4 records read" in invoke("replay", job.root, "--out", job.log.with_name("again"))


def test_the_moves_of_a_refused_call_come_with_the_next(job):
    job.replay(0, 1)
    engine = live_engine(load_settings())  # These settings have no audiences, so everyone leaves.
    engine.restore(read_state(job.state)["engine"])
    driver = Driver(Service(engine))
    with pytest.raises(UserError, match="nonsense"):
        driver.step(Define({"bad": Definition("nonsense > 1")}))
    assert {moves.audience for each in driver.poll() for moves in each.moves} == set(RULES)


def test_a_replay_in_memory_gives_the_moves_of_the_file(job):
    job.replay(0, 1, state=False)
    settings = load_settings(base={f"audiences.{name}.when": it for name, it in RULES.items()})
    moves = read_files(Driver(Service(live_engine(settings))), [job.log], [], final=True).moves
    assert moves["entered"].all()
    assert set(moves.select("visitor_id", "audience").rows()) == members_by(*job.written())


def test_a_row_is_the_track_call_of_an_engage_audience(job):
    job.replay(0, rules={"one": "visitor_id = 'v0'"})
    [row] = read_lines(job.written()[0])
    assert len(row.pop("messageId")) == 32
    assert row == {
        "type": "track",
        "event": "Audience Entered",
        "anonymousId": "v0",
        "userId": None,
        "timestamp": "2026-01-05T12:00:03Z",
        "properties": {"audience_key": "one", "one": True},
        "context": {"personas": {"computation_class": "audience", "computation_key": "one"}},
    }


def test_two_jobs_on_one_log_share_no_message_id_whatever_their_audiences_are_called(job):
    for name in ("one", "audience_key"):
        job.replay(0, out=f"out-{name}", rules={name: "visits > 0"}, state=False)
    assert len(members_by(*job.written())) == 8


def test_csv_has_a_column_for_each_feature_and_audiences_as_json(job):
    job.replay(0, 1)
    invoke("export", "visitors", "--state", job.state, "--out", job.log.with_suffix(".csv"))
    rows = pl.read_csv(job.log.with_suffix(".csv")).sort("visitor_id")
    assert rows["audiences"].to_list()[:2] == ['["today","twice"]', "[]"]
    assert rows["features.pages"].to_list() == [1] * 5
