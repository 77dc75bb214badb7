"""The numeric methods by name, for a reconcile, the estimators and the `cluster` command.

SciPy and scikit-learn are slow to import, so they are imported only by the methods that use them.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from streamclust.cluster.cftree import CFTree
from streamclust.cluster.density.dbscan import (
    DbscanFit,
    fit_dbscan,
    suggest_eps,
    suggest_min_samples,
)
from streamclust.cluster.density.optics import Ordering, order_points
from streamclust.cluster.nearest import Nearest
from streamclust.cluster.points import in_fixed_order, number_by_size, silhouette, weighted_sample
from streamclust.cluster.projected import ProjectedFit, ProjectedRules, fit_projected
from streamclust.columns.arrays import Bools, Floats, Ints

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
_COUNTING_SAMPLE = 20_000  # The most points on which k-means tries every count.


class Options(NamedTuple):
    """The parameters of all the methods. `None` leaves the choice to the method."""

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
    quadratic: bool = False  # If so, give it a few thousand points at most: see `on_leaves`.
    by_density: bool = False  # If so, it reads `eps` and `min_samples`, not `n_clusters`.


def on_leaves(method: Method, points: Floats, weights: Floats, options: Options) -> Clustering:
    """BIRCH: `method` clusters the leaves of a CF-tree, and the points follow.

    A point takes its nearest centre if the method has centres, and else its nearest leaf's label.
    """
    tree = CFTree(points.shape[1], options.threshold, options.max_leaves)
    tree.insert(points, weights)
    leaf_weights, means, _ = tree.leaves
    labels, detail, _ = method.run(means, leaf_weights, options)
    spots, spot_labels = landmarks(means, labels, detail)
    leaves = LabelledLeaves(means, leaf_weights, labels)
    return Clustering(spot_labels[Nearest(spots).find(points)], detail, leaves)


def landmarks(leaves: Floats, labels: Ints, detail: object) -> tuple[Floats, Ints]:
    """The reference points and their labels, such that a point takes the nearest one's label.

    They are the centres if the method has any, since leaves would blur the borders between those.
    Otherwise they are the leaves.
    """
    if isinstance(detail, Centers):
        return detail.centers, np.arange(len(detail.centers))
    return leaves, labels


def _by_count(
    cluster: Callable[[int], Clustering], points: Floats, weights: Floats, options: Options
) -> Clustering:
    """As many clusters as were asked for, or else the count with the best silhouette."""
    if options.n_clusters is not None:
        return cluster(options.n_clusters)
    tries = map(cluster, AUTO_COUNTS)
    return max(tries, key=lambda found: silhouette(points, weights, found.labels, options.seed))


def _projected(points: Floats, weights: Floats, options: Options) -> Clustering:
    counts = AUTO_COUNTS if options.n_clusters is None else [options.n_clusters]
    tries = [fit_projected(points, weights, count, options.rules, options.seed) for count in counts]
    best = 0
    if len(tries) > 1:
        # Both silhouettes tend to find too few clusters, so the higher count wins. In the whole
        # space irrelevant features hide clusters, and in their own subspaces two may look like one.
        width = partial(silhouette, points, weights, seed=options.seed)
        in_whole = [width(labels, stretch=1 / fit.scale) for fit, labels in tries]
        in_own = [width(labels, stretch=fit.subspaces / fit.scale) for fit, labels in tries]
        best = int(max(np.argmax(in_whole), np.argmax(in_own)))
    fit, labels = tries[best]
    return Clustering(labels, fit)


def _dbscan(points: Floats, weights: Floats, options: Options) -> Clustering:
    fit, labels, core = fit_dbscan(points, weights, options.eps, options.min_samples)
    return Clustering(labels, Density(fit, core))


def _optics(points: Floats, weights: Floats, options: Options) -> Clustering:
    min_samples = options.min_samples or suggest_min_samples(weights)
    eps = options.eps or suggest_eps(points, weights, min_samples)
    ordering = order_points(points, weights, min_samples)
    return Clustering(ordering.cut_at(eps), Reachability(ordering, eps, min_samples))


def _partition(name: str, points: Floats, weights: Floats, options: Options) -> Clustering:
    from streamclust.cluster.partition import kmeans, kmedoids

    points, weights, rows = in_fixed_order(points, weights)
    if options.n_clusters is None and len(points) > _COUNTING_SAMPLE:
        sample = points[weighted_sample(weights, _COUNTING_SAMPLE, options.seed)]
        labels = _partition(name, sample, np.ones(len(sample)), options).labels
        options = options._replace(n_clusters=int(labels.max()) + 1)
    partition = (
        kmeans(points, weights, options.seed) if name == "kmeans" else kmedoids(points, weights)
    )

    def cluster(count: int) -> Clustering:
        centers, labels = partition(min(count, len(points)))
        labels, order = number_by_size(points, weights, labels)
        return Clustering(labels, Centers(centers[order]))

    found = _by_count(cluster, points, weights, options)
    return found._replace(labels=found.labels[rows])


def _hierarchy(
    rule: Linkage | None, points: Floats, weights: Floats, options: Options
) -> Clustering:
    from streamclust.cluster.hierarchy import agglomerate, divide

    tree = agglomerate(points, weights, rule) if rule else divide(points, weights)
    if options.height is None:
        found = _by_count(lambda count: Clustering(tree.cut(count), tree), points, weights, options)
        cut = found.labels
    else:
        cut = tree.cut_at(options.height)
    return Clustering(number_by_size(points, weights, cut)[0], tree)


_KMEANS = Method(partial(_partition, "kmeans"))

METHODS: dict[str, Method] = {
    "projected": Method(_projected),
    "dbscan": Method(_dbscan, by_density=True),
    "birch": Method(partial(on_leaves, _KMEANS)),
    "optics": Method(_optics, quadratic=True, by_density=True),
    "kmeans": _KMEANS,
    "kmedoids": Method(partial(_partition, "kmedoids"), quadratic=True),
    "single": Method(partial(_hierarchy, "single"), quadratic=True),
    "complete": Method(partial(_hierarchy, "complete"), quadratic=True),
    "average": Method(partial(_hierarchy, "average"), quadratic=True),
    "diana": Method(partial(_hierarchy, None), quadratic=True),
}
