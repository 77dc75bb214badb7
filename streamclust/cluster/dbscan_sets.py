"""DBSCAN on weighted sets, under the Jaccard distance `1 - shared items / items in either`.

Distances are compared in integers, so 2 shared items of 5 are within 0.6.
"""

from typing import NamedTuple

import numpy as np

from consumers.arrays import Bools, Codes, Floats, Ints, offsets_of, ranges
from consumers.jit import inlined, kernel
from streamclust.cluster.dbscan import is_tidy, smallest_eps, suggest_min_samples, thinned
from streamclust.cluster.jaccard import as_fraction, component_roots
from streamclust.cluster.points import NOISE, renumber
from streamclust.cluster.sets import Sets

_EPS_STEPS = [step / 20 for step in range(1, 20)]
_COMPARED = 1 << 31  # More hits than any set has items.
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
    """A set that is similar to a query has some of the query's rarest few items, its prefix."""

    prefixes: Sets  # Of the queries.
    postings: Sets  # For each item, the targets that have it.
    sizes: Ints  # Of the targets.
    numerator: int  # Of the least similarity.
    denominator: int
    enough: float  # A query stops once it has found this weight.


def fit_set_dbscan(
    sets: Sets, eps: float | None = None, min_samples: float | None = None
) -> tuple[SetDbscanFit, Ints, Bools]:
    """As `fit_dbscan`, for sets that are not empty. A suggested eps is a multiple of 0.05."""
    enough = suggest_min_samples(sets.weights) if min_samples is None else float(min_samples)
    if eps is not None:
        if not 0 <= eps < 1:
            raise ValueError(f"a Jaccard eps must be at least 0 and below 1, not {eps:g}")
        return _fit(sets, eps, enough)
    rows, weights, enough_sampled = thinned(sets.weights, enough)
    sample = sets.take(rows)._replace(weights=weights)
    first = smallest_eps(_EPS_STEPS, lambda eps: _fit(sample, eps, enough_sampled)[1], weights)
    for step in _EPS_STEPS[_EPS_STEPS.index(first) :]:  # The sample may have flattered it.
        fit, labels, core = _fit(sets, step, enough)
        if is_tidy(labels, sets.weights):
            break
    return fit, labels, core


def _fit(sets: Sets, eps: float, enough: float) -> tuple[SetDbscanFit, Ints, Bools]:
    core = _survey(sets, sets, np.zeros(sets.size, np.int64), eps, enough)[0] >= enough
    cores = sets.take(np.flatnonzero(core))
    clusters = renumber(component_roots(cores, 1 - eps).astype(np.int64))
    fit, labels = SetDbscanFit(eps, enough, cores, clusters), np.empty(sets.size, np.int64)
    labels[core], labels[~core] = clusters, fit.label(sets.take(np.flatnonzero(~core)))
    return fit, labels, core


def _survey(
    queries: Sets, targets: Sets, labels: Ints, eps: float, enough: float
) -> tuple[Floats, Ints]:
    """The weight of the targets within `eps` of each query, and the lowest of their labels."""
    ratio = as_fraction(1 - eps)
    counts = np.bincount(targets.items, minlength=queries.items.max(initial=0) + 1)
    ranks = np.argsort(np.argsort(counts, kind="stable"))
    owners = np.repeat(np.arange(targets.size, dtype=np.int32), targets.lengths)
    by_item = owners[np.argsort(targets.items, kind="stable")]
    postings = Sets(offsets_of(counts), by_item, np.ones(len(ranks)))
    search = _Search(_prefixes(queries, ranks, *ratio), postings, targets.lengths, *ratio, enough)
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
    prefixes, postings, sizes, numerator, denominator, enough = search
    scale = numerator + denominator  # Similar: shared * scale >= both lengths * numerator.
    found, lowest = np.zeros(len(queries.weights)), np.full(len(queries.weights), _UNREACHED)
    marks = np.full(len(postings.weights), -1)  # For each item, the last query that had it.
    hits = np.zeros(len(targets.weights), np.int64)  # Above `base`, those of the current prefix.
    for query in range(len(found)):
        base, length = query << 32, queries.offsets[query + 1] - queries.offsets[query]
        for at in range(queries.offsets[query], queries.offsets[query + 1]):
            marks[queries.items[at]] = query
        prefix = prefixes.items[prefixes.offsets[query] : prefixes.offsets[query + 1]]
        unseen = length - len(prefix)
        for item in prefix:
            for target in postings.items[postings.offsets[item] : postings.offsets[item + 1]]:
                hits[target] = max(hits[target], base) + 1
                most, size = hits[target] - base + unseen, sizes[target]
                needed = (length + size) * numerator
                if (min(most, size) * scale < needed) | (most > _COMPARED):
                    continue
                hits[target] = base + _COMPARED
                if _count_marked(targets, target, marks, query) * scale >= needed:
                    found[query] += targets.weights[target]
                    lowest[query] = min(lowest[query], labels[target])
                    if found[query] >= enough:
                        break
            if found[query] >= enough:
                break
    return found, lowest
