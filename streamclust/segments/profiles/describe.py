"""Describes segments and interests, from the retained sessions and their labels."""

import copy
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from streamclust.cluster.graph.jaccard import Nodes
from streamclust.columns.arrays import Ints
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import MISSING, Vocabulary
from streamclust.segments.labelling.behaviour import Behaviour
from streamclust.segments.labelling.labels import UNASSIGNED
from streamclust.segments.profiles.figures import Json, sums_for, time_text, with_figures
from streamclust.segments.profiles.funnel import found_steps
from streamclust.segments.profiles.highlights import highlights, nameable_pages
from streamclust.segments.profiles.interest_names import name_interests
from streamclust.segments.profiles.meanings import Meaning
from streamclust.segments.profiles.paths import Paths
from streamclust.segments.profiles.segment_names import name_segments
from streamclust.segments.profiles.sums import Sums
from streamclust.segments.profiles.totals import Totals
from streamclust.segments.retained import SessionTable

__all__ = ["Census", "empty", "limited_to", "profile", "time_text"]

_SCATTER_POINTS = 1000
_NOTABLE_EFFECT = 0.4  # Standard deviations.


class Census(NamedTuple):
    """The retained sessions and their labels, as cluster numbers (not ids), or -1 for none."""

    table: SessionTable
    nodes: Nodes
    segments: Ints
    interests: Ints
    totals: Totals
    interest_ids: Ints
    interest_titles: dict[int, str]  # As `Interests.titles`.
    earlier_interests: list[Json]  # Their entries in the profile before, whose names may last.
    now: int
    has_outcome: bool
    meanings: Mapping[int, Meaning]  # By the id of a segment.


def empty() -> Json:
    """The profile of a Model that has learnt nothing."""
    nothing: Json = {
        "reconciled_at": None,
        "method": None,
        "agreement": None,
        "bursts": [],
        "has_outcome": False,
        "site": {"pages": [], "paths": []},
        "unassigned": {"pages": [], "paths": []},
        "segments": [],
        "interests": [],
        "features": [],
        "usual_steps": [],
        "scatter": {"features": [], "points": [], "segments": []},
    }
    return _without_sessions(nothing)


def profile(census: Census, behaviour: Behaviour) -> Json:
    """Describe the site, each segment and each interest, as JSON values."""
    table, traits = census.table, behaviour.space.traits
    may_name, sums = nameable_pages(table), Sums([census.totals], list(traits.weights))
    entries = partial(highlights, Paths.of(table, census.nodes, may_name), may_name)
    *segments, unassigned = entries(census.segments, len(behaviour.ids) + 1)
    *interests, _ = entries(census.interests, len(census.interest_ids) + 1, by_size=True)
    for cluster, entry in enumerate(segments):
        means = sums.of("segment", int(behaviour.ids[cluster])).means
        entry.update(_character(behaviour, cluster, means, sums.typical.means))
    without_figures = {
        "reconciled_at": time_text(census.now),
        "has_outcome": census.has_outcome,
        "site": entries(np.zeros(table.size, np.int64), 1)[0],
        "unassigned": unassigned,
        "segments": _with_ids(segments, behaviour.ids),
        "interests": _with_ids(interests, census.interest_ids),
        "features": [
            {"feature": name, "label": wording.label, "unit": wording.unit}
            for name, wording in zip(traits.weights, traits.wordings, strict=True)
        ],
        "scatter": _scatter(census, behaviour),
    }
    described = with_figures(without_figures, sums)
    name_segments(described["segments"], census.meanings)
    name_interests(described["interests"], census.interest_titles, census.earlier_interests)
    return described


def limited_to(profile: Json, pages: Vocabulary, interest_titles: dict[int, str]) -> Json:
    """A copy that mentions only these pages. If there are none, it counts no sessions either."""

    def known(names: list[str]) -> bool:
        return MISSING not in pages.find(Strings.of(names))

    profile = copy.deepcopy(profile)
    groups = [profile["site"], profile["unassigned"], *profile["segments"], *profile["interests"]]
    for entry in groups:
        entry["pages"] = [page for page in entry["pages"] if known([page["page"]])]
        entry["paths"] = [path for path in entry["paths"] if known(path["pages"])]
    name_interests(profile["interests"], interest_titles, profile["interests"])
    if not known([step.name for step in found_steps(profile) if step.kind == "page"]):
        profile["usual_steps"] = []
        for entry in (profile, *groups):
            entry["funnel"] = None
    return profile if pages.size else _without_sessions(profile | {"scatter": empty()["scatter"]})


def _without_sessions(profile: Json) -> Json:
    return with_figures(profile, sums_for(profile, [Totals()]))


def _with_ids(entries: list[Json], ids: Ints) -> list[Json]:
    """The entries of the clusters that have an id, with the id added."""
    pairs = zip(ids.tolist(), entries, strict=True)
    return [{"id": label, "name": "", **entry} for label, entry in pairs if label != UNASSIGNED]


def _character(
    behaviour: Behaviour, cluster: int, means: list[float], typical: list[float]
) -> Json:
    """What sets a segment apart from `typical`, the means of the sessions that are no bounces."""
    if cluster == behaviour.bounce:
        return {"name": "bounces", "defining": [], "relevance": {}}
    traits, weights = behaviour.space.traits, behaviour.space.weights
    names, effects = list(traits.weights), behaviour.centers[cluster] / weights
    # A centre leaves out the lesser actions of its visits, so those are taken from the means.
    effects = np.where(
        traits.is_action, np.subtract(means, typical) / behaviour.space.scale, effects
    )
    defining = [
        {
            "feature": names[trait],
            "label": traits.wordings[trait].label,
            "unit": traits.wordings[trait].unit,
            "effect": round(float(effects[trait]), 2),
        }
        for trait in np.argsort(-abs(effects), kind="stable")
        if abs(effects[trait]) >= _NOTABLE_EFFECT
    ]
    spread = behaviour.variances[cluster] / weights**2
    own, usual = (np.multiply(shares, np.subtract(1, shares)) for shares in (means, typical))
    spread = np.where(traits.is_action, own / np.maximum(usual, 1e-9), spread)
    relevance = np.where(np.greater(typical, 0), 1 - spread, 0)
    return {
        "defining": defining,
        "relevance": dict(zip(names, relevance.round(3).tolist(), strict=True)),
    }


def _scatter(census: Census, behaviour: Behaviour) -> Json:
    count = census.table.size
    rows = np.random.default_rng(0).choice(count, min(count, _SCATTER_POINTS), replace=False)
    ids = behaviour.segments(census.segments[rows]).tolist()
    traits, shown = behaviour.space.traits, census.table.sessions(rows)
    return {
        "features": list(traits.weights),
        "points": traits.plain(shown.rows, traits.features_of(shown)).round(2).tolist(),
        "segments": [None if segment == UNASSIGNED else segment for segment in ids],
    }
