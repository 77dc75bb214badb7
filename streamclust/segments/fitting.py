"""Runs the chosen method over the points of the sessions that are not bounces."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from consumers.arrays import Floats, Ints
from streamclust.cluster.cftree import Leaves
from streamclust.cluster.methods import METHODS, Options
from streamclust.cluster.nearest import Nearest
from streamclust.cluster.points import NOISE, renumber
from streamclust.cluster.projected import ProjectedFit, fit_projected
from streamclust.segments.counts import Chooser
from streamclust.segments.lineage import overlaps
from streamclust.segments.radius import choose_radius
from streamclust.segments.settings import LearnerSettings


class Problem(NamedTuple):
    points: Floats
    weights: Floats
    feature_weights: Floats
    before: Ints  # The cluster that the last Model gives each point.
    leaves: Leaves
    proposed: bool  # Whether the last run found evidence for other segments.


class Solution(NamedTuple):
    clusters: Ints  # Of each point.
    leaf_clusters: Ints
    fit: ProjectedFit | None = None
    proposed: bool = False


def solve(problem: Problem, settings: LearnerSettings) -> Solution:
    points, weights, feature_weights, before, leaves, proposed = problem
    if not len(points):
        return Solution(before, before)
    point_leaves = Nearest(leaves.means).find(points).astype(np.int64)

    def vote(clusters: Ints) -> Ints:
        """The cluster of most of each leaf's weight."""
        count = clusters.max() + 1
        votes = overlaps(point_leaves, clusters, weights, (len(leaves.means), count))[:-1]
        return np.append(np.arange(count), NOISE)[votes.argmax(axis=1)]

    count = None if settings.segments.count == "auto" else settings.segments.count - 1
    chooser = Chooser(leaves.means, leaves.weights, feature_weights)
    start, proposed = chooser.choose(vote(before), count, proposed)
    if settings.reconcile.method == "projected":
        fit, clusters = fit_projected(points, weights, start, chooser.rules)
        return Solution(clusters, fit.label(leaves.means), fit, proposed)
    method, eps = METHODS[settings.reconcile.method], settings.reconcile.eps
    if "eps" in method.options and eps is None:
        eps = choose_radius(points, weights, settings.reconcile.min_samples)
    options = Options(start.count, eps=eps, min_samples=settings.reconcile.min_samples)
    if method.quadratic:
        clusters = method.run(leaves.means, leaves.weights, options).labels[point_leaves]
    else:
        clusters = method.run(points, weights, options).labels
    clusters = renumber(clusters)
    return Solution(clusters, vote(clusters), None, proposed)
