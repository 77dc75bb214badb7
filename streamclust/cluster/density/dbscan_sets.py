"""DBSCAN on weighted sets, under the Jaccard distance `1 - shared items / items in either`.

Distances are compared in integers, so 2 shared items of 5 are within 0.6.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from streamclust.cluster.density.dbscan import is_usable, smallest_eps, suggest_min_samples, thinned
from streamclust.cluster.graph.jaccard import as_fraction, component_roots
from streamclust.cluster.points import NOISE, renumber
from streamclust.cluster.sets import Sets, count_marked
from streamclust.columns.arrays import Bools, Codes, Floats, Ints, offsets_of
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.strings import u64
from streamclust.columns.threads import on_every_core

_EPS_STEPS = [step / 20 for step in range(1, 20)]
_COMPARED = 1 << 31  # Marks a target as compared already: more hits than any set has items.
_POSTINGS_PER_COMPARISON = 8  # Comparing two sets costs about as much as counting these.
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
    """An inverted index of the target sets, and what a query looks for in it.

    A set that is similar to a query must have one of the query's few rarest items, which are called
    its prefix. So only the postings of those items are read.
    """

    offsets: Ints  # Of each item's postings.
    postings: Codes  # [posting, (a target that has the item, the size of that target)]
    targets: Sets
    labels: Ints  # Of the targets.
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
    # The first eps was judged on a sample, and may be too small for all the sets.
    for step in _EPS_STEPS[_EPS_STEPS.index(first) :]:
        fit, labels, core = _fit(sets, step, enough)
        if is_usable(labels, sets.weights):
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
    counts = np.bincount(targets.items, minlength=queries.items.max(initial=0) + 1)
    owners = _owners(targets)[np.argsort(targets.items, kind="stable")]
    postings = np.column_stack([owners, targets.lengths[owners]]).astype(np.int32)
    search = _Search(offsets_of(counts), postings, targets, labels, *as_fraction(1 - eps), enough)
    rarest_first = np.lexsort((counts[queries.items], _owners(queries)))
    queries = queries._replace(items=queries.items[rarest_first])
    parts = np.array_split(np.arange(queries.size), 1 + min(queries.size // 4096, 64))
    found, lowest = zip(*on_every_core(partial(_scan, search, queries), parts), strict=True)
    return np.concatenate(found), np.concatenate(lowest)


def _owners(sets: Sets) -> Ints:
    return np.repeat(np.arange(sets.size), sets.lengths)


@inlined
def _prefix_length(search: _Search, items: Codes) -> int:
    """How many of a query's items to look up.

    That is enough to find every similar set, and more while reading their postings is cheaper than
    comparing sets.
    """
    needed = len(items) * (search.denominator - search.numerator) // search.denominator + 1
    postings = 0
    for at in range(len(items)):
        more = search.offsets[items[at] + 1] - search.offsets[items[at]]
        if at >= needed and more > _POSTINGS_PER_COMPARISON * postings:
            return at
        postings += more if at < needed else 0
    return len(items)


@inlined
def _neighbours(
    search: _Search, query: int, items: Codes, marks: Ints, hits: Ints
) -> tuple[float, int]:
    """The weight of the targets that are similar to one query, and their lowest label.

    `hits` counts the prefix items that each target has. A target is compared in full once its hits
    and the items outside the prefix could make it similar.
    """
    offsets, postings, targets, labels, numerator, denominator, enough = search
    scale = numerator + denominator  # Sets are similar if shared * scale >= lengths * numerator.
    prefix = _prefix_length(search, items)
    base, unseen = query << 32, len(items) - prefix  # Hits below `base` are an earlier query's.
    found, lowest = 0.0, _UNREACHED
    for at in range(prefix):
        for posting in range(u64(offsets[items[at]]), u64(offsets[items[at] + 1])):
            target, size = np.uint32(postings[posting, 0]), postings[posting, 1]
            hits[target] = count = max(hits[target], base) + 1
            most, needed = count - base + unseen, (len(items) + size) * numerator
            if (min(most, size) * scale >= needed) & (most < _COMPARED):
                hits[target] = base + _COMPARED
                if not unseen or count_marked(targets, target, marks, query) * scale >= needed:
                    found, lowest = found + targets.weights[target], min(lowest, labels[target])
                    if found >= enough:
                        return found, lowest
    return found, lowest


@kernel
def _scan(search: _Search, queries: Sets, rows: Ints) -> tuple[Floats, Ints]:
    """Run `_neighbours` for the queries at `rows`, which must be in rising order."""
    found, lowest = np.zeros(len(rows)), np.zeros(len(rows), np.int64)
    marks = np.full(len(search.offsets), -1)  # For each item, the last query with it.
    hits = np.zeros(len(search.labels), np.int64)
    for at, query in enumerate(rows):
        items = queries.items[queries.offsets[query] : queries.offsets[query + 1]]
        for item in items:
            marks[item] = query
        found[at], lowest[at] = _neighbours(search, query, items, marks, hits)
    return found, lowest
