import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist

from streamclust.cluster.cftree import CFTree
from streamclust.cluster.nearest import Nearest
from streamclust.state.encoding import pack, unpack

FIVE = np.array([[3, 4], [2, 6], [4, 5], [4, 7], [3, 8]], float)


@st.composite
def clouds(draw):
    """Up to 3,000 points, on a coarse grid that makes many equal or off it."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    points = random.normal(size=(draw(st.integers(1, 3000)), draw(st.integers(1, 5)))) * 3
    return points.round() if draw(st.booleans()) else points


def tree_of(points, weights=None, **settings):
    tree = CFTree(points.shape[1], **settings)
    tree.insert(points, weights)
    return tree


def assert_same_leaves(one, other):
    assert one.threshold == other.threshold
    for ours, theirs in zip(one.leaves, other.leaves, strict=True):
        assert_array_equal(ours, theirs)


def test_the_clustering_feature_of_five_points():
    leaves = tree_of(FIVE, threshold=5).leaves
    assert leaves.weights.tolist() == [5]
    assert_allclose(leaves.linear_sums, [[16, 30]])
    assert_allclose(leaves.square_sums, [[54, 190]])
    assert_allclose(leaves.radii**2, ((FIVE - FIVE.mean(axis=0)) ** 2).sum(axis=1).mean())
    assert_allclose(leaves.diameters**2, pdist(FIVE, "sqeuclidean").mean())


def test_merging_two_features_adds_them():
    tree = tree_of(FIVE[:2], threshold=5)
    tree.merge(tree_of(FIVE[2:], threshold=5))
    assert tree.leaves.weights.tolist() == [5]
    assert_allclose(tree.leaves.linear_sums, [[16, 30]])
    assert_allclose(tree.leaves.square_sums, [[54, 190]])


@given(clouds(), st.integers(1, 1500), st.sampled_from([0, 0.5, 4]))
def test_the_leaves_sum_up_all_points_within_cap_and_threshold(points, cap, threshold):
    weights = np.arange(len(points)) % 3 + 0.5
    half = len(points) // 2
    tree = tree_of(points[:half], weights[:half], threshold=threshold, max_leaves=cap)
    tree.merge(tree_of(points[half:], weights[half:], max_leaves=cap))
    leaves = tree.leaves
    assert len(tree) == len(leaves.weights) <= cap
    assert_allclose(leaves.weights.sum(), weights.sum())
    assert_allclose(leaves.linear_sums.sum(axis=0), weights @ points, atol=1e-6)
    assert_allclose(leaves.square_sums.sum(axis=0), weights @ points**2, atol=1e-6)
    assert leaves.radii.max() <= tree.threshold * (1 + 1e-9)


@given(clouds())
def test_each_entry_sums_up_its_node_and_all_leaves_are_equally_deep(points):
    tree = tree_of(points)
    means, weights, children, sizes, _, (root, height, *_) = tree.to_state()["arrays"]
    level = [root]
    for _ in range(height - 1):
        for node in level:
            for entry, child in enumerate(children[node, : sizes[node]]):
                parts = weights[child, : sizes[child]]
                assert weights[node, entry] == parts.sum() > 0
                mean = means[child, :, : sizes[child]] @ parts / parts.sum()
                assert np.abs(means[node, :, entry] - mean).max() < 1e-9
        level = [child for node in level for child in children[node, : sizes[node]]]
    leaves = [leaf for node in level for leaf in children[node, : sizes[node]]]
    assert sorted(leaves) == list(range(len(tree)))


@given(clouds(), st.integers(1, 300), st.lists(st.integers(0, 3000), max_size=4))
def test_batches_and_saving_change_nothing(points, cap, cuts):
    tree = CFTree(points.shape[1], max_leaves=cap)
    for batch in np.split(points, sorted(cuts)):
        tree.insert(batch)
        tree = CFTree.from_state(unpack(pack(tree.to_state())))
    assert_same_leaves(tree, tree_of(points, max_leaves=cap))


def test_a_copy_is_independent():
    tree = tree_of(FIVE)
    copy = CFTree.from_state(tree.to_state())
    tree.insert(FIVE + 0.5)
    assert_same_leaves(copy, tree_of(FIVE))


def test_a_large_tree_saved_loaded_and_extended_is_as_never_saved():
    points = np.random.default_rng(0).random((101_000, 2)) * 1e6
    saved = pack(tree_of(points[:100_000], max_leaves=200_000).to_state())
    tree = CFTree.from_state(unpack(saved))
    tree.insert(points[100_000:])
    assert len(tree) == len(points)
    assert_same_leaves(tree, tree_of(points, max_leaves=200_000))


def test_equal_points_at_threshold_zero_are_one_leaf():
    leaves = tree_of(np.full((1000, 3), 0.1)).leaves
    assert leaves.weights.tolist() == [1000]
    assert leaves.radii.tolist() == leaves.diameters.tolist() == [0]


def test_full_nodes_whose_entries_coincide_split_without_loss():
    wide = tree_of(np.array([[-1.0], [1.0]]), threshold=2).leaves
    tree = CFTree(1, threshold=0.5)
    for _ in range(1000):
        tree.insert_leaves(wide)  # Too wide for this tree to merge.
    assert tree.leaves.weights.tolist() == [2] * 1000
    _, _, _, sizes, _, (_, _, nodes, _) = tree.to_state()["arrays"]
    assert sizes[:nodes].min() > 0


def test_the_spread_survives_far_from_the_origin():
    assert_allclose(tree_of(FIVE + 1e12, threshold=5).leaves.deviations, [[2.8, 10]], rtol=1e-3)


def test_a_point_without_weight_is_skipped():
    assert_array_equal(tree_of(FIVE, np.array([0, 1, 0, 0, 2])).leaves.means, FIVE[[1, 4]])


@pytest.mark.parametrize("dimensions", [1, 3, 8])
def test_a_full_tree_stays_near_its_cap(dimensions):
    points = np.random.default_rng(0).normal(size=(100_000, dimensions))
    assert 0.7 * 2500 < len(tree_of(points)) <= 2500


def test_points_of_another_width_are_refused():
    with pytest.raises(ValueError, match="rows of 3 numbers"):
        CFTree(3).insert(FIVE)


@given(clouds(), st.integers(1, 2500))
def test_the_nearest_centre_is_exact(points, count):
    centres, queries = points[:count], points[-50:] * 1.5
    distances = cdist(queries, centres)
    found = Nearest(centres).find(queries)
    assert_allclose(distances[np.arange(len(queries)), found], distances.min(axis=1))


def test_no_centre_is_nearest_of_none():
    assert Nearest(np.empty((0, 2))).find(FIVE).tolist() == [-1] * 5


@pytest.mark.parametrize("dimensions", [1, 3, 50])
def test_the_first_of_equally_near_centres_wins_however_many_lanes_they_fill(dimensions):
    random = np.random.default_rng(0)
    points = random.integers(4, size=(300, dimensions)).astype(float)
    for count in range(1, 33):
        centres = random.integers(4, size=(count, dimensions)).astype(float)
        expected = cdist(points, centres, "sqeuclidean").argmin(axis=1)
        assert_array_equal(Nearest(centres).find(points), expected)
