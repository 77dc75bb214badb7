import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

from streamclust import DBSCAN, Birch
from streamclust.cluster.methods import METHODS

POINTS, TRUTH = make_blobs(3000, centers=[[0, 0], [20, 0], [0, 20]], random_state=0)


@pytest.mark.parametrize("method", METHODS)
def test_any_method_clusters_the_leaves(method):
    model = Birch(n_clusters=3, max_leaves=300, method=method).fit(POINTS)
    assert len(model.leaves_.weights) <= 300
    assert adjusted_rand_score(TRUTH, model.labels_) > 0.8


def test_an_estimator_clusters_the_weighted_leaves():
    points, truth = make_moons(5000, noise=0.04, random_state=0)
    model = Birch(max_leaves=500, method=DBSCAN(eps=0.15, min_samples=40)).fit(points)
    assert adjusted_rand_score(truth, model.labels_) > 0.99


def test_without_a_count_each_leaf_is_a_cluster():
    assert Birch(threshold=1, n_clusters=None).fit_predict([[0], [5], [1]]).tolist() == [0, 1, 0]


def test_fitting_in_parts_equals_one_fit():
    model = Birch(n_clusters=3, max_leaves=100)
    for part in np.split(POINTS, [1, 2, 1000]):
        model.partial_fit(part)
    whole = Birch(n_clusters=3, max_leaves=100).fit(POINTS)
    assert_array_equal(model.leaves_.means, whole.leaves_.means)
    assert_array_equal(model.predict(POINTS), whole.labels_)


def test_merged_models_know_both_halves():
    one, other = (Birch(n_clusters=3, max_leaves=100) for _ in range(2))
    one.fit(POINTS[TRUTH == 0]).merge(other.fit(POINTS[TRUTH > 0]))
    assert adjusted_rand_score(TRUTH, one.predict(POINTS)) == 1
    assert_allclose(one.leaves_.square_sums.sum(axis=0), (POINTS**2).sum(axis=0))
    assert other.leaves_.weights.sum() == 2000


def test_models_of_different_widths_do_not_merge():
    with pytest.raises(ValueError, match="cannot merge 1 dimensions into 2"):
        Birch().fit(POINTS[:9]).merge(Birch().fit(POINTS[:9, :1]))


@pytest.mark.parametrize(
    ("name", "value"),
    [("threshold", -1), ("threshold", np.nan), ("max_leaves", 0), ("method", "clarans")],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        Birch(**{name: value}).fit(POINTS)


def test_many_points_get_their_nearest_centre_and_are_neither_changed_nor_kept():
    points = np.random.default_rng(0).random((120_000, 2))
    given = points.copy()
    model = Birch(n_clusters=None, max_leaves=20).fit(given)
    assert_array_equal(given, points)
    given[:] = 0
    assert_array_equal(model.labels_, cdist(points, model.leaves_.means).argmin(axis=1))
    assert_array_equal(model.predict(points), model.labels_)
