"""Whether the segments are the right ones, and stay so."""

import numpy as np
import polars as pl
import pytest
from river.drift import ADWIN
from sklearn.metrics import adjusted_rand_score

from streamclust.cluster.methods import METHODS
from streamclust.segments.learner_kinds import DraftingLearner
from streamclust.segments.queries import stats
from streamclust.segments.schedule import Schedule
from streamclust.shop import DEPARTMENTS, SETTINGS, Shop
from tests.segments.teaching import (
    early_accuracies,
    main_personas,
    nasa_visits,
    new_learner,
    sessions_of,
    shop_sessions,
    teach,
)


def test_steady_traffic_keeps_its_segments_and_a_newcomer_gets_a_new_one():
    sessions, personas = shop_sessions(Shop(13_000, sessions_per_day=1500, drift_after=10_000), {})
    learner, steady = new_learner({"interests.count": 2}), sessions.take(slice(9500))
    for before, after, table in teach(learner, steady):
        if table.size >= 5000:
            assert np.mean(before.label(steady)["segment"] != after.label(steady)["segment"]) < 0.03
            assert after.profile["agreement"] >= 0.95
    labels = learner.model.label(steady)["segment"]
    assert adjusted_rand_score(personas[:9500], labels) > 0.88
    meanings, new_id = main_personas(labels, personas[:9500]), learner.model.next_ids["segment"]

    list(teach(learner, sessions.take(slice(9500, None))))
    labels = learner.model.label(sessions)["segment"]
    assert main_personas(labels, personas) == {**meanings, new_id: "stock watcher"}


def test_drift_starts_a_reconcile_long_before_one_is_due():
    sessions, _ = shop_sessions(Shop(8500, sessions_per_day=9000, drift_after=6000), {})
    learner = new_learner({"interests.count": 2})
    seen = [table.size for _, _, table in teach(learner, sessions, last=False)]
    assert stats(learner).drifts
    assert 5120 in seen
    assert 5800 < seen[seen.index(5120) + 1] < 8000


@pytest.mark.parametrize("shift", [0.0, 0.5])
def test_drift_is_what_rivers_adwin_finds(shift):
    distances = np.random.default_rng(0).gamma(2, 0.3, 6000) + shift * (np.arange(6000) > 4000)
    adwin, found = ADWIN(clock=4), False
    for mean in distances.reshape(-1, 20).mean(axis=1):
        adwin.update(3 * mean)
        found |= adwin.drift_detected
    assert Schedule().has_drifted(distances) == found == bool(shift)


def test_the_same_sessions_in_reverse_order_keep_every_id(sessions):
    first, second = new_learner(SETTINGS), new_learner(SETTINGS)
    list(teach(first, sessions))
    second.start_from(first.model)
    list(teach(second, sessions.take(np.arange(len(sessions))[::-1])))
    assert second.model.fitted_on == len(sessions)
    assert second.model.names("segment").keys() == first.model.names("segment").keys()
    before, after = (learner.model.label(sessions)["segment"] for learner in (first, second))
    assert np.mean(before == after) > 0.97


def test_a_bridge_makes_one_component_of_two_interests():
    visits = ["ab", "cd"] * 50 + ["abcd"]
    events = [
        {"visitor_id": f"v{visit}", "timestamp": 1_800_000_000 + 10 * visit + at, "url": f"/{page}"}
        for visit, pages in enumerate(visits)
        for at, page in enumerate(pages)
    ]
    learner = new_learner({"graph.threshold": 0.5})
    list(teach(learner, sessions_of(pl.DataFrame(events), {})))
    assert (stats(learner).components, len(learner.model.names("interest"))) == (1, 2)


def test_the_shops_departments_become_interests_with_their_names():
    learner = new_learner(SETTINGS, DraftingLearner)
    list(teach(learner, shop_sessions(Shop(12_000), SETTINGS)[0]))
    names = learner.model.names("interest").values()
    assert sorted(names) == sorted(map(str.title, DEPARTMENTS))
    buyers = max(learner.model.describe()["segments"], key=lambda s: s["conversion"]["rate"])
    assert "with cart" in buyers["name"].lower()
    assert 0.4 < buyers["conversion"]["low"] < buyers["conversion"]["high"] < 0.7


@pytest.mark.parametrize("method", METHODS)
def test_every_method_reconciles(sessions, method):
    settings = {"reconcile.method": method, "segments.max_leaves": 200, "interests.count": 2}
    learner, sessions = new_learner({**SETTINGS, **settings}), sessions.take(slice(700))
    list(teach(learner, sessions))
    described, labels = learner.model.describe(), learner.model.label(sessions)["segment"]
    assert described["method"] == method
    assert len(described["segments"]) >= 3
    assert all(s["sessions"] == np.sum(labels == s["id"]) for s in described["segments"])


@pytest.mark.parametrize("count", [2, 4, 9])
def test_a_set_count_is_met(sessions, count):
    learner = new_learner({**SETTINGS, "segments.count": count, "interests.count": 2})
    list(teach(learner, sessions.take(slice(1500))))
    assert len(learner.model.names("segment")) == count


@pytest.mark.parametrize("method", ["projected", "dbscan"])
def test_nasa_has_a_handful_of_distinct_segments(public_data, method):
    describe, visits = nasa_visits(public_data)
    learner = new_learner({"reconcile.method": method}, DraftingLearner)
    list(teach(learner, describe(visits)))
    segments = learner.model.describe()["segments"]
    assert 4 <= len({segment["name"] for segment in segments}) == len(segments) <= 7
    assert segments[0]["share"] < 0.5


def test_early_labels_on_nasa_match_the_obvious_guesses_and_know_how_well(public_data):
    for _, forecast, confidence, commonest, as_finished in early_accuracies(public_data):
        assert forecast >= max(commonest, as_finished) - 0.015  # The standard error at 5 events.
        assert abs(confidence - forecast) < 0.1
