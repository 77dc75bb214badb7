"""k-means and k-medoids on weighted, distinct points, by scikit-learn and `kmedoids`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from streamclust.cluster.points import Moments, moments
from streamclust.columns.arrays import Floats, Ints

# From a number of clusters to the centres and each point's label.
Partitioner = Callable[[int], tuple[Floats, Ints]]

_KMEANS_TRIES = 10
_FAILED_MOVES = 5


def kmeans(points: Floats, weights: Floats, seed: int) -> Partitioner:
    """The best of several runs, improved by moving centres to where they are needed more.

    With many clusters, every run ends with two centres in some cluster and none in another.
    """
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    def run(count: int, **start: Any) -> Any:
        return KMeans(count, random_state=seed, **start).fit(points, sample_weight=weights)

    def partition(count: int) -> tuple[Floats, Ints]:
        with threadpool_limits(1):  # Its sums would depend on the number of threads.
            best, failures = run(count, n_init=_KMEANS_TRIES), 0
            while failures < min(_FAILED_MOVES, count - 2):
                clusters = moments(points, weights, best.labels_, count)
                trial = run(count, init=_with_one_moved(clusters, failures))
                improved = trial.inertia_ < 0.9999 * best.inertia_
                best, failures = (trial, 0) if improved else (best, failures + 1)
        return best.cluster_centers_, best.labels_.astype(np.int64)

    return partition


def _with_one_moved(clusters: Moments, rank: int) -> Floats:
    """The centres, with the pair that is cheapest to merge merged and a wide cluster split."""
    weights, means, variances = clusters
    costs = cdist(means, means, "sqeuclidean") * np.outer(weights, weights)
    costs /= np.add.outer(weights, weights).clip(min=np.finfo(float).tiny)
    np.fill_diagonal(costs, np.inf)
    kept, freed = np.unravel_index(costs.argmin(), costs.shape)
    errors = weights * variances.max(axis=1)
    errors[[kept, freed]] = -1
    wide = np.argsort(-errors, kind="stable")[rank]
    step = np.sqrt(variances[wide]) * (variances[wide] == variances[wide].max())
    centers = means.copy()
    centers[kept] = (means[kept] + means[freed]) / 2
    centers[wide], centers[freed] = means[wide] - step, means[wide] + step
    return centers


def kmedoids(points: Floats, weights: Floats) -> Partitioner:
    """PAM, which makes no random choice."""
    from kmedoids import fastpam1

    costs = cdist(points, points)
    costs *= weights[:, None]

    def partition(count: int) -> tuple[Floats, Ints]:
        if count == 1:  # Here alone the package would read the costs the other way round.
            return points[[costs.sum(axis=0).argmin()]], np.zeros(len(points), np.int64)
        found = fastpam1(costs, count, max_iter=1000, init="build")
        return points[found.medoids], found.labels.astype(np.int64)

    return partition
