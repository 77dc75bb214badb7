"""BIRCH (Zhang, Ramakrishnan and Livny, 1996) as a scikit-learn estimator."""

from copy import deepcopy
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from streamclust.cluster.cftree import CFTree
from streamclust.cluster.methods import METHODS, Options, landmarks
from streamclust.cluster.nearest import Nearest
from streamclust.columns.arrays import Floats, Ints
from streamclust.columns.threads import on_every_core
from streamclust.estimators.locking import locked
from streamclust.estimators.numeric import Clusterer, Count, check_quadratic
from streamclust.estimators.validation import (
    check_choice,
    check_count,
    check_points,
    check_range,
    check_seed,
    check_weights,
)

_PART = 50_000  # The most points that a thread labels at a time.


class Birch(Clusterer):
    """Sums the points up in the leaves of a CF-tree, then clusters the weighted leaves.

    A point takes the cluster of its nearest leaf, or of its nearest centre if `method` has centres.

    Parameters
    ----------
    threshold : How far from a leaf's mean a point may join it. It also bounds a leaf's radius,
        and grows as needed to stay within `max_leaves`.
    n_clusters : "auto" picks by silhouette, and `None` makes each leaf a cluster.
    max_leaves : The most leaves that the tree may have.
    method : How to cluster the leaves: the name of a method, or an estimator whose `fit` takes
        `sample_weight`. An estimator has its own settings, so `n_clusters` is then unused.

    Attributes
    ----------
    labels_ : The labels of the points in the last call of `fit` or `partial_fit`.
    leaves_ : The tree's leaves, with their `weights` (N), `linear_sums` (LS), `square_sums` (SS),
        `means`, `radii` and `diameters`.
    leaf_labels_ : The cluster of each leaf.
    threshold_ : The threshold that the tree has reached.

    >>> leaves = Birch(threshold=5).fit([[3, 4], [2, 6], [4, 5], [4, 7], [3, 8]]).leaves_
    >>> leaves.weights, leaves.linear_sums, leaves.square_sums
    (array([5.]), array([[16., 30.]]), array([[ 54., 190.]]))
    """

    _only_reads_points = True

    def __init__(
        self,
        threshold: float = 0.0,
        n_clusters: Count = "auto",
        max_leaves: int = 2500,
        *,
        method: Any = "kmeans",
        random_state: Any = 0,
    ) -> None:
        self.threshold = threshold
        self.n_clusters = n_clusters
        self.max_leaves = max_leaves
        self.method = method
        self.random_state = random_state

    @locked
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add points to the tree, and cluster its leaves again."""
        first = not hasattr(self, "leaves_")
        points = check_points(self, X, reset=first)
        weights = check_weights(sample_weight, len(points))
        if first:
            self._tree = self._new_tree(points.shape[1])
        self.labels_ = self._learn(points, weights)
        return self

    def merge(self, other: Self) -> Self:
        """Add the leaves of another fitted model, and cluster again. This removes `labels_`."""
        # Holding both locks at once would deadlock two models that merge each other.
        with other._lock:
            check_is_fitted(other)
            tree, columns = deepcopy(other._tree), list(getattr(other, "feature_names_in_", []))
        with self._lock:
            check_is_fitted(self)
            if list(getattr(self, "feature_names_in_", [])) != columns:
                raise ValueError("the two models were fitted on different columns")
            self._tree.merge(tree)
            self._cluster_leaves()
            self.__dict__.pop("labels_", None)
        return self

    @locked
    def predict(self, X: Any) -> Ints:
        return super().predict(X)

    def _fit(self, points: Floats, weights: Floats) -> Ints:
        check_count(self.n_clusters, len(points))
        self._tree = self._new_tree(points.shape[1])
        return self._learn(points, weights)

    def _learn(self, points: Floats, weights: Floats) -> Ints:
        self._tree.insert(points, weights)
        self._cluster_leaves()
        return self._label(points)

    def _label(self, points: Floats) -> Ints:
        def label(part: Floats) -> Ints:
            return self._spot_labels.take(self._nearest.find(part))

        parts = np.array_split(points, 1 + len(points) // _PART)
        return np.concatenate(on_every_core(label, parts))

    def _new_tree(self, dimensions: int) -> CFTree:
        check_range(self.threshold, "threshold", 0)
        check_scalar(self.max_leaves, "max_leaves", Integral, min_val=1)
        if isinstance(self.method, str):
            check_choice(self.method, "method", tuple(METHODS))
        elif not has_fit_parameter(self.method, "sample_weight"):
            raise ValueError("method must be a name, or an estimator that takes sample_weight")
        return CFTree(dimensions, self.threshold, self.max_leaves)

    def _cluster_leaves(self) -> None:
        leaves, detail = self._tree.leaves, None
        if not isinstance(self.method, str):
            labels = clone(self.method).fit(leaves.means, sample_weight=leaves.weights).labels_
        elif self.n_clusters is None and not METHODS[self.method].by_density:
            labels = np.arange(len(leaves.weights))
        else:
            check_quadratic(len(leaves.weights), self.method)
            count = check_count(self.n_clusters, rows=np.iinfo(np.int64).max)
            options = Options(count, seed=check_seed(self.random_state))
            labels, detail, _ = METHODS[self.method].run(leaves.means, leaves.weights, options)
        self.leaves_, self.threshold_ = leaves, self._tree.threshold
        self.leaf_labels_: Ints = np.asarray(labels, np.int64)
        self.n_clusters_ = int(self.leaf_labels_.max()) + 1
        spots, self._spot_labels = landmarks(leaves.means, self.leaf_labels_, detail)
        self._nearest = Nearest(spots)
