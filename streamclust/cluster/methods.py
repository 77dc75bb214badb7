"""The numeric methods by name, for the reconciler, BIRCH's second phase and the command.

SciPy and scikit-learn are slow to import, so only a method that runs on them does so.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from consumers.arrays import Bools, Floats, Ints
from streamclust.cluster.cftree import CFTree
from streamclust.cluster.dbscan import DbscanFit, fit_dbscan, suggest_eps, suggest_min_samples
from streamclust.cluster.nearest import Nearest
from streamclust.cluster.optics import Ordering, order_points
from streamclust.cluster.points import merge_equal, renumber, silhouette
from streamclust.cluster.projected import ProjectedFit, ProjectedRules, fit_projected

if TYPE_CHECKING:
    from streamclust.cluster.hierarchy import Dendrogram, Linkage

MethodName = Literal[
    "projected",
    "dbscan",
    "birch",
    "optics",
    "kmeans",
    "kmedoids",
    "single",
    "complete",
    "average",
    "diana",
]

AUTO_COUNTS = range(2, 11)


class Options(NamedTuple):
    """`None` leaves the choice to the method."""

    n_clusters: int | None = None  # Fewer are found if there are fewer distinct points.
    height: float | None = None  # Where to cut a hierarchy, instead of by count.
    eps: float | None = None
    min_samples: float | None = None
    threshold: float = 0.0  # The CF-tree's.
    max_leaves: int = 2500
    rules: ProjectedRules = ProjectedRules()
    seed: int = 0


class Density(NamedTuple):
    fit: DbscanFit
    core: Bools


class Reachability(NamedTuple):
    ordering: Ordering
    eps: float
    min_samples: float


class Centers(NamedTuple):
    centers: Floats  # A row for each cluster.


class LabelledLeaves(NamedTuple):
    means: Floats
    weights: Floats
    labels: Ints


class Clustering(NamedTuple):
    labels: Ints
    detail: ProjectedFit | Density | Reachability | Centers | Dendrogram
    leaves: LabelledLeaves | None = None  # If given, `detail` is about these, not the points.


class Method(NamedTuple):
    run: Callable[[Floats, Floats, Options], Clustering]  # Of points with positive weights.
    quadratic: bool  # If so, give it a few thousand points at most: see `on_leaves`.
    options: tuple[str, ...]  # The fields of `Options` that it reads.


def on_leaves(method: Method, points: Floats, weights: Floats, options: Options) -> Clustering:
    """BIRCH: `method` clusters the leaves of a CF-tree, and a point takes its nearest leaf's."""
    tree = CFTree(points.shape[1], options.threshold, options.max_leaves)
    tree.insert(points, weights)
    leaf_weights, means, _ = tree.leaves
    labels, detail, _ = method.run(means, leaf_weights, options)
    leaves = LabelledLeaves(means, leaf_weights, labels)
    return Clustering(labels[Nearest(means).find(points)], detail, leaves)


def _by_count(
    cluster: Callable[[int], Clustering], points: Floats, weights: Floats, options: Options
) -> Clustering:
    """As many clusters as were asked for, or else the count with the best silhouette."""
    if options.n_clusters is not None:
        return cluster(options.n_clusters)

    def width(found: Clustering) -> float:
        fit = found.detail  # A projected cluster is judged in its own subspace.
        stretch = fit.subspaces / fit.scale if isinstance(fit, ProjectedFit) else None
        return silhouette(points, weights, found.labels, options.seed, stretch)

    return max(map(cluster, AUTO_COUNTS), key=width)


def _projected(points: Floats, weights: Floats, options: Options) -> Clustering:
    def cluster(count: int) -> Clustering:
        fit, labels = fit_projected(points, weights, count, options.rules, options.seed)
        return Clustering(labels, fit)

    return _by_count(cluster, points, weights, options)


def _dbscan(points: Floats, weights: Floats, options: Options) -> Clustering:
    fit, labels, core = fit_dbscan(points, weights, options.eps, options.min_samples)
    return Clustering(labels, Density(fit, core))


def _optics(points: Floats, weights: Floats, options: Options) -> Clustering:
    min_samples = options.min_samples or suggest_min_samples(weights)
    eps = options.eps or suggest_eps(points, weights, min_samples)
    ordering = order_points(points, weights, min_samples)
    return Clustering(ordering.cut_at(eps), Reachability(ordering, eps, min_samples))


def _kmeans(points: Floats, weights: Floats, options: Options) -> Clustering:
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    points, weights, rows = merge_equal(points, weights)

    def cluster(count: int) -> Clustering:
        model = KMeans(min(count, len(points)), n_init=10, random_state=options.seed)
        labels = model.fit_predict(points, sample_weight=weights)
        return _around(model.cluster_centers_, labels)

    with threadpool_limits(1):  # Its sums would depend on the number of threads.
        found = _by_count(cluster, points, weights, options)
    return found._replace(labels=found.labels[rows])


def _kmedoids(points: Floats, weights: Floats, options: Options) -> Clustering:
    from kmedoids import fastpam1
    from scipy.spatial.distance import cdist

    points, weights, rows = merge_equal(points, weights)
    costs = cdist(points, points)
    costs *= weights[:, None]

    def cluster(count: int) -> Clustering:
        found = fastpam1(costs, min(count, len(points)), max_iter=1000, init="build")
        return _around(points[found.medoids], found.labels.astype(np.int64))

    found = _by_count(cluster, points, weights, options)
    return found._replace(labels=found.labels[rows])


def _around(centers: Floats, labels: Ints) -> Clustering:
    """Clusters numbered by first appearance. A centre without points is dropped."""
    _, first = np.unique(labels, return_index=True)
    return Clustering(renumber(labels), Centers(centers[labels[np.sort(first)]]))


def _hierarchy(
    rule: Linkage | None, points: Floats, weights: Floats, options: Options
) -> Clustering:
    from streamclust.cluster.hierarchy import agglomerate, divide

    tree = agglomerate(points, weights, rule) if rule else divide(points, weights)
    if options.height is not None:
        return Clustering(tree.cut_at(options.height), tree)
    return _by_count(lambda count: Clustering(tree.cut(count), tree), points, weights, options)


_KMEANS = Method(_kmeans, False, ("n_clusters", "seed"))
_CUTS = ("n_clusters", "height", "seed")

METHODS: dict[str, Method] = {
    "projected": Method(_projected, False, ("n_clusters", "rules", "seed")),
    "dbscan": Method(_dbscan, False, ("eps", "min_samples")),
    "birch": Method(
        partial(on_leaves, _KMEANS), False, (*_KMEANS.options, "threshold", "max_leaves")
    ),
    "optics": Method(_optics, True, ("eps", "min_samples")),
    "kmeans": _KMEANS,
    "kmedoids": Method(_kmedoids, True, ("n_clusters", "seed")),
    "single": Method(partial(_hierarchy, "single"), True, _CUTS),
    "complete": Method(partial(_hierarchy, "complete"), True, _CUTS),
    "average": Method(partial(_hierarchy, "average"), True, _CUTS),
    "diana": Method(partial(_hierarchy, None), True, _CUTS),
}
