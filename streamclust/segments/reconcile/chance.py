"""Fits the chance of converting, to moments of the retained sessions from before their outcome.

A moment's weight depends only on what had happened by then. Samples favour the rare outcome and
long sessions, and each member is weighted by the inverse of its chance of being drawn. So neither
the weights nor the sampling bend the fitted chances, at any length of session.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import permutations

import numpy as np

from streamclust.columns.arrays import Bools, Codes, Floats, Ints, Records
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import by_first_use
from streamclust.segments.labelling.chance import Chance
from streamclust.segments.labelling.moments import (
    ERAS,
    GROUPS,
    MAX_EVENTS,
    MAX_PAGES,
    Inputs,
    moments_before_outcome,
)
from streamclust.segments.reconcile.logistic import calibrate, fit_logistic
from streamclust.segments.reconcile.tracking import last_change
from streamclust.segments.retained import SessionTable
from streamclust.sessions.batch import Sessions
from streamclust.sessions.counts import ALL_EVENTS, CATEGORY

MIN_OUTCOMES = 30  # It takes so many sessions with the outcome, and as many without.

_SESSIONS = 30_000
_MOMENTS = 50_000
_MIN_SESSIONS = 10  # A page or an event that fewer sessions had gets no inputs.

# How far from zero the coefficients of each group are expected to lie: the lasting ones, and those
# that fade. These were chosen on a real shop, and matter less the more outcomes a site has.
_SPREADS = {
    "constant": (100, 0.5),
    "era": (0.1, 0),
    "device": (0.1, 0),
    "channel": (0.3, 0.5),
    "time_of_day": (0.1, 0),
    "history": (0.5, 0.5),
    "size": (0.5, 0.3),
    "length": (0.2, 0),
    "event_count": (0.25, 0.3),
    "event_had": (0.15, 0),
    "event_on_this_page": (0.15, 0.2),
    "page_seen": (0.18, 0),
    "first_page": (0.05, 0.4),
    "last_page": (0.3, 0),
}


def fit_chance(table: SessionTable, is_usual: Bools) -> Chance | None:
    """Learn from the rows marked in `is_usual`. With too few outcomes, there is no chance."""
    if np.count_nonzero(table.rows["converted"]) < MIN_OUTCOMES:
        return None
    random = np.random.default_rng(0)
    rows = np.flatnonzero(is_usual & (np.diff(table.step_offsets) > 0))
    converted = table.rows["converted"][rows]
    if not _are_enough(converted):
        return None
    sizes = np.sqrt(table.rows["events"][rows])
    drawn, weights = _sample(sizes, converted, _SESSIONS, random)
    sessions = _compact_sessions(table, rows[drawn])
    moments = moments_before_outcome(sessions.steps)
    if not _are_enough(moments["converts"][np.diff(moments["session"], prepend=-1) > 0]):
        return None

    pages, page_names = _common_pages(sessions)
    events, event_names = _common_events(sessions)
    eras, relevance = _eras(sessions, events, weights)
    # A sample holds no more evidence than its own outcomes, however many it stands for.
    weights *= relevance / weights[sessions.rows["converted"]].mean()
    weights = weights[moments["session"]] * _importance(moments)
    drawn, factors = _sample(
        weights * (5 + moments["views"]), moments["converts"], _MOMENTS, random
    )
    inputs_of = partial(Inputs.of, sessions, pages=pages, events=events, eras=eras)
    fitted = _fit(inputs_of, moments.take(drawn), weights[drawn] * factors)
    return Chance(page_names, event_names, *fitted)


def _fit(
    inputs_of: Callable[[Records], Inputs], moments: Records, weights: Floats
) -> tuple[Floats, Floats]:
    """The coefficients and their calibration.

    A regression is too sure of the sessions that it has learnt from. So it is calibrated by what
    a fit to each half of the sessions says of the other half.
    """
    spreads = np.repeat([_SPREADS[group] for group in GROUPS], list(GROUPS.values()), axis=0)
    outcomes, unseen = moments["converts"], np.empty(len(moments))
    # Each half gets every other session of those that converted, and of those that did not.
    is_first = np.diff(moments["session"], prepend=-1) > 0
    turns = np.where(outcomes, np.cumsum(is_first & outcomes), np.cumsum(is_first & ~outcomes))
    halves = [np.flatnonzero(turns % 2 == half) for half in (0, 1)]
    parts = [(rows, inputs_of(moments.take(rows))) for rows in halves]
    for (rows, inputs), (others, other_inputs) in permutations(parts):
        coefficients = fit_logistic(inputs, outcomes[rows], weights[rows], spreads)
        unseen[others] = other_inputs.log_odds(coefficients)
    coefficients = fit_logistic(inputs_of(moments), outcomes, weights, spreads)
    return coefficients, calibrate(unseen, outcomes, weights)


def _are_enough(converted: Bools) -> bool:
    return bool(MIN_OUTCOMES <= np.count_nonzero(converted) <= len(converted) - MIN_OUTCOMES)


def _sample(
    sizes: Floats, converted: Bools, count: int, random: np.random.Generator
) -> tuple[Ints, Floats]:
    """About `count` rows or fewer, and how many each stands for.

    A third go to the rows that converted, and within each kind rows are drawn by their `sizes`.
    """
    if len(sizes) <= count:
        return np.arange(len(sizes)), np.ones(len(sizes))
    kinds = converted.astype(np.intp)
    rates = count * np.array([2, 1]) / 3 / np.bincount(kinds, sizes)
    chances = np.minimum(sizes * rates[kinds], 1)
    drawn = np.flatnonzero(random.random(len(sizes)) < chances)
    return drawn, 1 / chances[drawn]


def _importance(moments: Records) -> Floats:
    """A session's moments share one outcome, so the later ones add ever less evidence.

    Sites mostly ask as a page loads, so those moments count most.
    """
    since_view = moments["since_view"]
    shares = np.where(since_view == 0, 1.2, 0.4 / np.maximum(since_view, 1))
    return np.asarray(shares / np.maximum(moments["views"], 1))


def _eras(sessions: Sessions, events: Codes, weights: Floats) -> tuple[Ints, Floats]:
    """How many eras ago each session was, and how much it says about the present.

    Each earlier era may have had its own rate of converting, so the fit follows the newest. After
    a change in what is tracked, the sessions from before fade as outcomes since then come in.
    """
    order, converted = np.argsort(sessions.rows["end"], kind="stable"), sessions.rows["converted"]
    had = sessions.counts.of_events(events, MAX_EVENTS, np.full(len(sessions), ALL_EVENTS)) > 0
    change = last_change(converted[order], had[order], weights[order])
    eras, relevance = np.empty(len(order), np.int64), np.ones(len(order))
    eras[order] = np.minimum(ERAS * (1 - np.cumsum(weights[order]) / weights.sum()), ERAS - 1)
    eras[order[:change]] += 1
    since = int(converted[order[change:]].sum())
    relevance[order[:change]] = (MIN_OUTCOMES / max(since, MIN_OUTCOMES)) ** 2
    return eras, relevance


def _compact_sessions(table: SessionTable, rows: Ints) -> Sessions:
    """With their steps, and with names in an order that owes nothing to the other sessions."""
    sessions = table.sessions(rows)
    pages, used = by_first_use(sessions.pages, sessions.page_names.size)
    names, counts = sessions.page_names.take(used), sessions.counts.compact()
    return replace(
        sessions, pages=pages, page_names=names, counts=counts, steps=table.steps.take(rows)
    )


def _common_pages(sessions: Sessions) -> tuple[Codes, Strings]:
    names, viewers = sessions.page_names, np.arange(len(sessions))
    viewers = np.repeat(viewers, np.diff(sessions.page_offsets))
    pairs = np.sort(viewers * names.size + sessions.pages)
    return _commonest(pairs[np.diff(pairs, prepend=-1) > 0] % max(names.size, 1), names, MAX_PAGES)


def _common_events(sessions: Sessions) -> tuple[Codes, Strings]:
    _, entries, names = sessions.counts
    return _commonest(entries["name"][entries["kind"] != CATEGORY], names, MAX_EVENTS)


def _commonest(codes: Ints, names: Strings, limit: int) -> tuple[Codes, Strings]:
    """Each name's place among the commonest of `codes`, or else -1, and those names."""
    sizes = np.bincount(codes, minlength=names.size)
    chosen = np.argsort(-sizes, kind="stable")[:limit]
    chosen, places = chosen[sizes[chosen] >= _MIN_SESSIONS], np.full(names.size, -1, np.int32)
    places[chosen] = np.arange(len(chosen))
    return places, names.take(chosen).compact()
