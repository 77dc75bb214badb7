"""Fits segments and interests again, and gives each the id that it had before."""

from typing import NamedTuple

import numpy as np

from streamclust.cluster.cftree import CFTree
from streamclust.cluster.mixture.fit import fit_mixture
from streamclust.cluster.points import NOISE, merge_equal, moments, weighted_sample
from streamclust.cluster.sets import Sets
from streamclust.columns.arrays import Floats, Ints
from streamclust.columns.vocabulary import Vocabulary
from streamclust.segments.labelling.behaviour import Behaviour, Space
from streamclust.segments.labelling.interests import Interests
from streamclust.segments.labelling.labels import UNASSIGNED
from streamclust.segments.labelling.traits import Traits
from streamclust.segments.model import Model
from streamclust.segments.reconcile.fitting import FitInput, solve
from streamclust.segments.reconcile.lineage import (
    LineageEvent,
    Matching,
    adjusted_rand_index,
    match,
    overlaps,
)
from streamclust.segments.reconcile.segment_count import YOUNG_SESSIONS, Summary
from streamclust.segments.retained import SessionTable, newest
from streamclust.sessions.features import non_bounces
from streamclust.settings.learner import LearnerSettings

_MATCHED_SETS = 50_000


class Population(NamedTuple):
    """The retained sessions that are not bounces, with equal ones as one weighted point."""

    table: SessionTable
    plain: Floats  # The traits of every session, bounces too.
    members: Ints  # The rows of the table that are not bounces.
    member_points: Ints  # For each of those, its point: a row of the next two.
    compressed: Floats  # As from `Traits.compressed`.
    weights: Floats  # How many sessions each point stands for.

    @staticmethod
    def of(traits: Traits, table: SessionTable) -> Population:
        plain = traits.plain(table.rows, table.features)
        members = non_bounces(table.features)
        merged = merge_equal(traits.compressed(plain.take(members, axis=0)), np.ones(len(members)))
        return Population(table, plain, members, merged.rows, merged.points.copy(), merged.weights)

    def tree(self, space: Space, max_leaves: int) -> CFTree:
        tree = CFTree(len(space.center), max_leaves=max_leaves)
        tree.insert(space.place(self.compressed), self.weights)
        return tree

    def ages(self) -> tuple[Floats, Floats]:
        """Each point's weight in the older half of the sessions, and in the newest eighth."""
        points, count = self.member_points, len(self.weights)
        ends = self.table.rows["end"][self.members]
        is_old = ~newest(ends, len(ends) - len(ends) // 2)
        is_new = newest(ends, len(ends) - len(ends) * 7 // 8)
        old, new = (np.bincount(points[part], minlength=count) for part in (is_old, is_new))
        return old.astype(np.float64), new.astype(np.float64)

    def point_clusters(self, behaviour: Behaviour) -> Ints:
        """The cluster of each point.

        One session of each is labelled, and not the point, since `behaviour` may use other traits.
        """
        examples = np.empty(len(self.weights), np.int64)
        examples[self.member_points] = self.members
        rows, features = self.table.rows.take(examples), self.table.features.take(examples, axis=0)
        return behaviour.session_clusters(rows, features)

    def session_clusters(self, behaviour: Behaviour) -> Ints:
        clusters = np.full(self.table.size, behaviour.bounce)
        clusters[self.members] = self.point_clusters(behaviour)[self.member_points]
        return clusters


class Segmented(NamedTuple):
    behaviour: Behaviour
    tree: CFTree
    matching: Matching
    agreement: float | None  # The adjusted Rand index of the old and new labels, bounces aside.
    proposed: bool


def refit_behaviour(
    population: Population, traits: Traits, model: Model, settings: LearnerSettings, proposed: bool
) -> Segmented:
    weights, old = population.weights, model.behaviour
    space = Space.around(traits, population.compressed, weights)
    if old and model.fitted_on >= YOUNG_SESSIONS and old.space.is_like(space):
        space = old.space  # Rescaling for one new behaviour would move all the others.
    points = space.place(population.compressed)
    tree = population.tree(space, settings.segments.max_leaves)
    before = population.point_clusters(old) if old else np.full(len(points), NOISE)
    leaves = tree.leaves
    sessions = Summary(points, weights, *population.ages())
    found = solve(FitInput(sessions, space.weights, before, leaves, proposed), settings)
    count = found.fit.count if found.fit else int(found.clusters.max(initial=NOISE)) + 1

    *old_ids, bounce_id = old.ids.tolist() if old else [UNASSIGNED]
    next_id = model.next_ids["segment"]
    if not model.has_lasting_ids:
        old_ids, bounce_id, next_id = [UNASSIGNED] * len(old_ids), UNASSIGNED, 0
    bounce_events = (
        [] if bounce_id == UNASSIGNED else [LineageEvent("segment", "continued", bounce_id)]
    )
    if bounce_id == UNASSIGNED and len(population.members) < population.table.size:
        bounce_events = [LineageEvent("segment", "born", next_id)]
        bounce_id, next_id = next_id, next_id + 1
    shared = overlaps(before, found.clusters, weights, (len(old_ids), count))
    ids, events, next_id = match("segment", np.array(old_ids, np.int64), shared, next_id)
    ids = np.append(ids, bounce_id)

    _, centers, variances = moments(points, weights, found.clusters, count)
    behaviour = Behaviour(
        space, ids, centers, variances, found.fit, leaves.means, found.leaf_clusters, tree.threshold
    )
    if found.fit:
        behaviour = behaviour.with_leaves(leaves.means, tree.threshold)
    agreement = round(adjusted_rand_index(shared), 4) if old_ids else None
    matching = Matching(ids, bounce_events + events, next_id)
    return Segmented(behaviour, tree, matching, agreement, found.proposed)


def refit_interests(
    sets: Sets, pages: Vocabulary, model: Model, settings: LearnerSettings
) -> tuple[Interests, Matching]:
    old = model.interests.coded(pages) if model.interests else None
    count = None if settings.interests.count == "auto" else settings.interests.count
    mixture = fit_mixture(sets, count, start=old)
    if sets.size > _MATCHED_SETS:
        rows, draws = np.unique(weighted_sample(sets.weights, _MATCHED_SETS, 0), return_counts=True)
        sets = sets.take(rows)._replace(weights=draws.astype(np.float64))
    after, _ = mixture.assign(sets.offsets, sets.items)
    before = old.assign(sets.offsets, sets.items)[0] if old else np.full_like(after, UNASSIGNED)
    old_ids = model.ids("interest")
    shared = overlaps(before, after, sets.weights, (len(old_ids), mixture.count))
    matching = match("interest", old_ids, shared, model.next_ids["interest"])
    return Interests.of(matching.ids, mixture, pages.names), matching
