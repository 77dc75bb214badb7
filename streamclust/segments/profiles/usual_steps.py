"""Finds the steps that usually lead to the outcome, with no settings.

A step is an event or a page that most converting visitors had before the outcome, and that far
fewer other visits have. A step that was chosen before stays on weaker evidence, and keeps its
place, so that the funnel can be compared from day to day.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Bools, Ints
from streamclust.columns.strings import Strings
from streamclust.formats.catalog.usual import Kind
from streamclust.segments.labelling.wording import UNRANKED, deed_of, rank_of
from streamclust.segments.retained import SessionTable
from streamclust.sessions.batch import Sessions
from streamclust.sessions.patterns import fits, page_spellings
from streamclust.settings.features import CONVERTED, Match, Step, StepKind

_MAX_STEPS = 5  # Before the outcome.
_MIN_CONVERTERS = 10  # Visitors. Most of them share a step, so its name identifies nobody.
_CONVERTERS, _OTHERS = 2000, 20_000  # The sizes of the samples.
_CANDIDATES = 32
_LONGEST_NAME = 300
_CHECKOUT = deed_of("begin_checkout")  # The one deed that has several steps.


class _Evidence(NamedTuple):
    """What it takes to be a step."""

    share: float  # The least share of the converting visits that have it.
    lift: float  # How many times commoner it must be in them than in the other visits.
    overlap: float  # Of the visits with it or with another step, the most that may have both.


_TO_JOIN, _TO_STAY = _Evidence(0.6, 2, 0.85), _Evidence(0.3, 1.3, 0.97)
_TO_OVERTAKE = 1 / 3  # Two steps change places once the new order leads by this share of visits.


class _Occurrences(NamedTuple):
    """The events or the pages of a sample's sessions, each session's in order of first coming."""

    kind: StepKind
    offsets: Ints
    codes: Ints
    names: Strings
    may_be_step: Bools  # This and the next are by name.
    is_outcome: Bools


def usual_steps(table: SessionTable, outcome: Match, before: Sequence[Step]) -> tuple[Step, ...]:
    """The steps in their usual order and then the outcome, or none. `before` are the last found."""
    converted = table.rows["converted"]
    newest_first = np.flatnonzero(converted)[::-1]
    _, one_each = np.unique(table.visitors[newest_first], return_index=True)
    if len(one_each) < _MIN_CONVERTERS:
        return tuple(before)
    converters, others = newest_first[np.sort(one_each)[:_CONVERTERS]], np.flatnonzero(~converted)
    rows = np.concatenate([converters, others[:: 1 + len(others) // _OTHERS]])
    sample, counts = table.sessions(rows), np.bincount(converted, minlength=2)
    # How many of the table's sessions each of the sample's stands for.
    sampled = converted[rows].astype(np.int64)
    weights = counts[sampled] / np.bincount(sampled)[sampled]
    steps = _chosen(_events(sample, outcome), len(converters), weights, before)
    if len(steps) < 2:
        pages = _chosen(_pages(sample, outcome), len(converters), weights, before)
        steps = max(steps, pages, key=len)
    return (*steps, CONVERTED) if steps else ()


def _events(sample: Sessions, outcome: Match) -> _Occurrences:
    offsets, entries, names = sample.counts.compact()
    kinds = entries["kind"]

    def has_kind(kind: Kind) -> Bools:
        return np.bincount(entries["name"][kinds == kind], minlength=names.size) > 0

    # A tracker sends `view_item` by itself, but it still says what the visitor looked at.
    is_deed, automatic = has_kind(Kind.ACTION), np.flatnonzero(has_kind(Kind.AUTOMATIC))
    is_deed[automatic] |= np.array(
        [rank_of(name) != UNRANKED for name in names.take(automatic).to_list()], np.bool_
    )
    is_outcome = has_kind(Kind.ORDER) if outcome == Match() else fits(names, outcome.event)
    codes = entries["name"].astype(np.int64)
    return _Occurrences("event", offsets, codes, names, is_deed, is_outcome)


def _pages(sample: Sessions, outcome: Match) -> _Occurrences:
    used, codes = np.unique(sample.pages, return_inverse=True)
    names = sample.page_names.take(used)
    is_outcome = fits(names, page_spellings(() if outcome.event else outcome.page))
    return _Occurrences("page", sample.page_offsets, codes, names, names.lengths > 0, is_outcome)


def _chosen(
    found: _Occurrences, converters: int, weights: np.ndarray, before: Sequence[Step]
) -> list[Step]:
    """The steps of one kind. The sample begins with the sessions of the `converters`."""
    candidates, firsts, outcomes = _first_places(found, converters)
    has, converted = firsts < np.inf, np.arange(len(firsts)) < converters
    shares = (firsts[:converters] < outcomes[:converters, None]).mean(axis=0)
    elsewhere = has[converters:].sum(axis=0) / max(len(has) - converters, 1)

    def overlap(one: Bools, other: Bools) -> float:
        return float(weights[one & other].sum() / weights[one | other].sum())

    def precedence(at: int) -> tuple[bool, float, int, str]:
        step = candidates[at]
        return step not in before, -round(shares[at], 1), rank_of(step.name), step.name

    chosen: list[int] = []
    for at in sorted(range(len(candidates)), key=precedence):
        step, share, own = candidates[at], shares[at], has[:, at]
        needed = _TO_STAY if step in before else _TO_JOIN
        doubt = 0 if step in before else np.sqrt(share * (1 - share) / converters)
        if share - doubt < needed.share or share < needed.lift * elsewhere[at]:
            continue
        # The sessions don't show whether a page came before an order or after it. A page that
        # hardly any others have, such as a receipt, is the outcome under another name.
        is_outcome = overlap(own, converted) > needed.overlap
        is_repeat = any(
            _is_same_deed(step, candidates[other]) or overlap(own, has[:, other]) > needed.overlap
            for other in chosen
        )
        if not (is_outcome or is_repeat) and len(chosen) < _MAX_STEPS:
            chosen.append(at)
    return _in_order([candidates[at] for at in chosen], firsts[:converters, chosen], before)


def _first_places(
    found: _Occurrences, converters: int
) -> tuple[list[Step], np.ndarray, np.ndarray]:
    """The candidates, and where each of them and the outcome first came in each session.

    The place is infinite where it never came.
    """
    _, offsets, codes, names, may_be_step, is_outcome = found
    owners = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    pairs = np.unique((owners * names.size + codes)[: offsets[converters]])
    sessions = np.bincount(pairs % max(names.size, 1), minlength=names.size)
    sessions[~may_be_step | is_outcome | (names.lengths > _LONGEST_NAME)] = 0
    common = np.flatnonzero(sessions >= _TO_STAY.share * converters)
    ranked = sorted(zip(-sessions[common], names.take(common).to_list(), common, strict=True))
    # In a step's name, a star would stand for any text.
    named = {name: code for _, name, code in ranked[:_CANDIDATES] if "*" not in name}
    columns = np.where(is_outcome, len(named), -1)
    columns[[*named.values()]] = np.arange(len(named))
    firsts = np.full((len(offsets) - 1, len(named) + 1), np.inf)
    places = np.flatnonzero(columns[codes] >= 0)
    np.minimum.at(firsts, (owners[places], columns[codes[places]]), places)
    return [Step(found.kind, name) for name in named], firsts[:, :-1], firsts[:, -1]


def _is_same_deed(one: Step, other: Step) -> bool:
    return one.kind == "event" and deed_of(one.name) == deed_of(other.name) != _CHECKOUT


def _in_order(steps: list[Step], firsts: np.ndarray, before: Sequence[Step]) -> list[Step]:
    """Sorted by how many of the others each usually follows, in the visits that have both."""

    def follows(one: int, other: int) -> bool:
        both = firsts[np.isfinite(firsts[:, [one, other]]).all(axis=1)]
        lead = np.sign(both[:, one] - both[:, other]).sum() / max(len(both), 1)
        if steps[one] in before and steps[other] in before:
            lead += _TO_OVERTAKE * np.sign(before.index(steps[one]) - before.index(steps[other]))
        return bool(lead > 0)

    places = range(len(steps))
    order = sorted(places, key=lambda one: sum(follows(one, other) for other in places))
    return [steps[at] for at in order]
