import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN as Reference

from streamclust import DBSCAN
from streamclust.cluster.density.dbscan import fit_dbscan
from streamclust.cluster.points import NOISE


@st.composite
def weighted_points(draw):
    """Clumps on a grid, so that many points are equal and many lie exactly eps apart."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    count, dimensions = draw(st.sampled_from([1, 2, 33, 200, 900])), draw(st.integers(1, 6))
    centers = random.integers(0, 40, (5, dimensions))
    spread = random.normal(0, draw(st.sampled_from([0.5, 2, 8])), (count, dimensions))
    weights = random.integers(0, 5, count) if draw(st.booleans()) else np.ones(count)
    weights[0] = 1
    return centers[random.integers(5, size=count)] + spread.round(), weights.astype(float)


EPS = st.sampled_from([0.5, 1, 2, 3, 5, 13, 200])
MIN_SAMPLES = st.sampled_from([1, 2, 5, 20, 150])


@given(weighted_points(), EPS, MIN_SAMPLES)
def test_labels_and_core_points_equal_scikit_learns(data, eps, min_samples):
    points, weights = data
    expected = Reference(eps, min_samples=min_samples).fit(points, sample_weight=weights)
    _, labels, core = fit_dbscan(points, weights, eps, min_samples)
    assert np.flatnonzero(core).tolist() == expected.core_sample_indices_.tolist()
    assert labels.tolist() == expected.labels_.tolist()


@given(weighted_points(), EPS, MIN_SAMPLES)
def test_a_new_point_joins_the_first_cluster_in_reach(data, eps, min_samples):
    points, weights = data
    fit, labels, core = fit_dbscan(points, weights, eps, min_samples)
    new = points[::-1] + 1
    in_reach = cdist(new, points[core]) <= eps
    expected = [min(labels[core][near], default=NOISE) for near in in_reach]
    assert fit.label(new).tolist() == expected
    assert fit.label(points).tolist() == labels.tolist()


def test_work_shared_among_threads_gives_scikit_learns_labels():
    points = np.random.default_rng(0).normal(size=(20_000, 3))
    _, labels, _ = fit_dbscan(points, np.ones(len(points)), 0.12, 6)
    assert labels.tolist() == Reference(0.12, min_samples=6).fit(points).labels_.tolist()


def test_four_points_in_a_row_are_one_cluster():
    _, labels, _ = fit_dbscan(np.arange(4.0)[:, None], np.ones(4), 1.1, 2)
    assert labels.tolist() == [0, 0, 0, 0]


@pytest.mark.parametrize("clumps", [3, 12])
def test_suggested_eps_is_the_smallest_with_little_noise_and_few_clusters(clumps):
    random = np.random.default_rng(clumps)
    centers = random.uniform(0, 100, (clumps, 2))
    points = centers[random.integers(clumps, size=3000)] + random.normal(size=(3000, 2))

    def acceptable(labels):
        return np.mean(labels == NOISE) <= 0.1 and labels.max() < 8

    fit, labels, _ = fit_dbscan(points, np.ones(3000))
    assert fit.min_samples == 30
    assert acceptable(labels)
    assert not acceptable(fit_dbscan(points, np.ones(3000), fit.eps / 1.1)[1])


@pytest.mark.parametrize("seed", range(6))
def test_an_eps_suggested_from_a_sample_holds_for_all_the_points(seed):
    model = DBSCAN().fit(np.random.default_rng(seed).standard_t(3, (30_000, 2)))
    assert 0.07 < np.mean(model.labels_ == NOISE) <= 0.1


def test_equal_points_need_no_radius():
    points = np.repeat([[0.0, 0.0], [1.0, 0.0], [5.0, 5.0]], 400, axis=0)
    _, labels, _ = fit_dbscan(points, np.ones(1200))
    assert labels.tolist() == np.repeat([0, 1, 2], 400).tolist()


TRANSACTIONS = st.lists(st.frozensets(st.integers(0, 9), max_size=7), min_size=1, max_size=40)


@given(TRANSACTIONS, TRANSACTIONS, st.integers(1, 9), st.integers(1, 6))
def test_jaccard_labels_equal_scikit_learns_on_exact_distances(old, new, tenths, min_samples):
    def near(rows):
        return np.array(
            [[bool(a) and 10 * len(a ^ b) <= tenths * len(a | b) for b in old] for a in rows]
        )

    model = DBSCAN(tenths / 10, min_samples, metric="jaccard").fit(old)
    expected = Reference(0.5, min_samples=min_samples, metric="precomputed")
    # An empty set is never core, so it gets too little weight to be.
    expected.fit(1.0 - near(old), sample_weight=[1 if row else 0.5 for row in old])
    core = expected.core_sample_indices_
    assert model.core_sample_indices_.tolist() == core.tolist()
    assert model.labels_.tolist() == expected.labels_.tolist()
    new = [row | {"unseen"} for row in new]
    reached = [min(model.labels_[core][row[core]], default=NOISE) for row in near(new)]
    assert model.predict(new).tolist() == reached


def test_a_jaccard_eps_suggested_from_a_sample_holds_for_all_the_sets():
    random = np.random.default_rng(0)
    topics = random.integers(3, size=1500)
    sets = [20 * topic + random.choice(14, 6, replace=False) for topic in topics]
    model = DBSCAN(min_samples=150, metric="jaccard").fit(sets)
    assert model.n_clusters_ == 3
    assert np.mean(model.labels_ == NOISE) <= 0.1
    smaller = DBSCAN(model.eps_ - 0.2, 150, metric="jaccard").fit(sets)
    assert np.mean(smaller.labels_ == NOISE) > 0.1


@pytest.mark.parametrize(
    "points",
    [
        2.0 ** -np.arange(300.0)[:, None],  # Every cut of the tree is lopsided.
        np.eye(120),
        np.vstack([np.zeros((500, 2)), [[1e90, -1e90]], np.full((3, 2), 0.25)]),
    ],
    ids=["geometric", "one-hot", "outlier"],
)
@pytest.mark.parametrize("eps", [1e-30, 0.3, 1.5])
def test_awkward_shapes_give_scikit_learns_labels(points, eps):
    expected = Reference(eps, min_samples=4, metric="precomputed").fit(cdist(points, points))
    assert DBSCAN(eps, 4).fit_predict(points).tolist() == expected.labels_.tolist()
