"""The features to cluster on, and what is said of the segments."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import adjusted_rand_score

from streamclust.errors import UserError
from streamclust.segments.reconcile.lineage import adjusted_rand_index, match, overlaps
from streamclust.shop import SETTINGS
from streamclust.visitors.records import VisitorRecords
from tests.segments.teaching import new_learner, sessions_of, teach

IPHONE = "Mozilla/5.0 (iPhone; CPU iPhone OS 18_5 like Mac OS X) Mobile/15E148 Safari/604.1"


def test_each_kind_of_feature_is_measured_as_defined():
    day, click = 86_400, {"visitor_id": "v", "user_agent": IPHONE, "value": 0.0}
    clicks = [
        {**click, "timestamp": 1_800_000_000, "url": "/", "event": "purchase", "value": 30.0},
        {**click, "timestamp": 1_800_000_000 + 2 * day, "url": "/p/1?utm_campaign=spring_sale"},
        {**click, "timestamp": 1_800_000_010 + 2 * day, "url": "/help"},
        {**click, "timestamp": 1_800_000_040 + 2 * day, "url": "/p/2"},
        {**click, "timestamp": 1_800_000_060 + 2 * day, "url": "/help"},
    ]
    expected = {"pages": 4, "dwell": 20, "revisits/pages": 0.25, "products": 2, "spring": 1}
    expected |= {"products/pages": 0.5, "device:mobile": 1, "device:desktop": 0}
    expected |= {"recency": 2, "frequency": 1, "past_value": 30}
    settings = {
        "features.counters": {"products": {"page": "/p/*"}, "spring": {"campaign": "spring_*"}},
        "segments.features": dict.fromkeys(expected, 1),
    }
    sessions, traits = (
        sessions_of(pl.DataFrame(clicks), settings),
        new_learner(settings).rules.traits,
    )
    VisitorRecords(len(traits.feature_names)).add(sessions)
    _, plain = traits.plain(sessions.rows, traits.features_of(sessions))
    assert dict(zip(traits.weights, plain, strict=True)) == expected


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"dwel": 1}, "the nearest is 'dwell'"),
        ({"converted": 1}, "there is no feature 'converted'"),
        ({"pages": 0, "dwell": 0, "revisits/pages": 0}, "at least one"),
    ],
)
def test_unusable_features_are_refused(weights, message):
    with pytest.raises(UserError, match=message):
        new_learner({"segments.features": weights})


@pytest.mark.parametrize(("weight", "is_split"), [(0.1, False), (3, True)])
def test_a_heavy_feature_splits_the_segments_and_a_light_one_does_not(sessions, weight, is_split):
    learner = new_learner({**SETTINGS, "segments.features": {"device:mobile": weight}})
    list(teach(learner, sessions.take(slice(1500))))
    _, *segments = sorted(learner.model.describe()["segments"], key=lambda entry: entry["id"])
    assert all((entry["means"]["device:mobile"] in (0, 1)) == is_split for entry in segments)


def test_a_profile_has_the_figures_of_its_sessions(sessions):
    learner, sessions = new_learner(SETTINGS), sessions.take(slice(1500))
    list(teach(learner, sessions))
    labels = learner.model.label(sessions)
    for kind in ("segment", "interest"):
        for entry in learner.model.describe()[f"{kind}s"]:
            own = sessions.take(labels[kind] == entry["id"])
            interval = binomtest(own.rows["converted"].sum(), len(own)).proportion_ci(
                method="wilson"
            )
            assert entry["sessions"] == len(own)
            assert entry["means"]["pages"] == pytest.approx(own.features[:, 0].mean(), 1e-4)
            assert entry["value"]["mean"] == pytest.approx(own.rows["value"].mean(), 1e-4)
            low, high = entry["conversion"]["low"], entry["conversion"]["high"]
            assert (low, high) == pytest.approx(interval, abs=1e-4)


@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(-1, 3)), min_size=1, max_size=40))
def test_agreement_is_scikit_learns_and_no_id_is_given_twice(pairs):
    old, new = np.array(pairs).T
    shared = overlaps(old, new, np.ones(len(old)), (4, 4))
    assert adjusted_rand_index(shared) == pytest.approx(adjusted_rand_score(old, new))
    ids, events, _ = match("segment", np.arange(4), shared, next_id=10)
    given_ids = ids[ids >= 0].tolist()
    assert len(set(given_ids)) == len(given_ids) == len(set(new) - {-1})
    assert sorted(event.id for event in events) == sorted({*given_ids, *range(4)})
