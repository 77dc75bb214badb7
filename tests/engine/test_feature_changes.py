"""Other counters, or another outcome, on state that was stored with the old ones."""

import random

import numpy as np
import pytest

from streamclust.columns.durations import SECOND
from streamclust.engine.core import Engine
from streamclust.engine.feature_changes import FeatureChange
from streamclust.engine.inputs import Arrivals, Closed, EndOfInput, Published, Reconciled
from streamclust.engine.roles import live_engine
from streamclust.engine.shard import Shard
from streamclust.formats.values import ValueDecoder
from streamclust.segments.commands import Pin, ReconcileNow, Rename
from streamclust.segments.learner_kinds import PacedLearner
from streamclust.sessions.batch import Sessions
from streamclust.settings.loader import load_settings
from streamclust.state.encoding import pack, unpack
from tests.daemon.kafka.checks import click

CART, PRODUCTS, SPRING = {"event": "add_*"}, {"page": "/p/*"}, {"campaign": "spring"}
OLD = {"counters": {"cart": CART, "products": PRODUCTS}}
CHANGES = {
    "added": {"counters": {"scrolls": {"event": "scroll"}, **OLD["counters"]}},
    "removed": {},
    "renamed": {"counters": {"basket": CART, "items": PRODUCTS}},
    "reordered": {"counters": {"products": PRODUCTS, "cart": CART}},
    "swapped": {"counters": {"cart": PRODUCTS, "products": CART}},
    "redefined": {"counters": {"cart": {"page": "/help"}, "products": {"category": "hats"}}},
    "views": {"counters": {"views": {"event": ["page_view", "scroll"]}}},
    "named order": OLD | {"outcome": {"event": "purchase"}},
    "other outcome": OLD | {"outcome": {"event": "sign_up"}},
    "outcome on a page": {"outcome": {"page": "/help"}},
}


def settings_of(features):
    return load_settings(base={"features": features})


def clicks():
    chance = random.Random(0)
    for visitor in range(400):
        time, page = 1_700_000_000 * SECOND + visitor * 60 * SECOND, None
        for step in range(chance.choice([1, 3, 7, 25])):
            time += chance.randrange(11, 40) * SECOND
            if not step or chance.random() < 0.5:
                page = chance.choice(["/", "/help", "/p/1", "/p/2"])
                more = {"category": {"/p/1": "hats", "/p/2": "bags"}.get(page)}
                yield click(f"v{visitor}", time, page + "?utm_campaign=spring" * (not step), **more)
            else:
                event = chance.choice(["scroll", "scroll", "add_to_cart", "sign_up", "purchase"])
                more = {"value": 7, "order_id": str(time)} if event == "purchase" else {}
                yield click(f"v{visitor}", time, page, event=event, **more)


def closed_under(features):
    settings = settings_of(features)
    events, shard = ValueDecoder(settings.input).decode(list(clicks())), Shard(settings)
    closed = list(shard.step(Arrivals(events, np.zeros(len(events), np.int32))).closed)
    return Sessions.concat([*closed, *shard.close_all()])


def change(old, new):
    return FeatureChange(settings_of(old).features, settings_of(new).features)


def paced(features):
    actions = {"actions": ["scroll", "sign_up", "add_to_cart"]}
    settings = load_settings(base={"features": features, "segments": actions})
    return Engine(Shard(settings), PacedLearner(settings))


def settle(engine, job):
    while job:
        job = engine.step(Reconciled(job.run())).job


def reopened(engine, features):
    other = paced(features)
    return other, other.restore(unpack(pack(engine.to_state())))


@pytest.fixture(scope="module")
def sessions():
    return closed_under(OLD)


@pytest.fixture
def learnt(sessions):
    engine = paced(OLD)
    for given in Closed(sessions), EndOfInput(close_sessions=True):
        settle(engine, engine.step(given).job)
    return engine


@pytest.mark.parametrize("new", CHANGES.values(), ids=CHANGES)
def test_sessions_come_out_as_if_they_had_closed_under_the_new_settings(sessions, new):
    found, expected = change(OLD, new).sessions(sessions), closed_under(new)
    assert expected.features[:, -1].any()
    assert expected.rows["converted"].any()
    np.testing.assert_array_equal(found.features, expected.features)
    np.testing.assert_array_equal(found.early, expected.early)
    np.testing.assert_array_equal(found.steps.entries, expected.steps.entries)
    np.testing.assert_array_equal(found.rows["converted"], expected.rows["converted"])
    if "page" not in new.get("outcome", {}):
        np.testing.assert_array_equal(found.rows["value"], expected.rows["value"])


def test_a_rule_that_needs_the_clicks_starts_from_zero_and_the_log_says_so(learnt, caplog):
    counters = {"spring": SPRING, "both": CART | PRODUCTS, "help": {"page": "/help"}}
    engine, _ = reopened(learnt, {"counters": counters})
    assert engine.learner.retained.table.features[:, -3:].any(axis=0).tolist() == [0, 0, 1]
    assert caplog.messages == [
        "the retained sessions had other features; worked out: features.counters.help; "
        "zero, since their clicks are gone: features.counters.spring, features.counters.both"
    ]


def test_such_a_rule_keeps_its_counts_under_another_name():
    old, new = {"counters": {"spring": SPRING}}, {"counters": {"cart": CART, "sale": SPRING}}
    found = change(old, new).sessions(closed_under(old))
    assert found.features[:, -1].all()


@pytest.mark.parametrize("new", CHANGES.values(), ids=CHANGES)
def test_every_stored_model_gives_the_labels_that_it_gave(learnt, sessions, new):
    between, _ = reopened(learnt, CHANGES["swapped"])
    engine, _ = reopened(between, new)
    fresh, worker, now = paced(new), live_engine(settings_of(new), "worker"), closed_under(new)
    fresh.start_from(learnt.to_state())
    worker.step(Published(learnt.learner.model, learnt.settings.features))
    pairs = [(learnt.learner.model, it.learner.model) for it in (engine, fresh, worker)]
    pairs += zip(learnt.learner.publisher.kept, engine.learner.publisher.kept, strict=True)
    for before, after in pairs:
        for label in "label", "label_open":
            expected, found = getattr(before, label)(sessions), getattr(after, label)(now)
            np.testing.assert_array_equal(found["segment"], expected["segment"])


@pytest.mark.parametrize("name", ["added", "removed", "redefined"])
def test_a_running_reconcile_and_its_queue_go_on_with_the_new_counters(sessions, name):
    engine = paced(OLD)
    job = engine.step(Closed(sessions)).job
    assert engine.step(Reconciled(job.run())).job
    engine, job = reopened(engine, CHANGES[name])
    settle(engine, job)
    settle(engine, engine.step(EndOfInput(close_sessions=True)).job)
    expected = closed_under(CHANGES[name])
    np.testing.assert_array_equal(engine.learner.retained.table.early, expected.early)
    traits = engine.learner.model.behaviour.space.traits
    assert traits.recount is None
    assert traits.weights.keys() >= CHANGES[name].get("counters", {}).keys()


def test_a_pinned_model_outlives_its_counters(learnt, sessions):
    label = int(learnt.learner.model.ids("segment")[0])
    for command in Rename("segment", label, "Ours"), Pin():
        learnt.step(command)
    engine, _ = reopened(learnt, {})
    settle(engine, engine.step(ReconcileNow()).job)
    model = engine.learner.model
    assert model.version > learnt.learner.model.version
    assert model.names("segment") == learnt.learner.model.names("segment")
    expected = learnt.learner.model.label(sessions)["segment"]
    np.testing.assert_array_equal(model.label(closed_under({}))["segment"], expected)


def test_a_counter_that_joins_segments_of_several_actions_weighs_little_and_goes_on_doing_so():
    old, new = {"counters": {"products": PRODUCTS}}, {"items": PRODUCTS, "cart": CART}
    engine = paced(old)
    for given in Closed(closed_under(old)), EndOfInput(close_sessions=True):
        settle(engine, engine.step(given).job)
    engine, _ = reopened(engine, {"counters": new})
    for _ in range(2):
        settle(engine, engine.step(ReconcileNow()).job)
        weights = engine.learner.model.behaviour.space.traits.weights
        assert (weights["items"], weights["cart"]) == (1, 0.1)
