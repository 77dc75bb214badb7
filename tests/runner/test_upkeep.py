"""What happens to a state folder between replays, and when a reconcile fails."""

import json
import random
import re
import threading
from concurrent.futures import Future

import numpy as np
import polars as pl
import pytest

from streamclust import Segmenter
from streamclust.daemon import live
from streamclust.engine.inputs import Erase
from streamclust.engine.roles import live_engine
from streamclust.errors import UserError
from streamclust.report.page import render
from streamclust.runner.service import ChangeRequest, Service
from streamclust.runner.state_folder import StateFolder, read_state
from streamclust.segments.commands import ReconcileNow
from streamclust.segments.reconcile import job as reconcile
from streamclust.sessions.erasures import Erasure
from streamclust.settings import Settings
from tests.replay.running import click, in_a_process, invoke, replay, summary_in

NOON, HOUR, YEAR_2199 = 1_767_614_400, 3600, 7_240_000_000


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def break_fitting(monkeypatch):
    return lambda: monkeypatch.setattr(reconcile, "refit_behaviour", lambda *_: 1 / 0)


def visits(count):
    """One a minute, each to a few of 14 pages."""
    pages = random.Random(0).choices
    return [
        click(f"visitor-{n}.", NOON + 60 * n + 10 * place, f"/{page}")
        for n in range(count)
        for place, page in enumerate(pages(range(14), k=1 + n % 5))
    ]


def stored_bytes(state):
    return b"".join(path.read_bytes() for path in state.iterdir())


def exported(state, table):
    invoke("export", table, "--out", state.with_suffix(".parquet"), "--state", state)
    return pl.read_parquet(state.with_suffix(".parquet"))


def described(state, *command):
    return json.loads(invoke("segments", *command, "--json", "--state", state))


def assert_components_are_brute_force(sessions):
    sets = [set(pages) for pages in sessions["pages"].to_list()]
    joined = np.array([[5 * len(a & b) >= 3 * len(a | b) for a in sets] for b in sets])
    for _ in range(len(sets).bit_length()):
        joined = joined @ joined
    components = sessions["component"].to_numpy()
    assert 1 < len(set(components)) < len(set(map(frozenset, sets)))
    np.testing.assert_array_equal(components[:, None] == components, joined)


@pytest.mark.parametrize("can_fit", [True, False])
def test_components_are_exact_after_expiry_and_erasure(state, tmp_path, break_fitting, can_fit):
    settings = "--set", "graph.threshold=0.6", "--set", "retention.sessions=200"
    replay(visits(300), tmp_path / "out", "--state", state, "--final", *settings)
    before = exported(state, "sessions")
    assert len(before) == 200
    assert_components_are_brute_force(before)
    if not can_fit:
        break_fitting()
    gone = before["visitor_id"][::3]
    invoke("erase", *gone, "--state", state)
    after = exported(state, "sessions")
    assert set(after["visitor_id"]) == set(before["visitor_id"]) - set(gone)
    assert_components_are_brute_force(after)
    stored = stored_bytes(state)
    assert [v for v in before["visitor_id"] if v.encode() not in stored] == gone.to_list()


@pytest.mark.parametrize("can_fit", [True, False])
def test_erasing_everybody_leaves_no_count(state, tmp_path, break_fitting, can_fit):
    replay(visits(300), tmp_path / "out", "--state", state, "--final")
    if not can_fit:
        break_fitting()
    invoke("erase", *exported(state, "sessions")["visitor_id"], "--state", state)
    found = described(state)
    assert {entry["sessions"] for entry in [*found["segments"], *found["interests"]]} == {0}
    assert b"visitor-" not in stored_bytes(state)
    stored = read_state(state)["engine"]["learner"]
    for model in stored["model"], *stored["kept"]:
        profile = json.loads(model["profile"])
        assert (profile["sessions"], profile["scatter"]["points"]) == (0, [])
    page = render(Segmenter.load(state).describe(), summary_in(tmp_path / "out"))
    assert found["segments"][0]["name"] in page.lower()


def test_erasures_past_the_cap_are_refused_whole(state, tmp_path):
    replay(visits(50), tmp_path / "out", "--state", state, "--final")
    options = "--state", state, "--set", "privacy.max_erasures=2"
    invoke("erase", "visitor-1.", *options)
    with pytest.raises(UserError, match=r"privacy\.max_erasures"):
        invoke("erase", "visitor-2.", "visitor-3.", *options)
    invoke("erase", "visitor-2.", *options)
    assert len(exported(state, "sessions")) == 48


def test_erasing_a_user_takes_the_anonymous_sessions_of_their_visitors(state, tmp_path):
    lines = [
        click("secret-laptop", NOON, user_id="secret-user"),
        click("secret-phone", NOON),
        click("secret-laptop", NOON + 5 * HOUR),
        click("secret-phone", NOON + 5 * HOUR, user_id="secret-user"),
        click("other", NOON + 5 * HOUR),
    ]
    replay(lines, tmp_path / "out", "--state", state)
    invoke("erase", "secret-user", "--state", state)
    assert exported(state, "visitors")["visitor_id"].to_list() == ["other"]
    assert b"secret" not in stored_bytes(state)


@pytest.mark.parametrize("ending", [[], ["--final"]])
def test_erasure_reaches_a_click_that_is_dated_far_ahead(state, tmp_path, ending):
    replay([*visits(400), click("secret", YEAR_2199)], tmp_path / "out", "--state", state, *ending)
    invoke("erase", "secret", "--state", state)
    assert b"secret" not in stored_bytes(state)


def test_a_served_replay_calls_an_erasure_completed_only_once_it_is_saved(monkeypatch):
    service, stopping, when_saving = Service(live_engine(Settings())), threading.Event(), []
    monkeypatch.setattr(live, "stop_on_signals", lambda: stopping)

    def save(outputs):
        when_saving.append(service.status.erasures_completed)
        stopping.set()

    service.requests.put(ChangeRequest(Erase((Erasure.of("a", 0),)), Future()))
    live.answer_requests(service, save)
    assert (when_saving, service.status.erasures_completed) == ([0], 1)


def test_sessions_expire_even_if_every_reconcile_fails(break_fitting, state):
    break_fitting()
    segmenter = Segmenter({"retention.sessions": 100})
    closed = segmenter.process(map(json.loads, visits(500)))
    assert len(closed) + len(segmenter.finish()) == 500
    segmenter.save(state)
    assert len(exported(state, "sessions")) == 100


def test_a_failed_last_reconcile_is_an_error_and_stores_nothing(break_fitting, state, tmp_path):
    lines = visits(300)
    replay(lines[:450], tmp_path / "out", "--state", state)
    before = stored_bytes(state), stored_bytes(tmp_path / "out")
    break_fitting()
    with pytest.raises(UserError, match="reconcile failed"):
        replay(lines[450:], tmp_path / "out", "--state", state)
    with pytest.raises(UserError, match="reconcile failed"):
        invoke("segments", "reconcile", "--state", state)
    assert (stored_bytes(state), stored_bytes(tmp_path / "out")) == before


def test_only_whole_models_are_offered_for_a_rollback(state, tmp_path):
    replay(visits(300), tmp_path / "out", "--state", state)
    assert [model["segments"] > 0 for model in described(state, "history")["models"]] == [True]


def test_a_setting_given_to_a_command_applies_to_the_folder(state, tmp_path):
    replay(visits(300), tmp_path / "out", "--state", state, "--set", "retention.sessions=200")
    changes = "--set", "segments.count=3", "--set", "retention.age=30d"
    invoke("segments", "reconcile", "--state", state, *changes)
    assert len(described(state)["segments"]) == 3
    assert read_state(state)["engine"]["settings"]["retention"]["sessions"] == 200
    invoke("segments", "reconcile", "--state", state, "--set", "features.outcome.page=/1")
    assert described(state)["totals"]["converted"]


@pytest.mark.parametrize(
    "command", [["segments", "reconcile"], ["segments", "pin"], ["erase", "a"]]
)
def test_a_setting_that_does_not_go_with_the_stored_ones_is_refused(state, tmp_path, command):
    replay(visits(300), tmp_path / "out", "--state", state, "--set", "sessions.gap=2h")
    before = stored_bytes(state)
    with pytest.raises(UserError, match=r"stored settings.*max_duration must be at least"):
        invoke(*command, "--state", state, "--set", "sessions.max_duration=1h")
    assert stored_bytes(state) == before


def test_a_setting_need_not_go_with_defaults_that_the_folder_does_not_use(state, tmp_path):
    replay(visits(300), tmp_path / "out", "--state", state, "--set", "sessions.max_duration=72h")
    invoke("segments", "reconcile", "--state", state, "--set", "sessions.gap=48h")
    assert read_state(state)["engine"]["settings"]["sessions"]["gap"] == "2d"
    for pair, cause in ("session.gap=1h", "nearest is sessions.gap"), ("sessions=1", "bad setting"):
        with pytest.raises(UserError, match=cause):
            invoke("segments", "--state", state, "--set", pair)


def test_a_folder_exports_by_its_stored_model_while_a_reconcile_is_unfinished(state, tmp_path):
    replay(visits(300), tmp_path / "out", "--state", state)
    engine = live_engine(Settings())
    engine.restore(read_state(state)["engine"])
    assert engine.step(ReconcileNow()).job
    with StateFolder(state) as folder:
        folder.save({"engine": engine.to_state()})
    version = engine.learner.model.version
    assert set(exported(state, "sessions")["model_version"]) == {version}
    invoke("erase", "visitor-1.", "--state", state)
    assert described(state)["model_version"] > version
    assert b"visitor-1." not in stored_bytes(state)


def test_frozen_does_not_bring_an_erased_visitor_back(state, tmp_path):
    replay(visits(50), tmp_path / "out", "--state", state)
    invoke("erase", "visitor-7.", "--state", state)
    frozen = replay(visits(50), tmp_path / "frozen", "--state", state, "--frozen")
    assert b"visitor-7." not in stored_bytes(frozen)
    assert b"visitor-8." in stored_bytes(frozen)


def test_frozen_needs_a_model(state, tmp_path):
    replay(visits(50), tmp_path / "out", "--state", state, "--sessions-only")
    with pytest.raises(UserError, match="no Model"):
        replay(visits(50), tmp_path / "frozen", "--state", state, "--frozen")


def test_the_report_adds_up_once_some_sessions_have_expired(tmp_path):
    out = replay(visits(300), tmp_path / "out", "--set", "retention.sessions=200")
    text = " ".join((out / "report.html").read_text(encoding="utf-8").split())
    assert "These figures cover the sessions file: 300 visits" in text
    assert "come from the 200 visits that the Model last learnt from" in text
    mix = text.partition("How its visits behave")[2].partition("</ul>")[0]
    shares = re.findall(r">([\d.]+)%</b>", mix)
    assert sum(map(float, shares)) == pytest.approx(100, abs=3)


def test_a_vanishing_weight_counts_as_none(tmp_path):
    out = replay(visits(50), tmp_path / "out", "--set", "segments.features.pages=1e-300")
    features = json.loads((out / "segments.json").read_bytes())["features"]
    assert [each["feature"] for each in features] == ["dwell", "revisits/pages"]


def test_a_numeric_id_is_looked_up_as_it_was_given():
    segmenter = Segmenter()
    segmenter.process([json.loads(click(7, NOON))])
    assert segmenter.visitor(7)["visitor_id"] == "7"


def test_a_file_in_place_of_a_folder_is_named(tmp_path):
    (log := tmp_path / "log").write_bytes(click("a", NOON))
    ended = in_a_process("replay", log, "--out", log, text=True)
    assert ended.stderr == f"streamclust: {log} is a file, and a folder is needed\n"
