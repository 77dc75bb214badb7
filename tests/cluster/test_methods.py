import subprocess
import sys
from itertools import product
from typing import get_args

import numpy as np
import pytest
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import cophenet, is_valid_linkage, linkage
from scipy.spatial.distance import cdist, squareform
from sklearn.metrics import adjusted_rand_score, silhouette_score

from streamclust import DBSCAN, OPTICS, Agglomerative, Birch, Diana, KMeans, KMedoids
from streamclust.cluster.methods import METHODS, MethodName, Options, on_leaves
from streamclust.cluster.points import merge_equal, moments, silhouette, weighted_sample

SLIDE_40 = [[2, 2], [3, 2], [1, 1], [3, 1], [1.5, 0.5]]
SLIDE_48 = [[0.4, 0.53], [0.22, 0.38], [0.35, 0.32], [0.26, 0.19], [0.08, 0.41], [0.45, 0.3]]
SLIDE_55 = [[1, 1], [1.5, 1.5], [5, 5], [3, 4], [4, 4], [3, 3.5]]


@st.composite
def counted_points(draw):
    """Points without tied distances, and how many times each occurs."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    count = draw(st.integers(4, 25))
    return random.normal(size=(count, 2)), random.integers(1, 5, count)


def groups(values, labels):
    return sorted(sorted(np.array(values)[labels == label].tolist()) for label in set(labels))


def test_kmeans_splits_the_nine_numbers():
    numbers = [2, 4, 10, 12, 3, 20, 30, 11, 25]
    labels = KMeans(2).fit_predict(np.array(numbers)[:, None])
    assert groups(numbers, labels) == [[2, 3, 4, 10, 11, 12], [20, 25, 30]]


def test_kmeans_groups_the_four_medicines():
    model = KMeans(2).fit([[1, 1], [2, 1], [4, 3], [5, 4]])
    assert model.labels_.tolist() == [0, 0, 1, 1]
    assert model.cluster_centers_.tolist() == [[1.5, 1], [4.5, 3.5]]


def test_kmeans_has_no_empty_cluster_at_zero():
    numbers = np.array([2, 3, 6, 8, 9, 12, 15, 18, 22])
    model = KMeans(3).fit(numbers[:, None])
    means = [numbers[model.labels_ == cluster].mean() for cluster in range(3)]
    assert model.cluster_centers_[:, 0] == pytest.approx(means)


@pytest.mark.parametrize(
    ("points", "rule", "heights"),
    [
        (SLIDE_40, "single", [0.707, 1, 1, 1.414]),
        (SLIDE_40, "complete", [0.707, 1, 1.414, 2.236]),
        (SLIDE_40, "average", [0.707, 1, 1.207, 1.822]),
        (SLIDE_48, "single", [0.102, 0.143, 0.143, 0.158, 0.216]),
        (SLIDE_55, "single", [0.5, 0.707, 1, 1.414, 2.5]),
    ],
)
def test_merge_heights_of_the_worked_examples(points, rule, heights):
    assert Agglomerative(linkage=rule).fit(points).dendrogram_.heights.round(3).tolist() == heights


def test_a_cut_by_count_is_exact_among_tied_heights_and_a_cut_by_height_includes_them():
    tree = Agglomerative(linkage="single").fit(SLIDE_40).dendrogram_
    assert [tree.cut(count).max() + 1 for count in range(1, 6)] == [1, 2, 3, 4, 5]
    assert tree.cut_at(1).tolist() == [0, 0, 1, 0, 1]


@given(counted_points(), st.sampled_from(["single", "complete", "average"]))
def test_weighted_linkage_is_scipys_on_repeated_points(data, rule):
    points, counts = data
    merges = Agglomerative(1, linkage=rule).fit(points, sample_weight=counts).dendrogram_.merges
    firsts = np.cumsum(counts) - counts
    expected = squareform(cophenet(linkage(points.repeat(counts, axis=0), rule)))
    assert is_valid_linkage(merges)
    assert squareform(cophenet(merges)) == pytest.approx(expected[np.ix_(firsts, firsts)])


def slow_diana(distances, rows, heights):
    """Fill `heights` with the diameter of the cluster in which each pair was parted."""
    if len(rows) < 2:
        return

    def mean_to(row, group):
        others = [other for other in group if other != row]
        return distances[row, others].mean() if others else 0

    splinter, rest = [], list(rows)
    while len(rest) > 1:
        mover = max(rest, key=lambda row: mean_to(row, rest) - mean_to(row, splinter))
        if mean_to(mover, rest) <= mean_to(mover, splinter):
            break
        rest.remove(mover)
        splinter.append(mover)
    for left, right in product(splinter, rest):
        heights[left, right] = heights[right, left] = distances[np.ix_(rows, rows)].max()
    slow_diana(distances, splinter, heights)
    slow_diana(distances, rest, heights)


@given(counted_points())
def test_diana_splits_as_the_textbook_does(data):
    points, _ = data
    expected = np.zeros((len(points), len(points)))
    slow_diana(cdist(points, points), list(range(len(points))), expected)
    merges = Diana(1).fit(points).dendrogram_.merges
    assert is_valid_linkage(merges)
    assert squareform(cophenet(merges)) == pytest.approx(expected)


@given(counted_points(), st.integers(1, 4))
def test_no_swap_improves_the_weighted_medoids(data, count):
    points, counts = data
    model = KMedoids(count).fit(points, sample_weight=counts)
    medoids = model.cluster_centers_

    def cost(centers):
        return counts @ cdist(points, centers).min(axis=1)

    assert model.labels_.tolist() == cdist(points, medoids).argmin(axis=1).tolist()
    for leaving, entering in product(range(count), points):
        assert cost([*np.delete(medoids, leaving, 0), entering]) >= cost(medoids) - 1e-9


@pytest.mark.parametrize("min_samples", [2, 5, 20])
def test_optics_orders_as_scikit_learn_does(min_samples):
    points = np.random.default_rng(min_samples).normal(size=(120, 2))
    expected = sklearn.cluster.OPTICS(min_samples=min_samples).fit(points)
    ordering = OPTICS(1, min_samples).fit(points).ordering_
    assert ordering.order.tolist() == expected.ordering_.tolist()
    assert ordering.reachability == pytest.approx(expected.reachability_)
    assert ordering.core_distances == pytest.approx(expected.core_distances_)


@given(counted_points(), st.floats(0.1, 2), st.integers(1, 12))
def test_one_weighted_ordering_holds_dbscans_clusters_at_any_eps(data, eps, min_samples):
    points, counts = data
    ordering = OPTICS(5, min_samples).fit(points, sample_weight=counts).ordering_
    expected = DBSCAN(eps, min_samples).fit(points, sample_weight=counts)
    core, labels = expected.core_sample_indices_, ordering.cut_at(eps)
    assert np.flatnonzero(ordering.core_distances <= eps).tolist() == core.tolist()
    assert groups(core, labels[core]) == groups(core, expected.labels_[core])
    assert (labels[expected.labels_ == -1] == -1).all()


@given(counted_points())
def test_weighted_silhouette_and_moments_are_those_of_repeated_points(data):
    points, counts = data
    labels = np.arange(len(points)) % 3
    repeated, repeated_labels = points.repeat(counts, axis=0), labels.repeat(counts)
    expected = silhouette_score(repeated, repeated_labels)
    assert silhouette(points, counts, labels) == pytest.approx(expected, abs=1e-6)
    _, means, variances = moments(points + 1e6, counts, labels, 3)
    assert means[2] - 1e6 == pytest.approx(repeated[repeated_labels == 2].mean(axis=0), abs=1e-6)
    assert variances[2] == pytest.approx(repeated[repeated_labels == 2].var(axis=0), abs=1e-6)


@given(st.lists(st.tuples(*2 * [st.sampled_from([0.0, -0.0, 1.0, 1e-300])]), min_size=1))
def test_merging_keeps_each_distinct_point_once_with_its_weight(rows):
    points, weights, places = merge_equal(np.array(rows), np.ones(len(rows)))
    assert list(map(tuple, points)) == list(dict.fromkeys(rows))
    assert weights.tolist() == [rows.count(row) for row in dict.fromkeys(rows)]
    assert list(map(tuple, points[places])) == rows


def test_a_sample_follows_the_weights():
    rows = weighted_sample(np.array([0.0, 3.0, 0.0, 1.0, 0.0]), 100, seed=0)
    assert np.bincount(rows, minlength=5).tolist() == [0, 75, 0, 25, 0]


@pytest.mark.parametrize("name", METHODS)
def test_every_method_finds_plain_clumps_on_leaves_with_no_settings(name):
    random = np.random.default_rng(0)
    truth = random.integers(3, size=1500)
    points = random.normal(20 * np.eye(3)[truth])
    found = on_leaves(METHODS[name], points, np.ones(1500), Options(max_leaves=200))
    clustered = found.labels >= 0
    assert len(found.leaves.labels) <= 200
    assert clustered.mean() > 0.8
    assert adjusted_rand_score(truth[clustered], found.labels[clustered]) > 0.95


def test_kmeans_chooses_the_count_for_many_points_from_a_sample():
    truth = np.arange(21_000) % 3
    labels = KMeans().fit_predict(np.random.default_rng(0).normal(20.0 * truth[:, None]))
    assert adjusted_rand_score(truth, labels) == 1


def test_the_names_that_settings_accept_are_the_methods():
    assert get_args(MethodName) == tuple(METHODS)


@pytest.mark.parametrize(("name", "count"), [("s1", 15), ("birch1", 100)])
def test_birch_is_about_as_good_as_kmeans_on_every_point(public_data, name, count):
    points, truth = (
        np.loadtxt(public_data / f"tables/{name}.{end}.gz") for end in ("data", "labels0")
    )
    full = sklearn.cluster.KMeans(count, n_init=10, random_state=0).fit_predict(points)
    summed_up = Birch(n_clusters=count).fit_predict(points)
    assert adjusted_rand_score(truth, summed_up) >= adjusted_rand_score(truth, full) - 0.02


def test_neither_the_package_nor_the_table_of_methods_imports_a_slow_library():
    script = (
        "import sys, streamclust; assert 'numpy' not in sys.modules;"
        "import streamclust.cluster.methods;"
        "assert not {'sklearn', 'scipy.spatial', 'scipy.cluster'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
