"""Chooses the radius with which a density method gives segments worth having."""

import numpy as np

from streamclust.cluster.density.dbscan import MAX_CLUSTERS, fit_dbscan, suggest_min_samples
from streamclust.cluster.points import merge_equal, weighted_sample
from streamclust.columns.arrays import Floats

_RADII = 0.1 * 1.15 ** np.arange(24)  # From 0.1 to 2.5 standard deviations.
_SAMPLE = 16_384
_GOOD_ENOUGH = 0.9


def choose_radius(points: Floats, weights: Floats, min_samples: float | None) -> float:
    """The largest radius whose clusters have nearly the highest entropy of any radius's.

    The usual rule of leaving little noise would fail here: sessions shade into each other, so such
    a radius leaves one cluster.
    """
    min_samples = min_samples or suggest_min_samples(weights)
    if len(points) > _SAMPLE:
        min_samples *= _SAMPLE / weights.sum()
        drawn = points[weighted_sample(weights, _SAMPLE, seed=0)]
        points, weights, _ = merge_equal(drawn, np.ones(_SAMPLE))
    information = np.zeros(len(_RADII))
    for step, radius in enumerate(_RADII):
        _, labels, _ = fit_dbscan(points, weights, radius, min_samples)
        shares = np.bincount(labels + 1, weights)[1:] / weights.sum()
        if len(shares) <= MAX_CLUSTERS:
            information[step] = -(shares * np.log(shares)).sum()
        if shares.max(initial=0) > 0.99:
            break
    return float(_RADII[information >= _GOOD_ENOUGH * information.max()][-1])
