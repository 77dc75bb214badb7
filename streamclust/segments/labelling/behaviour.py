"""The part of a Model that gives a session its segment."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamclust.cluster.nearest import Nearest
from streamclust.cluster.points import moments
from streamclust.cluster.projected import ProjectedFit
from streamclust.columns.arrays import Floats, Ints, Records
from streamclust.segments.labelling.labels import UNASSIGNED
from streamclust.segments.labelling.traits import Traits
from streamclust.sessions.features import non_bounces
from streamclust.sessions.recount import Measured, Recount
from streamclust.state.encoding import State

CLIP = 3.0  # Standard deviations.
VARIANCE_FLOOR = 0.5  # As a share of the site's variance.
_REACH = 2.0  # A session more standard deviations than this from every leaf is unassigned.


class Space(NamedTuple):
    """The space in which sessions are clustered: each trait standardized, clipped and weighted."""

    traits: Traits
    center: Floats
    scale: Floats

    @staticmethod
    def around(traits: Traits, compressed: Floats, weights: Floats) -> Space:
        """The space that has the mean and deviation of these weighted `Traits.compressed` rows."""
        _, (center,), (variance,) = moments(compressed, weights, np.zeros(len(weights), int), 1)
        scale = np.sqrt(np.where(variance > 0, variance, 1 / 16))
        # An action stands as far from its absence however common it is, and is never clipped.
        return Space(traits, center, np.where(traits.is_action, 1 / CLIP, scale))

    @property
    def weights(self) -> Floats:
        return np.array(list(self.traits.weights.values()), np.float64)

    def is_like(self, other: Space) -> bool:
        """Whether the traits are the same, and centre and scale near enough to serve for both."""
        return (
            list(self.traits.weights.items()) == list(other.traits.weights.items())
            and self.traits.recount == other.traits.recount
            and bool((abs(self.center - other.center) < self.scale).all())
            and bool((abs(np.log2(self.scale / other.scale)) < 1).all())
        )

    def place(self, compressed: Floats) -> Floats:
        """The points for rows of `Traits.compressed`."""
        points: Floats = ((compressed - self.center) / self.scale).clip(-CLIP, CLIP) * self.weights
        return points

    def points(self, rows: Records, features: NDArray[Any], chosen: Ints) -> Floats:
        """The points of the `chosen` ones among the sessions with these `Traits.features_of`."""
        plain = self.traits.plain(rows.take(chosen), features.take(chosen, axis=0))
        return self.place(self.traits.compressed(plain))


@dataclass(frozen=True)
class Behaviour:
    """Each leaf of the CF-tree carries a cluster, and a session takes its nearest leaf's.

    Clusters are numbered from 0, and the bounces come last. `UNASSIGNED` is noise.
    """

    space: Space
    ids: Ints  # The lasting id of each cluster. The bounces' is `UNASSIGNED` until there is one.
    centers: Floats  # Of each cluster but the bounces.
    variances: Floats
    fit: ProjectedFit | None  # Gives new leaves their cluster, if the method was projected.
    leaves: Floats
    leaf_clusters: Ints
    threshold: float  # The CF-tree's threshold.

    @property
    def bounce(self) -> int:
        """The number of the cluster that holds the bounces."""
        return len(self.centers)

    @cached_property
    def _nearest(self) -> Nearest:
        return Nearest(self.leaves)

    def clusters(self, points: Floats) -> Ints:
        """The cluster of each point, none of them a bounce."""
        if not len(self.leaves):
            return np.full(len(points), UNASSIGNED)
        leaves = self._nearest.find(points)
        gaps = points - self.leaves.take(leaves, axis=0)
        reach = max(_REACH * self.space.weights.max(), 2 * self.threshold)
        within = np.einsum("pa,pa->p", gaps, gaps) <= reach**2
        return np.where(within, self.leaf_clusters[leaves], UNASSIGNED)

    def session_clusters(self, sessions: Measured) -> Ints:
        rows, features = sessions.rows, self.space.traits.features_of(sessions)
        clusters, chosen = np.full(len(rows), self.bounce), non_bounces(features)
        clusters[chosen] = self.clusters(self.space.points(rows, features, chosen))
        return clusters

    def segments(self, clusters: Ints) -> Ints:
        """The lasting id of each of these cluster numbers."""
        return np.append(self.ids, UNASSIGNED)[clusters]

    def distances(self, points: Floats) -> Floats:
        """From each point to the nearest segment's centre."""
        gaps = points - self.centers[Nearest(self.centers).find(points)]
        distances: Floats = np.sqrt(np.einsum("pa,pa->p", gaps, gaps))
        return distances

    def measures_like(self, other: Behaviour | None) -> bool:
        """Whether the `distances` of the two can be compared."""
        return (
            other is not None
            and np.array_equal(self.ids, other.ids)
            and np.array_equal(self.space.scale, other.space.scale)
        )

    def with_leaves(self, leaves: Floats, threshold: float) -> Behaviour:
        """The same segments, on the leaves of a tree that has learnt more."""
        if self.fit is None:
            clusters = self.clusters(leaves)
        else:
            clusters = self.fit.label(leaves)
            floor = VARIANCE_FLOOR * self.space.weights**2
            spread = np.maximum(self.variances, floor)[clusters]
            misfit = ((leaves - self.centers[clusters]) ** 2 / spread).sum(axis=1)
            # Chance would take fewer than 1 in 500 of a normal cluster's points so far out.
            clusters[misfit > leaves.shape[1] + 4 * np.sqrt(leaves.shape[1]) + 6] = UNASSIGNED
        return replace(self, leaves=leaves, leaf_clusters=clusters, threshold=threshold)

    def to_state(self) -> State:
        traits, center, scale = self.space
        return {
            "traits": [traits.weights, traits.feature_names],
            "recount": traits.recount and traits.recount.to_state(),
            "scaler": [center, scale],
            "clusters": [self.ids, self.centers, self.variances],
            "fit": self.fit,
            "leaves": [self.leaves, self.leaf_clusters, self.threshold],
        }

    @staticmethod
    def from_state(state: State) -> Behaviour:
        recount = state["recount"] and Recount.from_state(state["recount"])
        weights, names = state["traits"]
        space = Space(Traits(weights, names, recount), *state["scaler"])
        fit = state["fit"] and ProjectedFit(*state["fit"])
        ids, centers, variances = state["clusters"]
        return Behaviour(space, ids, centers, variances, fit, *state["leaves"])
