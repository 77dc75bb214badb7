"""DBSCAN on weighted points: exact, in memory linear in their number.

A point is core if the weight within `eps` of it reaches `min_samples`. Core points within `eps` of
each other share a cluster. Any other point is a border point of the lowest-numbered cluster that
has a core point within `eps`, or else noise. These are scikit-learn's labels, number for number.
"""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from streamclust.cluster.density.kdtree import Tree, build_tree
from streamclust.cluster.density.search import connect, find_core, reach
from streamclust.cluster.points import NOISE, as_floats, merge_equal, weighted_sample
from streamclust.columns.arrays import Bools, Codes, Floats, Ints

MAX_NOISE_SHARE = 0.1
MAX_CLUSTERS = 8

_STEP = 2 ** (1 / 8)  # From one eps that is tried to the next.
_SAMPLED_MIN_SAMPLES = 100.0  # The search for eps thins the points until neighbourhoods have this.


class DbscanFit(NamedTuple):
    eps: float
    min_samples: float
    tree: Tree
    clusters: Codes  # Of the tree's core points.

    def label(self, points: Floats) -> Ints:
        """The labels that `points` would get if they added no weight."""
        if not len(points):
            return np.zeros(0, np.int64)
        return reach(build_tree(as_floats(points)), self.tree, self.clusters, self.eps)


def fit_dbscan(
    points: Floats, weights: Floats, eps: float | None = None, min_samples: float | None = None
) -> tuple[DbscanFit, Ints, Bools]:
    """The fit, each point's label, and whether it is core. `None` asks for a suggested value."""
    points, weights = as_floats(points), as_floats(weights)
    rows: Ints | slice = slice(None)
    if _has_many_equal(points):
        points, weights, rows = merge_equal(points, weights)
    if min_samples is None:
        min_samples = suggest_min_samples(weights)
    tree = build_tree(points)
    radius = suggest_eps(points, weights, min_samples) if eps is None else eps
    fit, labels, core = _fit(tree, weights, float(radius), float(min_samples))
    # A suggested eps was judged on a sample, and may be too small for all the points.
    while eps is None and not is_usable(labels, weights) and (labels != NOISE).any():
        fit, labels, core = _fit(tree, weights, _rounded(fit.eps * _STEP), fit.min_samples)
    return fit, labels[rows], core[rows]


def suggest_min_samples(weights: Floats) -> float:
    """1% of the weight, and at least 10."""
    return float(max(10, np.ceil(weights.sum() / 100)))


def suggest_eps(points: Floats, weights: Floats, min_samples: float) -> float:
    """The smallest eps that leaves at most 10% noise and 8 clusters, in steps of 9%.

    The usual knee in the distances to the k-th neighbour is no guide when many points are equal.
    Large inputs are judged by a sample.
    """
    span = float(np.linalg.norm(np.ptp(points, axis=0))) or 1.0
    rows, weights, min_samples = thinned(weights, min_samples)
    points, weights, _ = merge_equal(points[rows], weights)
    tree = build_tree(points)
    steps = [_rounded(span * _STEP**power) for power in range(-240, 2)]  # The last spans it all.
    return smallest_eps(steps, lambda eps: _fit(tree, weights, eps, min_samples)[1], weights)


def thinned(weights: Floats, min_samples: float) -> tuple[Ints, Floats, float]:
    """A sample that is large enough to judge an eps: its rows, weights and `min_samples`."""
    size = int(np.ceil(weights.sum() / min_samples * _SAMPLED_MIN_SAMPLES))
    if size >= len(weights):
        return np.arange(len(weights)), weights, min_samples
    rows, draws = np.unique(weighted_sample(weights, size, seed=0), return_counts=True)
    return rows, as_floats(draws), _SAMPLED_MIN_SAMPLES


def smallest_eps(steps: list[float], labels_at: Callable[[float], Ints], weights: Floats) -> float:
    """The first of the rising `steps` with little noise and few clusters, or else the last."""
    labels_at = cache(labels_at)
    # Noise only falls as eps grows, but the number of clusters goes both ways.
    first = bisect_left(steps, True, key=lambda eps: _has_little_noise(labels_at(eps), weights))
    return next((eps for eps in steps[first:] if is_usable(labels_at(eps), weights)), steps[-1])


def _has_little_noise(labels: Ints, weights: Floats) -> bool:
    return bool(weights[labels == NOISE].sum() <= MAX_NOISE_SHARE * weights.sum())


def is_usable(labels: Ints, weights: Floats) -> bool:
    """Whether a clustering has little enough noise and few enough clusters to be suggested."""
    return _has_little_noise(labels, weights) and int(labels.max(initial=NOISE)) < MAX_CLUSTERS


def _rounded(eps: float) -> float:
    """To three digits, so that the value shown can be typed back in."""
    return float(f"{eps:.3g}")


def _has_many_equal(points: Floats) -> bool:
    """Whether a sample shows enough equal points for merging them to save time."""
    sample = points[:: len(points) // 8192 + 1]
    return len(merge_equal(sample, np.ones(len(sample))).points) < 0.99 * len(sample)


def _fit(
    tree: Tree, weights: Floats, eps: float, min_samples: float
) -> tuple[DbscanFit, Ints, Bools]:
    core_by_place = find_core(tree, weights, eps, min_samples)
    fit = DbscanFit(eps, min_samples, tree, connect(tree, core_by_place, eps))
    core = np.empty_like(core_by_place)
    core[tree.order] = core_by_place
    return fit, reach(tree, tree, fit.clusters, eps), core
