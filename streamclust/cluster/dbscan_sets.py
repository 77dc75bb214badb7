"""DBSCAN on weighted sets, under the Jaccard distance `1 - shared items / items in either`.

Distances are compared in integers, so 2 shared items of 5 are within 0.6.
"""

from typing import NamedTuple

import numpy as np

from consumers.arrays import Bools, Codes, Floats, Ints, offsets_of, ranges
from consumers.jit import inlined, kernel
from streamclust.cluster.dbscan import smallest_eps, suggest_min_samples
from streamclust.cluster.jaccard import as_fraction, component_roots
from streamclust.cluster.points import NOISE, renumber
from streamclust.cluster.sets import Sets

_EPS_STEPS = [step / 20 for step in range(1, 20)]
_UNREACHED = np.iinfo(np.int64).max


class SetDbscanFit(NamedTuple):
    eps: float
    min_samples: float
    cores: Sets
    clusters: Ints  # The cluster of each core set.

    def label(self, sets: Sets) -> Ints:
        """The lowest-numbered cluster with a core set within eps of each of `sets`, or noise."""
        lowest = _survey(sets, self.cores, self.clusters, self.eps, np.inf)[1]
        return np.where(lowest == _UNREACHED, NOISE, lowest)


class _Search(NamedTuple):
    """Similar sets share one of the rarest few items of each, their prefixes."""

    prefixes: Sets  # Of the queries.
    postings: Sets  # For each item, the targets that have it in their prefix.
    numerator: int  # Of the least similarity.
    denominator: int
    enough: float  # A query stops once it has found this weight.


def fit_set_dbscan(
    sets: Sets, eps: float | None = None, min_samples: float | None = None
) -> tuple[SetDbscanFit, Ints, Bools]:
    """As `fit_dbscan`, for sets that are not empty. A suggested eps is a multiple of 0.05."""
    enough = suggest_min_samples(sets.weights) if min_samples is None else float(min_samples)

    def fit_at(eps: float) -> tuple[SetDbscanFit, Ints, Bools]:
        core = _survey(sets, sets, np.zeros(sets.size, np.int64), eps, enough)[0] >= enough
        cores = sets.take(np.flatnonzero(core))
        clusters = renumber(component_roots(cores, 1 - eps).astype(np.int64))
        fit, labels = SetDbscanFit(eps, enough, cores, clusters), np.empty(sets.size, np.int64)
        labels[core], labels[~core] = clusters, fit.label(sets.take(np.flatnonzero(~core)))
        return fit, labels, core

    if eps is None:
        eps = smallest_eps(_EPS_STEPS, lambda eps: fit_at(eps)[1], sets.weights)
    if not 0 <= eps < 1:
        raise ValueError(f"a Jaccard eps must be at least 0 and below 1, not {eps:g}")
    return fit_at(eps)


def _survey(
    queries: Sets, targets: Sets, labels: Ints, eps: float, enough: float
) -> tuple[Floats, Ints]:
    """The weight of the targets within `eps` of each query, and the lowest of their labels."""
    ratio = as_fraction(1 - eps)
    counts = np.bincount(targets.items, minlength=queries.items.max(initial=0) + 1)
    ranks = np.argsort(np.argsort(counts, kind="stable"))
    posted = _prefixes(targets, ranks, *ratio)
    owners = np.repeat(np.arange(targets.size, dtype=np.int32), posted.lengths)
    lengths = np.bincount(posted.items, minlength=len(ranks))
    postings = Sets(offsets_of(lengths), owners[np.argsort(posted.items)], np.ones(len(ranks)))
    search = _Search(_prefixes(queries, ranks, *ratio), postings, *ratio, enough)
    return _scan(search, queries, targets, labels)


def _prefixes(sets: Sets, ranks: Ints, numerator: int, denominator: int) -> Sets:
    owners = np.repeat(np.arange(sets.size), sets.lengths)
    items: Codes = sets.items[np.argsort(owners * len(ranks) + ranks[sets.items])]
    lengths = sets.lengths * (denominator - numerator) // denominator + 1
    starts = sets.offsets[:-1]
    return Sets(offsets_of(lengths), items[ranges(starts, starts + lengths)], sets.weights)


@inlined
def _count_marked(sets: Sets, row: int, marks: Ints, mark: int) -> int:
    shared = 0
    for at in range(sets.offsets[row], sets.offsets[row + 1]):
        shared += marks[sets.items[at]] == mark
    return shared


@kernel
def _scan(search: _Search, queries: Sets, targets: Sets, labels: Ints) -> tuple[Floats, Ints]:
    prefixes, postings, numerator, denominator, enough = search
    found, lowest = np.zeros(len(queries.weights)), np.full(len(queries.weights), _UNREACHED)
    # For each item and each target, the last query that had it or tried it.
    marks, tried = np.full(len(postings.weights), -1), np.full(len(targets.weights), -1)
    for query in range(len(found)):
        length = queries.offsets[query + 1] - queries.offsets[query]
        for at in range(queries.offsets[query], queries.offsets[query + 1]):
            marks[queries.items[at]] = query
        for item in prefixes.items[prefixes.offsets[query] : prefixes.offsets[query + 1]]:
            for posting in range(postings.offsets[item], postings.offsets[item + 1]):
                target = postings.items[posting]
                if found[query] >= enough:
                    break
                if tried[target] == query:
                    continue
                tried[target] = query
                shared = _count_marked(targets, target, marks, query)
                either = length + targets.offsets[target + 1] - targets.offsets[target] - shared
                if shared * denominator >= either * numerator:
                    found[query] += targets.weights[target]
                    lowest[query] = min(lowest[query], labels[target])
    return found, lowest
