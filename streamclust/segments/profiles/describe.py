"""Describes segments and interests, from the retained sessions and their labels."""

import copy
from typing import Any, NamedTuple

import numpy as np

from streamclust.cluster.graph.jaccard import Nodes
from streamclust.columns.arrays import Bools, Floats, Ints, Records
from streamclust.columns.durations import DAY, HOUR, MINUTE, SECOND
from streamclust.columns.jit import kernel
from streamclust.columns.rfc3339 import format_times
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import MISSING, Vocabulary
from streamclust.segments.labelling.behaviour import Behaviour
from streamclust.segments.labelling.labels import UNASSIGNED
from streamclust.segments.profiles import naming
from streamclust.segments.profiles.highlights import highlights
from streamclust.segments.retained import SessionTable, newest

_Z = 1.96  # Intervals are 95%.
_SCATTER_POINTS = 1000
_TIME_STEPS = (*(n * MINUTE for n in (1, 5, 15, 30)), *(n * HOUR for n in (1, 2, 4, 6, 12)), DAY)
_MAX_TIME_STEPS = 60
_SESSIONS, _NEWER, _CONVERTED, _VALUE, _VALUE_SQUARED, _TRAITS = range(6)


class Census(NamedTuple):
    """The retained sessions and their labels, as cluster numbers (not ids), or -1 for none."""

    table: SessionTable
    nodes: Nodes
    plain: Floats  # Each session's traits.
    segments: Ints
    interests: Ints
    interest_ids: Ints
    now: int
    has_outcome: bool


def empty() -> dict[str, Any]:
    """The profile of a Model that has learnt nothing."""
    nobody = _nobody([])
    return {
        "reconciled_at": None,
        "method": None,
        "agreement": None,
        "sessions": 0,
        "has_outcome": False,
        "site": nobody,
        "unassigned": nobody,
        "segments": [],
        "interests": [],
        "features": [],
        "timeline": {"start": [], "step_seconds": HOUR // SECOND, "segments": []},
        "scatter": {"features": [], "points": [], "segments": []},
        "crosstab": {"segments": [], "interests": [], "sessions": []},
    }


def profile(census: Census, behaviour: Behaviour) -> dict[str, Any]:
    """Describe the site, each segment and each interest, as JSON values."""
    table, traits = census.table, behaviour.space.traits
    names = list(traits.weights)
    shape = (len(behaviour.ids) + 1, len(census.interest_ids) + 1, _TRAITS + len(names))
    is_newer, sums = newest(table.rows["end"], table.size - table.size // 2), np.zeros(shape)
    _add_up(table.rows, is_newer, census.plain, census.segments, census.interests, sums)
    site, is_public = sums.sum(axis=(0, 1)), table.public_pages()

    def entries(sums: Floats, labels: Ints) -> list[dict[str, Any]]:
        found = highlights(table, is_public, census.nodes, labels, len(sums))
        summaries = (_summary(own, site, names, census.has_outcome) for own in sums)
        return [summary | more for summary, more in zip(summaries, found, strict=True)]

    *segments, unassigned = entries(sums.sum(axis=1), census.segments)
    *interests, _ = entries(sums.sum(axis=0), census.interests)
    but_bounces = site - sums[behaviour.bounce].sum(axis=0)
    typical = but_bounces[_TRAITS:] / max(but_bounces[_SESSIONS], 1)
    for cluster, entry in enumerate(segments):
        entry.update(_character(behaviour, cluster, entry["means"], typical))
    segments, segment_rows = _listed(segments, behaviour.ids)
    interests, interest_rows = _listed(interests, census.interest_ids)
    naming.distinguish_segments(segments, traits.wordings)
    _name_interests(interests)
    return {
        "reconciled_at": time_text(census.now),
        "sessions": table.size,
        "has_outcome": census.has_outcome,
        "site": entries(site[None], np.zeros(table.size, np.int64))[0],
        "unassigned": unassigned,
        "segments": segments,
        "interests": interests,
        "features": [
            {"feature": name, "label": wording.label, "unit": wording.unit}
            for name, wording in zip(names, traits.wordings, strict=True)
        ],
        "timeline": _timeline(census, behaviour.ids, segment_rows),
        "scatter": _scatter(census, behaviour),
        "crosstab": {
            "segments": behaviour.ids[segment_rows].tolist(),
            "interests": census.interest_ids[interest_rows].tolist(),
            "sessions": sums[segment_rows][:, interest_rows, _SESSIONS].astype(int).tolist(),
        },
    }


def limited_to(profile: dict[str, Any], pages: Vocabulary) -> dict[str, Any]:
    """A copy that mentions only these pages. If there are none, it counts no sessions either."""

    def known(names: list[str]) -> bool:
        return MISSING not in pages.find(Strings.of(names))

    profile = copy.deepcopy(profile)
    groups = [profile["site"], profile["unassigned"], *profile["segments"], *profile["interests"]]
    for entry in groups:
        entry["pages"] = [page for page in entry["pages"] if known([page["page"]])]
        entry["paths"] = [path for path in entry["paths"] if known(path["pages"])]
    _name_interests(profile["interests"])
    if not pages.size:
        for entry in groups:
            entry.update(_nobody(list(entry["means"])))
        profile |= {key: empty()[key] for key in ("sessions", "timeline", "scatter")}
        crosstab = profile["crosstab"]
        crosstab["sessions"] = [[0] * len(row) for row in crosstab["sessions"]]
    return profile


def time_text(time: int) -> str:
    """RFC 3339, in whole seconds."""
    return format_times(np.array([time // SECOND * SECOND])).text(0)


def _nobody(names: list[str]) -> dict[str, Any]:
    sums = np.zeros(_TRAITS + len(names))
    return {**_summary(sums, sums, names, False), "pages": [], "paths": []}


def _name_interests(interests: list[dict[str, Any]]) -> None:
    for entry in interests:
        entry["name"] = naming.interest_name(entry["pages"])
    naming.distinguish_interests(interests)


def _listed(entries: list[dict[str, Any]], ids: Ints) -> tuple[list[dict[str, Any]], list[int]]:
    """The entries that have an id, largest first and with the id added, and their old rows."""
    rows = np.flatnonzero(ids != UNASSIGNED).tolist()
    rows.sort(key=lambda row: (-entries[row]["sessions"], ids[row]))
    return [{"id": int(ids[row]), "name": "", **entries[row]} for row in rows], rows


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")


def _summary(sums: Floats, site: Floats, names: list[str], has_outcome: bool) -> dict[str, Any]:
    count, newer = int(sums[_SESSIONS]), sums[_NEWER]
    older_total = site[_SESSIONS] - site[_NEWER]
    trend = newer / site[_NEWER] - (count - newer) / older_total if older_total else 0.0
    means = sums[_TRAITS:] / max(count, 1)
    return {
        "sessions": count,
        "share": _rounded(count / max(site[_SESSIONS], 1)),
        "trend": _rounded(trend),
        "means": dict(zip(names, map(_rounded, means), strict=True)),
        "conversion": _conversion(sums[_CONVERTED], count) if has_outcome and count else None,
        "value": _value(sums, count) if site[_VALUE_SQUARED] and count else None,
    }


def _conversion(converted: float, count: int) -> dict[str, float]:
    """With Wilson's interval, which holds for rates near 0 too."""
    middle = (converted + _Z**2 / 2) / (count + _Z**2)
    margin = _Z * np.sqrt(converted * (count - converted) / count + _Z**2 / 4) / (count + _Z**2)
    low, high = middle - margin if converted else 0, min(middle + margin, 1)
    return {"rate": _rounded(converted / count), "low": _rounded(low), "high": _rounded(high)}


def _value(sums: Floats, count: int) -> dict[str, float]:
    mean = sums[_VALUE] / count
    margin = _Z * np.sqrt(max(sums[_VALUE_SQUARED] / count - mean**2, 0) / max(count - 1, 1))
    low = max(mean - margin, 0) if mean >= 0 else mean - margin
    return {"mean": _rounded(mean), "low": _rounded(low), "high": _rounded(mean + margin)}


def _character(
    behaviour: Behaviour, cluster: int, means: dict[str, float], typical: Floats
) -> dict[str, Any]:
    """What sets a segment apart from `typical`, the means of the sessions that are no bounces."""
    if cluster == behaviour.bounce:
        return {"name": "bounces", "defining": [], "relevance": {}}
    names, wordings, weights = list(means), behaviour.space.traits.wordings, behaviour.space.weights
    effects = behaviour.centers[cluster] / weights
    defining = [
        {
            "feature": names[trait],
            "label": wordings[trait].label,
            "unit": wordings[trait].unit,
            "value": means[names[trait]],
            "site": _rounded(typical[trait]),
            "effect": round(float(effects[trait]), 2),
        }
        for trait in np.argsort(-abs(effects), kind="stable")
        if abs(effects[trait]) >= naming.NOTABLE_EFFECT
    ]
    relevance = np.where(typical > 0, 1 - behaviour.variances[cluster] / weights**2, 0)
    return {
        "name": naming.segment_name(effects.tolist(), wordings),
        "defining": defining,
        "relevance": dict(zip(names, relevance.round(3).tolist(), strict=True)),
    }


def _timeline(census: Census, ids: Ints, listed: list[int]) -> dict[str, Any]:
    ends = np.minimum(census.table.rows["end"], census.now)
    least = (census.now - int(ends.min())) // _MAX_TIME_STEPS
    step = next((step for step in _TIME_STEPS if step > least), (least // DAY + 1) * DAY)
    first = int(ends.min()) // step
    steps, width = census.now // step - first + 1, len(ids) + 1
    cells = (ends // step - first) * width + (census.segments + 1)
    counts = np.bincount(cells, minlength=steps * width).reshape(steps, width).T.tolist()
    series = [{"id": int(ids[row]), "sessions": counts[row + 1]} for row in listed]
    return {
        "start": [time_text((first + index) * step) for index in range(steps)],
        "step_seconds": step // SECOND,
        "segments": [*series, {"id": None, "sessions": counts[0]}],
    }


def _scatter(census: Census, behaviour: Behaviour) -> dict[str, Any]:
    count = census.table.size
    rows = np.random.default_rng(0).choice(count, min(count, _SCATTER_POINTS), replace=False)
    ids = behaviour.segments(census.segments[rows]).tolist()
    return {
        "features": list(behaviour.space.traits.weights),
        "points": census.plain[rows].round(2).tolist(),
        "segments": [None if segment == UNASSIGNED else segment for segment in ids],
    }


@kernel
def _add_up(
    rows: Records, is_newer: Bools, plain: Floats, segments: Ints, interests: Ints, sums: Floats
) -> None:
    """Add each session to `sums[segment, interest]`. A label of -1 goes in the last place."""
    for at in range(len(rows)):
        cell, value = sums[segments[at], interests[at]], min(max(rows[at]["value"], -1e15), 1e15)
        cell[_SESSIONS] += 1
        cell[_NEWER] += is_newer[at]
        cell[_CONVERTED] += rows[at]["converted"]
        cell[_VALUE] += value
        cell[_VALUE_SQUARED] += value * value
        for trait in range(plain.shape[1]):
            cell[_TRAITS + trait] += plain[at, trait]
