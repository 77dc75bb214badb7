"""The sessions that a reconcile fits the segments to."""

from typing import NamedTuple

import numpy as np

from streamclust.cluster.cftree import CFTree
from streamclust.cluster.points import as_floats, capped_sample, merge_equal
from streamclust.columns.arrays import Bools, Floats, Ints
from streamclust.segments.labelling.behaviour import Behaviour, Space
from streamclust.segments.labelling.traits import Traits
from streamclust.segments.profiles.meanings import Sample
from streamclust.segments.reconcile.segment_count import Summary
from streamclust.segments.retained import SessionTable, newest
from streamclust.sessions.features import PAGES, non_bounces

_MEANING_SAMPLE = 10_000


class Population(NamedTuple):
    """The retained sessions that a fit rests on, with equal ones as one weighted point."""

    table: SessionTable
    traits: Traits
    is_usual: Bools  # By row of the table, whether it came outside any burst.
    members: Ints  # The rows of the table that are neither bounces nor of a burst.
    member_points: Ints  # For each of those, its point: a row of the next two.
    compressed: Floats  # As from `Traits.compressed`.
    weights: Floats  # How many sessions each point stands for.

    @staticmethod
    def of(traits: Traits, table: SessionTable, is_usual: Bools, members: Ints) -> Population:
        plain = traits.plain(table.rows, traits.features_of(table))
        merged = merge_equal(traits.compressed(plain.take(members, axis=0)), np.ones(len(members)))
        points = merged.rows, merged.points.copy(), merged.weights
        return Population(table, traits, is_usual, members, *points)

    def tree(self, space: Space, max_leaves: int) -> CFTree:
        tree = CFTree(len(space.center), max_leaves=max_leaves)
        tree.insert(space.place(self.compressed), self.weights)
        return tree

    def summary(self, space: Space) -> Summary:
        """The oldest sessions are the older half, and the newest the last eighth."""
        ends = self.table.rows["end"][self.members]
        is_old = ~newest(ends, len(ends) - len(ends) // 2)
        is_new = newest(ends, len(ends) - len(ends) * 7 // 8)
        is_deep = self.table.features[self.members, PAGES] > 1
        parts = (np.bincount(self.member_points, part) for part in (is_old, is_new, is_deep))
        return Summary(space.place(self.compressed), self.weights, *map(as_floats, parts))

    def point_clusters(self, behaviour: Behaviour) -> Ints:
        """The cluster of each point.

        One session of each is labelled, and not the point, since `behaviour` may use other traits.
        """
        return behaviour.session_clusters(self.table.sessions(self._examples()))

    def sample(self) -> tuple[Sample, Ints]:
        """A sample to find meanings on, and the point of each of its rows."""
        points, weights = capped_sample(self.weights, _MEANING_SAMPLE, seed=0)
        sessions = self.table.sessions(self._examples()[points])
        plain = self.traits.plain(sessions.rows, self.traits.features_of(sessions))
        return Sample(self.traits, plain, weights), points

    def _examples(self) -> Ints:
        """For each point, the row of one of its sessions."""
        examples = np.empty(len(self.weights), np.int64)
        examples[self.member_points] = self.members
        return examples

    def session_clusters(self, behaviour: Behaviour) -> Ints:
        clusters = np.full(self.table.size, behaviour.bounce)
        clusters[self.members] = self.point_clusters(behaviour)[self.member_points]
        others = np.setdiff1d(non_bounces(self.table.features), self.members, assume_unique=True)
        clusters[others] = behaviour.session_clusters(self.table.sessions(others))
        return clusters
