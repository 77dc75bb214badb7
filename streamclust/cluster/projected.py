"""Projected clustering: each cluster is judged only on the features in which it is tight.

A feature's relevance to a cluster is `1 - cluster variance / global variance`, and the relevant
ones are the cluster's subspace. Fitting alternates between describing the clusters and moving each
point to the one that suits it best. It all happens in standard units, so no feature's unit matters.
"""

from typing import Literal, NamedTuple

import numpy as np

from streamclust.cluster.points import (
    NOISE,
    Moments,
    as_floats,
    capped_sample,
    in_fixed_order,
    largest_first,
    moments,
)
from streamclust.columns.arrays import Bools, Floats, Ints
from streamclust.columns.jit import kernel

Distance = Literal["likelihood", "euclidean"]

_KMEANS_TRIES = 10
_KMEANS_SAMPLE = 4096
_KMEANS_TOLERANCE = 1e-4
_WARM_UP_SAMPLE = 32_768
_SETTLED_SHARE = 1e-3  # Past the warm-up, a pass that moves less of the weight is the last.
_BLOCK = 256  # Points scored at a time: their columns stay in the first-level cache.


class ProjectedRules(NamedTuple):
    distance: Distance = "likelihood"
    min_relevance: float = 0.5
    variance_floor: float = 0.02  # As a share of the global variance.
    prior: bool = True  # Whether the likelihood favours large clusters.
    min_share: float = 0.0  # A cluster with less of the weight is noise.
    max_iter: int = 50
    feature_weights: tuple[float, ...] = (1.0,)  # One for each feature, or one for all.


class _Scoring(NamedTuple):
    """A point `z` scores `constant + sum((square * z + linear) * z)` in each cluster."""

    square: Floats
    linear: Floats
    constant: Floats


class ProjectedFit(NamedTuple):
    """The fitted clusters, a row for each.

    Clusters from row `count` on are too small, so the points that suit them best are noise.
    """

    count: int  # type: ignore[assignment]
    center: Floats  # With `scale`, turns a point into standard units.
    scale: Floats
    weights: Floats
    means: Floats
    variances: Floats
    relevance: Floats
    subspaces: Bools
    square: Floats
    linear: Floats
    constant: Floats

    def scores(self, points: Floats) -> Floats:
        """Each point's log-likelihood ratio, or minus its squared distance, in each cluster."""
        standard = (points - self.center) / self.scale
        scores: Floats = np.einsum("pa,ca->pc", standard**2, self.square)
        scores += np.einsum("pa,ca->pc", standard, self.linear) + self.constant
        return scores

    def label(self, points: Floats) -> Ints:
        labels = self.best_rows(points)
        labels[labels >= self.count] = NOISE
        return labels

    def best_rows(self, points: Floats) -> Ints:
        """The best cluster of each point, even if it is too small."""
        scoring = _Scoring(*map(as_floats, (self.square, self.linear, self.constant)))
        return _best(as_floats(points), as_floats(self.center), as_floats(self.scale), scoring)


def fit_projected(
    points: Floats,
    weights: Floats,
    start: int | Ints | ProjectedFit,
    rules: ProjectedRules = ProjectedRules(),  # noqa: B008
    seed: int = 0,
) -> tuple[ProjectedFit, Ints]:
    """The fit, and the labels that it gives to `points`.

    `start` is a number of clusters to find by k-means, a label for each point, or an earlier fit.
    Clusters keep their order, but one that loses all its points is dropped.
    """
    points, weights = as_floats(points), as_floats(weights)
    whole = moments(points, weights, np.zeros(len(points), np.int64), 1)
    rows, sample_weights = capped_sample(weights, _WARM_UP_SAMPLE, seed)
    sample = points[rows]
    if isinstance(start, ProjectedFit):
        labels = start.best_rows(sample)
    elif isinstance(start, np.ndarray):
        labels = start[rows]
    else:
        standard = (sample - whole.means) / _scale(whole) * np.sqrt(rules.feature_weights)
        labels = _nearest(standard, _kmeans(standard, sample_weights, start, seed))
    if labels.max() == NOISE:
        labels = np.zeros_like(labels)
    fit, labels = _settle(sample, sample_weights, labels, whole, rules, 0.0)
    if len(sample) < len(points):
        labels = fit.best_rows(points)
        fit, labels = _settle(points, weights, labels, whole, rules, _SETTLED_SHARE)
    return _set_small_aside(fit, weights, labels, rules.min_share)


def _scale(whole: Moments) -> Floats:
    return np.sqrt(np.where(whole.variances[0] > 0, whole.variances[0], 1.0))


def _settle(
    points: Floats,
    weights: Floats,
    labels: Ints,
    whole: Moments,
    rules: ProjectedRules,
    settled_share: float,
) -> tuple[ProjectedFit, Ints]:
    """Describe the clusters and reassign the points in turn, until few enough points move."""
    settled = settled_share * weights.sum()
    for _ in range(rules.max_iter):
        fit = _describe(_occupied(points, weights, labels), whole, rules)
        before, labels = labels, fit.best_rows(points)
        if weights[labels != before].sum() <= settled:
            break
    return fit, labels


def _occupied(points: Floats, weights: Floats, labels: Ints) -> Moments:
    clusters = moments(points, weights, labels, int(labels.max()) + 1)
    return Moments(*(column[clusters.weights > 0] for column in clusters))


def _describe(clusters: Moments, whole: Moments, rules: ProjectedRules) -> ProjectedFit:
    """The subspace and the scoring of each cluster, from its moments and those of all points."""
    center, scale = whole.means[0], _scale(whole)
    means, variances = (clusters.means - center) / scale, clusters.variances / scale**2
    varies = whole.variances[0] * rules.feature_weights > 0
    relevance = np.where(varies, 1 - variances, 0.0)
    subspaces = varies & (relevance >= rules.min_relevance)
    # A cluster that is tight in nothing still needs a feature to be judged on.
    tightest = np.where(varies, variances, np.inf).argmin(axis=1)
    subspaces[np.arange(len(means)), tightest] = True
    if rules.distance == "euclidean":
        square, linear, constant = -np.ones_like(means), 2 * means, -(means**2)
    else:  # The log of the cluster's normal density over the standard one.
        precision = 1 / np.maximum(variances, rules.variance_floor)
        square, linear = (1 - precision) / 2, means * precision
        constant = (np.log(precision) - means**2 * precision) / 2
    influence = subspaces * rules.feature_weights
    constant = (constant * influence).sum(axis=1)
    if rules.prior and rules.distance == "likelihood":
        constant += np.log(clusters.weights / clusters.weights.sum())
    scoring = _Scoring(square * influence, linear * influence, constant)
    return ProjectedFit(len(means), center, scale, *clusters, relevance, subspaces, *scoring)


def _set_small_aside(
    fit: ProjectedFit, weights: Floats, labels: Ints, min_share: float
) -> tuple[ProjectedFit, Ints]:
    """Move the clusters below `min_share` to the end of the fit, and label their points noise."""
    sizes = np.bincount(labels, weights, fit.count)
    large = (sizes > 0) & (sizes >= min_share * sizes.sum())
    if large.all():
        return fit, labels
    order = np.concatenate([np.flatnonzero(large), np.flatnonzero(~large & (sizes > 0))])
    _, center, scale, *columns = fit
    fit = ProjectedFit(int(large.sum()), center, scale, *(column[order] for column in columns))
    return fit, np.where(large, np.cumsum(large) - 1, NOISE)[labels]


def _kmeans(points: Floats, weights: Floats, count: int, seed: int) -> Floats:
    """The best centres of several runs of k-means.

    scikit-learn is not used, since importing it takes longer than a whole fit.
    """
    rows, weights = capped_sample(weights, _KMEANS_SAMPLE, seed)
    points, weights, _ = in_fixed_order(points[rows], weights)
    random = np.random.default_rng(seed)
    tries = [
        _lloyd(points, weights, _spread_centers(points, weights, count, random))
        for _ in range(_KMEANS_TRIES)
    ]
    best = min(tries, key=_squared_error)
    return best.means[largest_first(best)]


def _spread_centers(
    points: Floats, weights: Floats, count: int, random: np.random.Generator
) -> Floats:
    """Greedy k-means++: of a few points drawn far from the centres so far, take the best."""
    centers: list[Floats] = []
    gaps, odds = np.full(len(points), np.inf), weights
    while len(centers) < count and odds.any():
        drawn = points[random.choice(len(points), 2 + int(np.log(count)), p=odds / odds.sum())]
        options = np.minimum(gaps, ((points - drawn[:, None]) ** 2).sum(axis=2))
        best = (options * weights).sum(axis=1).argmin()
        centers.append(drawn[best])
        gaps, odds = options[best], options[best] * weights
    return np.array(centers)


def _lloyd(points: Floats, weights: Floats, centers: Floats) -> Moments:
    before = np.inf
    while True:
        clusters = _occupied(points, weights, _nearest(points, centers))
        if not _squared_error(clusters) < (1 - _KMEANS_TOLERANCE) * before:
            return clusters
        centers, before = clusters.means, _squared_error(clusters)


def _squared_error(clusters: Moments) -> float:
    return float((clusters.weights[:, None] * clusters.variances).sum())


def _nearest(points: Floats, centers: Floats) -> Ints:
    scoring = _Scoring(-np.ones_like(centers), 2 * centers, -(centers**2).sum(axis=1))
    return _best(points, np.zeros(points.shape[1]), np.ones(points.shape[1]), scoring)


@kernel
def _best(points: Floats, center: Floats, scale: Floats, scoring: _Scoring) -> Ints:
    """The cluster with the highest score for each point. The inner loops compile to SIMD."""
    labels = np.zeros(len(points), np.int64)
    columns = np.empty((points.shape[1], _BLOCK))
    scores, highest = np.empty(_BLOCK), np.empty(_BLOCK)
    for first in range(0, len(points), _BLOCK):
        block, best = points[first : first + _BLOCK], labels[first : first + _BLOCK]
        for axis in range(len(columns)):
            shift, stretch = center[axis], 1 / scale[axis]
            for row in range(len(block)):
                columns[axis, row] = (block[row, axis] - shift) * stretch
        for cluster in range(len(scoring.constant)):
            constant = scoring.constant[cluster]
            for row in range(len(block)):
                scores[row] = constant
            for axis in range(len(columns)):
                square, linear = scoring.square[cluster, axis], scoring.linear[cluster, axis]
                if square != 0 or linear != 0:
                    for row in range(len(block)):
                        scores[row] += (square * columns[axis, row] + linear) * columns[axis, row]
            for row in range(len(block)):
                better = (cluster == 0) | (scores[row] > highest[row])
                highest[row] = scores[row] if better else highest[row]
                best[row] = cluster if better else best[row]
    return labels
