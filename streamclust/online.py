"""The incremental methods as river clusterers. `predict_one` gives -1 where there is no cluster.

Samples are gathered and handed to the kernels in small batches. Threads may share a model. Its
lock is taken inline, because a decorator's extra call would cost a good part of a sample's time.
"""

import math
from bisect import bisect
from collections.abc import Callable, Hashable, Mapping
from itertools import repeat
from numbers import Real
from operator import itemgetter
from typing import Any

import numpy as np
from river import base
from scipy.spatial.distance import cdist
from sklearn.cluster import kmeans_plusplus

from streamclust.cluster.cftree import CFTree, Leaves
from streamclust.cluster.graph.jaccard import JaccardGraph
from streamclust.cluster.mixture.stream import MixtureStream, continuing_order
from streamclust.cluster.points import LARGEST, moments
from streamclust.cluster.sets import Sets
from streamclust.columns.arrays import Floats
from streamclust.estimators.locking import Lockable
from streamclust.estimators.transactions import ItemCodes, items_of

__all__ = ["Birch", "InterestMixture", "RoughClustering"]

_BATCH = 2048

Sample = Mapping[Any, Any]


class Birch(Lockable, base.Clusterer):
    """A CF-tree with k-means on its leaves. A feature that a sample lacks counts as 0.

    The centres are updated whenever the number of samples has grown by an eighth, or by 2,048 if
    that is less. They keep their numbers as they move.

    >>> model = Birch(n_clusters=2)
    >>> for x in [1, 2, 11, 12]:
    ...     model.learn_one({"x": x})
    >>> model.predict_one({"x": 10}), model.centers
    (1, {0: {'x': 1.5}, 1: {'x': 11.5}})
    """

    def __init__(
        self, threshold: float = 0.0, n_clusters: int = 5, max_leaves: int = 2500, seed: int = 0
    ) -> None:
        _check_count(n_clusters)
        self.threshold = threshold
        self.n_clusters = n_clusters
        self.max_leaves = max_leaves
        self.seed = seed
        self._random = np.random.RandomState(seed)
        self._tree = CFTree(0, threshold, max_leaves)
        self._names: list[Hashable] = []
        self._values: Callable[[Sample], Any] = self._sparse_values
        self._waiting: list[float] = []  # Rows, one after another.
        self._seen, self._due = 0, 1
        self._centers: dict[int, tuple[float, ...]] = {}
        # A shortcut for `predict_one`: cuts along one feature suggest a centre. The guess is right
        # if the sample is within its reach, which is half the distance to the next centre.
        self._axis, self._cuts = 0, list[float]()
        self._guesses: list[tuple[int, tuple[float, ...], float]] = []
        self._fresh_seen, self._fresh_cost = 0, 0.0  # At the last k-means run from scratch.

    @property
    def centers(self) -> dict[int, dict[Hashable, float]]:
        with self._lock:
            named = (zip(self._names, center, strict=True) for center in self._centers.values())
            return dict(enumerate(map(dict, named)))

    def learn_one(self, x: Sample) -> None:
        with self._lock:
            try:
                row = self._values(x)
                usual = len(x) == len(row) > 1 and math.hypot(*row) <= LARGEST
            except KeyError, TypeError:
                usual = False
            if not usual:
                _check_numbers(x)
                self._add_features(sorted(x.keys() - set(self._names), key=repr))
                row = self._sparse_values(x)
            self._waiting += row
            self._seen += 1
            if self._seen == self._due:
                self._due += min(1 + self._seen // 8, _BATCH)
                self._insert_waiting()
                self._move_centers()

    def predict_one(self, x: Sample) -> int:
        with self._lock:
            try:
                row = self._values(x)
            except KeyError:
                row = self._sparse_values(x)
            nearest, least = -1, math.inf
            try:
                if self._cuts:
                    guess, center, reach = self._guesses[bisect(self._cuts, row[self._axis])]
                    if math.dist(row, center) < reach:
                        return guess
                for number, center in self._centers.items():
                    if (distance := math.dist(row, center)) < least:
                        nearest, least = number, distance
            except TypeError:
                nearest = -1
            if nearest < 0:
                _check_numbers(x)
            return nearest

    def _sparse_values(self, x: Sample) -> tuple[float, ...]:
        return tuple(map(x.get, self._names, repeat(0.0)))

    def _add_features(self, names: list[Hashable]) -> None:
        if not names:
            return
        self._insert_waiting()
        self._names += names
        if len(self._names) > 1:  # With one name it would give no tuple.
            self._values = itemgetter(*self._names)
        self._centers = {number: row + (0.0,) * len(names) for number, row in self._centers.items()}
        self._cuts = []
        weights, *columns = self._tree.leaves
        wider = (np.pad(column, ((0, 0), (0, len(names)))) for column in columns)
        self._tree = CFTree(len(self._names), self._tree.threshold, self.max_leaves)
        self._tree.insert_leaves(Leaves(weights, *wider))

    def _insert_waiting(self) -> None:
        if self._waiting:
            self._tree.insert(np.array(self._waiting, float).reshape(-1, len(self._names)))
            self._waiting = []

    def _move_centers(self) -> None:
        """A step of k-means, or a run from scratch if the data has grown or changed much."""
        if not len(self._tree):
            return
        leaves = self._tree.leaves
        centers = np.array(list(self._centers.values())).reshape(-1, len(self._names))
        if len(self._tree) <= self.n_clusters:
            centers = _in_places_of(centers, leaves.means)
        elif len(centers) < self.n_clusters:
            centers = self._fresh_centers(leaves, centers, math.inf)
        else:
            centers, cost = _kmeans_steps(leaves, centers, steps=1)
            if self._seen >= 2 * self._fresh_seen or cost > 1.1 * self._fresh_cost:
                centers = self._fresh_centers(leaves, centers, cost)
        self._centers = dict(enumerate(map(tuple, centers.tolist())))
        self._plan_guesses(centers)

    def _plan_guesses(self, centers: Floats) -> None:
        if len(centers) > 1:
            gaps = np.diff(np.sort(centers, axis=0), axis=0)
            self._axis = int(np.sqrt(gaps).sum(axis=0).argmax())  # Wide and even gaps are best.
            order = centers[:, self._axis].argsort()
            self._cuts = (centers[order[1:], self._axis] - gaps[:, self._axis] / 2).tolist()
            reach = (0.499 * np.partition(cdist(centers, centers), 1)[:, 1]).tolist()
            self._guesses = [(at, self._centers[at], reach[at]) for at in order.tolist()]

    def _fresh_centers(self, leaves: Leaves, centers: Floats, cost: float) -> Floats:
        seeding = {"sample_weight": leaves.weights, "random_state": self._random}
        starts = (kmeans_plusplus(leaves.means, self.n_clusters, **seeding)[0] for _ in range(2))
        tries = (_kmeans_steps(leaves, start, steps=4) for start in starts)
        fresh, fresh_cost = min(tries, key=itemgetter(1))
        self._fresh_seen, self._fresh_cost = self._seen, min(cost, fresh_cost)
        return _in_places_of(centers, fresh) if fresh_cost < 0.99 * cost else centers


def _kmeans_steps(leaves: Leaves, centers: Floats, steps: int) -> tuple[Floats, float]:
    """The centres after some steps of k-means, and the samples' mean squared distance from them."""
    for _ in range(steps):
        labels = cdist(leaves.means, centers, "sqeuclidean").argmin(axis=1)
        weights, means, variances = moments(leaves.means, leaves.weights, labels, len(centers))
        centers = np.where(weights[:, None] > 0, means, centers)
    cost = ((weights[:, None] * variances).sum() + leaves.deviations.sum()) / weights.sum()
    return centers, float(cost)


def _in_places_of(old: Floats, new: Floats) -> Floats:
    """The `new` centres, ordered so that each has the number of a nearby `old` one."""
    return new[continuing_order(-cdist(old, new, "sqeuclidean"))]


def _check_numbers(x: Sample) -> None:
    for name, value in x.items():
        if not (isinstance(value, Real | np.bool_) and abs(float(value)) <= LARGEST):
            raise ValueError(f"feature {name!r} is {value!r}, which has no usable distance")


def _check_count(n_clusters: Any) -> None:
    if not isinstance(n_clusters, int | np.integer) or n_clusters < 1:
        raise ValueError(f"n_clusters must be at least 1, not {n_clusters!r}")


class _SetClusterer(Lockable, base.Clusterer):
    """A sample's items are its keys whose value is not zero. It may also be a list or a set."""

    def __init__(self) -> None:
        self._codes = ItemCodes()
        self._offsets: list[int] = [0]
        self._waiting: list[int] = []

    def learn_one(self, x: Any) -> None:
        with self._lock:
            self._waiting += self._codes.add_one(items_of(x, "the sample"))
            self._offsets.append(len(self._waiting))
            if len(self._offsets) > _BATCH:
                self._catch_up()

    def _catch_up(self) -> None:
        if len(self._offsets) > 1:
            self._learn(np.array(self._offsets), np.array(self._waiting, np.int32))
            self._offsets, self._waiting = [0], []

    def _query(self, x: Any) -> Sets:
        self._catch_up()
        items = np.array(self._codes.find_one(items_of(x, "the sample")), np.int32)
        return Sets(np.array([0, len(items)]), items, np.ones(1))

    def _learn(self, offsets: Any, items: Any) -> None:
        raise NotImplementedError


class RoughClustering(_SetClusterer):
    """Joins samples whose sets of items are similar, directly or through other samples.

    Two samples are similar if their Jaccard similarity is at least `threshold`. A sample's items
    are its keys whose value is not zero. The model remembers every distinct set of items.

    A cluster's number is that of its first sample, counted from 0, so a merge keeps the lower one.

    >>> model = RoughClustering(threshold=0.5)
    >>> for x in [{"a": 1, "b": 1}, {"c": 1, "d": 1}]:
    ...     model.learn_one(x)
    >>> model.predict_one({"c": 1}), model.predict_one({"z": 1})
    (1, -1)
    """

    def __init__(self, threshold: float = 0.8) -> None:
        super().__init__()
        self.threshold = threshold
        self._graph = JaccardGraph(threshold)
        self._seen = 0

    def predict_one(self, x: Any) -> int:
        with self._lock:
            return int(self._graph.look_up(self._query(x))[0])

    def _learn(self, offsets: Any, items: Any) -> None:
        serials = self._seen + np.arange(len(offsets) - 1)
        self._graph.add(offsets, items, serials)
        self._seen += len(serials)


class InterestMixture(_SetClusterer):
    """A mixture of multinomials, updated by every sample and refitted as the samples grow.

    `n_clusters=None` chooses up to 30 by held-out likelihood.

    >>> model = InterestMixture()
    >>> for x in 50 * [{"tent": 1, "stove": 1}, {"skis": 1, "wax": 1}]:
    ...     model.learn_one(x)
    >>> model.predict_one({"tent": 1}) == model.predict_one({"wax": 1})
    False
    """

    def __init__(self, n_clusters: int | None = None, seed: int = 0) -> None:
        super().__init__()
        if n_clusters is not None:
            _check_count(n_clusters)
        self.n_clusters = n_clusters
        self.seed = seed
        self._stream = MixtureStream(n_clusters, seed)

    def predict_one(self, x: Any) -> int:
        with self._lock:
            offsets, items, _ = self._query(x)
            return int(self._stream.online.assign(offsets, items)[0][0])

    def predict_proba_one(self, x: Any) -> dict[int, float]:
        with self._lock:
            offsets, items, _ = self._query(x)
            return dict(enumerate(self._stream.online.probabilities(offsets, items)[0].tolist()))

    def _learn(self, offsets: Any, items: Any) -> None:
        self._stream.learn(offsets, items)
