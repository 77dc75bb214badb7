"""`GET /v1/status`, with the loop's notes set by hand. `test_state_line.py` has a real broker."""

import socket
import time

import pytest

from streamclust.columns.durations import HOUR, wall_time
from streamclust.daemon.http import figures, status
from streamclust.engine.roles import live_engine
from streamclust.runner.service import Progress
from tests.daemon.http.daemons import daemon, held, learnt_service, new_service
from tests.daemon.http.groups import SHARDS, split

LONG = 1000  # Seconds. No test runs for so long, so none depends on how fast it runs.


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    monkeypatch.setattr(status, "CURRENT_SECONDS", LONG / 2)


def caught_up(service):
    service.status.mark_ready()
    service.status.note_progress(is_caught_up=True, event_time=wall_time())


def behind(service, records, hours):
    service.status.mark_ready()
    reached = wall_time() - hours * HOUR
    service.status.note_progress(is_caught_up=False, event_time=reached, unread=records)


def line(client):
    answer = client.get("/v1/status").raise_for_status().json()
    return answer["state"], answer["is_current"], answer["text"]


READING = "reading", True, "Reading the stream as it arrives."
NO_WORKER = "catching_up", False, "Waiting for a worker, so some visits are missing."


def test_one_instance_tells_each_of_its_states_even_during_a_long_step(service, client):
    with held(service):
        assert line(client) == ("starting", False, "Starting.")
        behind(service, 1200, hours=48)
        text = "Catching up, 1,200 records and about 2 days behind."
        assert line(client) == ("catching_up", False, text)
        caught_up(service)
        assert line(client) == READING
        # A busy stream always has a few records waiting.
        service.status.note_progress(is_caught_up=False, event_time=wall_time(), unread=9)
        assert line(client) == READING

        service.status.progress = Progress(*[time.monotonic() - LONG] * 2)
        state, is_current, text = line(client)
        assert (state, is_current) == ("catching_up", False)
        assert text.startswith("Held up, with nothing read for ")
        service.status.unanswered_since = time.monotonic() - LONG
        assert line(client)[:2] == ("broker_lost", False)


def test_the_read_token_may_not_change_anything():
    with daemon(new_service("server.token=all", "server.read_token=read")) as client:
        for token, may_change in ("all", True), ("read", False):
            answer = client.get("/v1/status", headers={"authorization": f"Bearer {token}"})
            assert answer.json()["may_change"] is may_change


def test_an_engine_that_has_yet_to_be_recovered_gives_no_figures(service, client, monkeypatch):
    def drop_engine():
        service.status.not_ready, service.status.is_placeholder = "recovering", True
        service.replace(live_engine(service.settings), {})

    service.status.not_ready = "the broker is away"
    assert client.get("/v1/figures").json()["segments"]

    read_periods = figures.read_periods
    monkeypatch.setattr(figures, "read_periods", lambda it: drop_engine() or read_periods(it))
    assert client.get("/v1/figures").status_code == 503
    assert service.model.version  # A recovery restores the Model before the engine.
    for path in "/v1/figures", "/v1/segments", "/v1/audiences", "/v1/count/visitors":
        assert client.get(path).json() == {"detail": "not ready: recovering"}


@pytest.fixture(scope="module")
def shared_group():
    with split(learnt_service()) as group:
        yield group


@pytest.fixture
def group(shared_group):
    services = shared_group.services
    for name in "learner", "w0", "w1":
        caught_up(services[name])
        services[name].status.unanswered_since = None
    for number in 0, 1:
        services[f"w{number}"].status.inbox_lag = dict.fromkeys(range(number, SHARDS, 2), 0)
    directory = services["learner"].directory
    yield shared_group
    shared_group.announce(learner=directory.learner, shards=directory.shards)


def lines(group):
    """What the learner and both workers agree on, and what the standby says."""
    [agreed] = {line(group.clients[name]) for name in ("learner", "w0", "w1")}
    state, is_current, text = line(group.clients["standby"])
    assert (state, is_current) == ("standing_by", agreed[1])
    return agreed, text


def test_a_group_is_as_far_behind_as_its_slowest_worker(group):
    standing_by = "Standing by, while the active instance is"
    assert lines(group) == (READING, f"{standing_by} reading the stream as it arrives.")
    behind(group.services["w0"], 1000, hours=48)
    behind(group.services["w1"], 500, hours=72)
    how = "up, 1,500 records and about 3 days behind."
    catching_up = "catching_up", False, f"Catching {how}"
    assert lines(group) == (catching_up, f"{standing_by} catching {how}")


def test_a_group_is_not_current_while_a_shard_is_not_run(group):
    del group.services["w1"].status.inbox_lag[3]
    assert lines(group)[0] == NO_WORKER
    group.announce(shards=())
    assert lines(group)[0] == NO_WORKER


def test_a_worker_that_has_lost_the_broker_makes_the_learners_figures_old(group):
    group.services["w1"].status.unanswered_since = time.monotonic() - LONG
    assert line(group.clients["w1"])[:2] == ("broker_lost", False)
    assert line(group.clients["learner"]) == line(group.clients["w0"]) == NO_WORKER


def test_a_frozen_learner_does_not_keep_the_others_from_answering(group, monkeypatch):
    monkeypatch.setattr(status, "_PEER_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        group.announce(learner=f"http://127.0.0.1:{silent.getsockname()[1]}")
        text = "Waiting for the learner, which is not answering."
        assert line(group.clients["w0"]) == ("catching_up", False, text)
        text = "Standing by, while the active instance is not answering."
        assert line(group.clients["standby"]) == ("standing_by", False, text)
