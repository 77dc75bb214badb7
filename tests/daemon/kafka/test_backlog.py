"""What the daemon spares itself while it is far behind, and how it keeps up with a busy input."""

from contextlib import suppress

import numpy as np
import pytest

from streamclust.columns.durations import DAY, HOUR, MINUTE, SECOND
from streamclust.daemon.kafka.streams import source
from streamclust.engine.handover import as_learner
from streamclust.engine.inputs import Arrivals, Backlog
from streamclust.engine.roles import live_engine
from streamclust.formats.values import ValueDecoder
from streamclust.settings.loader import load_settings
from tests.daemon.kafka.checks import click, naive_sessions, outline
from tests.daemon.kafka.fake import START, FakeRuntime, World
from tests.daemon.kafka.simulation import Instance, Killed, kill, outputs

SETTINGS = load_settings(pairs=["kafka.commit_interval=1s", "retention.age=100d"])
VISITS = 1500
CLICKS = [
    click(f"v{visit}", START - 90 * DAY + visit * HOUR + view * MINUTE, f"/{visit % 3}/{view}")
    for visit in range(VISITS)
    for view in range(1 + visit % 4)
]


def run(world, length, ending=None):
    instance = Instance(world, SETTINGS)
    world.at(world.now + length, ending or instance.stop)
    with suppress(Killed):
        instance.run()
    return instance.service.engine.learner


@pytest.fixture
def backlog(monkeypatch):
    """Two months of visits, of which a step takes some days."""
    monkeypatch.setattr(source, "MAX_STEP_RECORDS", 200)
    monkeypatch.setattr(FakeRuntime, "RECONCILE_TIME", 0)
    monkeypatch.setattr("streamclust.segments.live_learner.ENOUGH_SESSIONS", 50)
    world = World()
    world.create("in", 1)
    for value in CLICKS:
        world.append("in", 0, value)
    return world


def test_a_backlog_has_few_reconciles_and_no_stale_early_labels_through_a_kill(backlog):
    def kill_half_way(*_):
        if any(place.offset > len(CLICKS) // 2 for place in backlog.offsets.values()):
            backlog.on_call = lambda *_: None
            kill()

    backlog.on_call = kill_half_way
    assert run(backlog, MINUTE).progress.is_behind
    learner = run(backlog, 40 * MINUTE)
    assert not learner.progress.is_behind
    assert learner.progress.reconciles <= 6  # One for each step would be about twenty.
    assert learner.model.fitted_on > 0.85 * VISITS
    assert outline(outputs(backlog, "sessions")) == naive_sessions(CLICKS, 30 * MINUTE)
    early = [row["visitor_id"] for row in outputs(backlog, "assignments") if row["provisional"]]
    assert all(int(name[1:]) > 0.85 * VISITS for name in early)


def test_a_visit_that_is_still_going_on_keeps_its_early_label_on_a_backlog():
    shard = live_engine(SETTINGS).shard
    events = ValueDecoder(SETTINGS.input).decode([click("old", START - HOUR), click("new", START)])
    changed = shard.step_on_backlog(Arrivals(events, np.zeros(2, np.int32), START)).changed
    assert shard.sessions.sessionizer.visitors_at(changed).to_list() == ["new"]


def test_a_learner_that_is_split_off_during_a_backlog_is_not_rationed_for_good():
    whole = live_engine(SETTINGS)
    whole.step(Backlog(is_behind=True))
    assert not as_learner(whole, shards=2).learner.progress.is_behind


def test_a_turn_that_is_overdue_still_reads_all_that_has_come(monkeypatch):
    monkeypatch.setattr(source, "_LARGE_POLL", 1)  # The fake's polls are all small.
    world, committed = World(), set()
    world.create("in", 1)

    def send_a_burst():
        for number in range(3000):
            world.append("in", 0, click(f"v{number}", START))

    world.at(START + SECOND // 2, send_a_burst)
    world.on_call = lambda *_: committed.update(place.offset for place in world.offsets.values())
    instance = Instance(world, load_settings(pairs=["kafka.commit_interval=1ms"]))
    world.at(START + SECOND, instance.stop)
    instance.run()
    assert committed == {0, 3000}
