"""Runs the chosen method over the points of the sessions that are not bounces."""

from typing import NamedTuple

import numpy as np

from streamclust.cluster.cftree import Leaves
from streamclust.cluster.methods import METHODS, Options
from streamclust.cluster.nearest import Nearest
from streamclust.cluster.points import NOISE, as_floats, renumber
from streamclust.cluster.projected import ProjectedFit, ProjectedRules, fit_projected
from streamclust.columns.arrays import Floats, Ints
from streamclust.segments.labelling.behaviour import VARIANCE_FLOOR
from streamclust.segments.reconcile.lineage import overlaps
from streamclust.segments.reconcile.radius import choose_radius
from streamclust.segments.reconcile.segment_count import (
    YOUNG_SESSIONS,
    Choice,
    Summary,
    choose,
    cost_of,
    is_new,
)
from streamclust.settings.learner import LearnerSettings

# Where sessions shade into each other, many partitions are about as good, and a run left to
# converge would wander among them. With few passes, segments move only as far as the sessions do.
_MATURE_PASSES = 3


class FitInput(NamedTuple):
    sessions: Summary  # Only equal sessions are merged into one point.
    feature_weights: Floats
    before: Ints  # The cluster that the last Model gives each point.
    leaves: Leaves
    proposed: bool  # Whether the last run found evidence for other segments.


class Solution(NamedTuple):
    clusters: Ints  # Of each point.
    leaf_clusters: Ints
    fit: ProjectedFit | None = None
    proposed: bool = False


def solve(problem: FitInput, settings: LearnerSettings) -> Solution:
    """Choose the number of segments on the tree's leaves, then cluster all the points."""
    (points, weights, *parts), _, before, leaves, proposed = problem
    if not len(points):
        return Solution(before, before)
    point_leaves = Nearest(leaves.means).find(points).astype(np.int64)

    def vote(clusters: Ints) -> Ints:
        """The cluster of most of each leaf's weight."""
        count = int(clusters.max()) + 1
        votes = overlaps(point_leaves, clusters, weights, (len(leaves.means), count))[:-1]
        winners = votes.argmax(axis=1)
        return np.where(winners == count, NOISE, winners)

    count = None if settings.segments.count == "auto" else settings.segments.count - 1
    sums = (np.bincount(point_leaves, part, len(leaves.means)) for part in parts)
    summary = Summary(np.ascontiguousarray(leaves.means), leaves.weights, *map(as_floats, sums))
    choice = choose(summary, vote(before), count, proposed)
    if settings.reconcile.method == "projected":
        return _projected(problem, summary, choice, point_leaves)
    method, eps = METHODS[settings.reconcile.method], settings.reconcile.eps
    if method.by_density and eps is None:
        eps = choose_radius(points, weights, settings.reconcile.min_samples)
    options = Options(choice.size, eps=eps, min_samples=settings.reconcile.min_samples)
    if method.quadratic:
        clusters = method.run(leaves.means, leaves.weights, options).labels[point_leaves]
    else:
        clusters = method.run(points, weights, options).labels
    clusters = renumber(clusters)
    return Solution(clusters, vote(clusters), None, choice.proposed)


def _projected(problem: FitInput, summary: Summary, choice: Choice, point_leaves: Ints) -> Solution:
    """Run the projected method from the chosen start.

    `choose` judged its splits and merges by k-means. So a change is kept only if it still holds
    after the projected run.
    """
    points, weights, *_ = problem.sessions
    squares = tuple(problem.feature_weights**2)
    rules = ProjectedRules(variance_floor=VARIANCE_FLOOR, prior=False, feature_weights=squares)
    if summary.weights.sum() >= YOUNG_SESSIONS:
        rules = rules._replace(max_iter=_MATURE_PASSES)

    def run(start: Ints) -> Solution:
        fit, clusters = fit_projected(points, weights, start, rules)
        return Solution(clusters, fit.label(summary.points), fit, choice.proposed)

    if choice.labels is None:
        return run(problem.before)
    changed = run(choice.labels[point_leaves])
    if choice.has_newcomers and not is_new(summary, changed.leaf_clusters == choice.size - 1):
        # The newcomers are still too few for a cluster: theirs drifted to older sessions.
        return run(problem.before)._replace(proposed=True)
    if choice.must_gain is not None:
        same = run(problem.before)
        gain = cost_of(summary, same.leaf_clusters) - cost_of(summary, changed.leaf_clusters)
        return changed if gain >= choice.must_gain else same
    return changed
