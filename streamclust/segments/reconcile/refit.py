"""Fits the segments again, with their meanings and forecast, and keeps their ids."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import numpy as np

from streamclust.cluster.cftree import CFTree
from streamclust.cluster.points import NOISE, moments
from streamclust.columns.arrays import Ints
from streamclust.segments.labelling.behaviour import Behaviour, Space
from streamclust.segments.labelling.forecast import Forecast
from streamclust.segments.labelling.labels import UNASSIGNED
from streamclust.segments.model import Model
from streamclust.segments.profiles.meanings import Meaning
from streamclust.segments.reconcile.fitting import FitInput, solve
from streamclust.segments.reconcile.lineage import (
    LineageEvent,
    Matching,
    adjusted_rand_index,
    match,
    overlaps,
)
from streamclust.segments.reconcile.population import Population
from streamclust.segments.reconcile.segment_count import YOUNG_SESSIONS
from streamclust.sessions.features import BOUNCE
from streamclust.settings.learner import LearnerSettings

_MAX_ENDED = 30  # The meanings of so many ended segments are kept, besides those with a given name.


class Segmented(NamedTuple):
    behaviour: Behaviour
    tree: CFTree
    matching: Matching
    agreement: float | None  # The adjusted Rand index of the old and new labels, bounces aside.
    proposed: bool


def refit_behaviour(
    population: Population, model: Model, settings: LearnerSettings, proposed: bool
) -> Segmented:
    weights, old = population.weights, model.behaviour
    space = Space.around(population.traits, population.compressed, weights)
    if old and model.fitted_on >= YOUNG_SESSIONS and old.space.is_like(space):
        space = old.space  # Rescaling for one new behaviour would move all the others.
    sessions = population.summary(space)
    points = sessions.points
    tree = population.tree(space, settings.segments.max_leaves)
    before = population.point_clusters(old) if old else np.full(len(points), NOISE)
    leaves = tree.leaves
    found = solve(FitInput(sessions, space.weights, before, leaves, proposed), settings)
    count = found.fit.count if found.fit else int(found.clusters.max(initial=NOISE)) + 1

    *old_ids, bounce_id = old.ids.tolist() if old else [UNASSIGNED]
    next_id = model.next_ids["segment"]
    if not model.has_lasting_ids:
        old_ids, bounce_id, next_id = [UNASSIGNED] * len(old_ids), UNASSIGNED, 0
    bounce_events = (
        [] if bounce_id == UNASSIGNED else [LineageEvent("segment", "continued", bounce_id)]
    )
    if bounce_id == UNASSIGNED and population.table.features[:, BOUNCE].any():
        bounce_events = [LineageEvent("segment", "born", next_id)]
        bounce_id, next_id = next_id, next_id + 1
    shared = overlaps(before, found.clusters, weights, (len(old_ids), count))
    returning = partial(_returning, population, found.clusters, model)
    ids, events, next_id = match("segment", np.array(old_ids, np.int64), shared, next_id, returning)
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


def _returning(
    population: Population, clusters: Ints, model: Model, cluster: int, taken: Collection[int]
) -> int | None:
    """The id of the ended segment, if any, that a new cluster is again. Named ones come first."""
    ended = model.meanings.keys() - {*taken, *model.ids("segment").tolist()}
    if not ended:
        return None
    sample, points = population.sample()
    members = clusters[points] == cluster
    alike = (label for label in ended if sample.recognizes(model.meanings[label], members))
    return max(alike, key=lambda it: (("segment", it) in model.given_names, it), default=None)


def updated_meanings(population: Population, model: Model) -> dict[int, Meaning]:
    """The meaning of each of the Model's segments, after those of the last that ended."""
    assert model.behaviour is not None
    living = model.behaviour.ids[: model.behaviour.bounce].tolist()
    ended = [label for label in model.meanings if label not in living]
    forgotten = [it for it in ended[:-_MAX_ENDED] if ("segment", it) not in model.given_names]
    meanings = {label: model.meanings[label] for label in ended if label not in forgotten}
    sample, points = population.sample()
    clusters = population.point_clusters(model.behaviour)[points]
    for cluster, label in enumerate(living):
        if label != UNASSIGNED:
            meanings[label] = sample.meaning_of(clusters == cluster, model.meanings.get(label))
    return meanings


def refit_forecast(population: Population, behaviour: Behaviour, model: Model) -> Forecast:
    """Learn from the sessions that still have their early features, other than those of a burst."""
    table = population.table
    rows = np.arange(table.size - len(table.early), table.size)
    usual = rows[population.is_usual[rows]]
    if len(usual) >= len(rows) // 10:
        rows = usual
    elif model.forecast and behaviour.measures_like(model.behaviour):
        return model.forecast
    recent = table.sessions(rows, early=True)
    return Forecast.fit(behaviour, recent, behaviour.session_clusters(recent))
