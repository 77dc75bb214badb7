"""Finds when a site last began or ceased to track the outcome, or an event that leads to it."""

import numpy as np

from streamclust.columns.arrays import Bools, Floats

_CUTS = 200  # How many times of change are tried.
_EVIDENCE = 15.0  # A log-likelihood ratio that chance alone all but never reaches.
_FACTOR = 5  # Visitors' habits don't change a rate by this much within days.


def last_change(converted: Bools, had_events: Bools, weights: Floats) -> int:
    """How many sessions came before the last change, or 0 if there was none.

    Sessions are in order of time, and `had_events` has a column for each name. Events are judged
    among the sessions that converted, since one that few of those have can't matter much.

    >>> converted, carts = np.arange(1000) % 5 == 0, np.arange(1000)[:, None] >= 600
    >>> [last_change(converted, had, np.ones(1000)) for had in (carts, ~carts, carts | True)]
    [600, 600, 0]
    """
    buyers = np.flatnonzero(converted)
    weights = weights / weights[buyers].mean()
    of_events = _last_jump(had_events[buyers], weights[buyers])
    of_outcome = _last_jump(converted[:, None], weights)
    return max(of_outcome, int(buyers[of_events]) if of_events else 0)


def _last_jump(happened: Bools, weights: Floats) -> int:
    """The latest row at which the rate of any column jumped or fell, or else 0."""
    cuts = np.unique(np.arange(1, _CUTS) * len(weights) // _CUTS)
    cuts = cuts[cuts > 0]
    hits, sizes = np.cumsum(happened * weights[:, None], axis=0), np.cumsum(weights)[:, None]
    before, whole = (hits[cuts - 1], sizes[cuts - 1]), (hits[-1], sizes[-1])
    after = whole[0] - before[0], whole[1] - before[1]
    evidence = _log_likelihood(*before) + _log_likelihood(*after) - _log_likelihood(*whole)
    best = evidence.argmax(axis=0), np.arange(happened.shape[1])
    low, high = np.sort([np.divide(*before)[best], np.divide(*after)[best]], axis=0)
    is_change = (evidence[best] > _EVIDENCE) & (high > _FACTOR * low)
    return int(cuts[best[0]][is_change].max(initial=0))


def _log_likelihood(hits: Floats, size: Floats) -> Floats:
    rate = (hits / size).clip(1e-12, 1 - 1e-12)
    return np.asarray(hits * np.log(rate) + (size - hits) * np.log1p(-rate))
