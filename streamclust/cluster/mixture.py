"""Interests: a mixture of multinomials over weighted sets of pages."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from consumers.arrays import Codes, Floats, Ints, grown, offsets_of, ranges
from streamclust.cluster.mixture_search import Search
from streamclust.cluster.multinomials import (
    MAX_LENGTH,
    Pages,
    Reading,
    Tally,
    empty_tally,
    padded,
    read,
)
from streamclust.cluster.points import weighted_sample
from streamclust.cluster.sets import Sets, as_sequences
from streamclust.state import State

NO_INTEREST = -1

MAX_PAGES = 50_000
_FITTED_PAGES = 40_000  # Leaves room for the pages that appear before the next fit.
_SAMPLE = 20_000  # The most sets that the search for interests looks at.

_NO_READING = Reading(np.empty(0, np.int32), np.empty(0), np.empty((0, 0)))
_NO_TALLY = empty_tally(0, 0)


@dataclass(frozen=True, eq=False)
class Mixture:
    """How often each interest views each page. It never changes, so threads may share it."""

    items: Codes  # The caller's code of each modelled page.
    counts: Floats  # [page, interest]
    priors: Floats  # The odds of each interest before any page is seen.
    sizes: Floats  # The sessions of each interest.

    @property
    def count(self) -> int:
        return len(self.sizes)

    def assign(self, offsets: Ints, items: Codes) -> tuple[Codes, Floats]:
        """The likeliest interest of each sequence and its probability; -1 if no page is known."""
        rows = len(offsets) - 1
        labels, chances = np.full(rows, NO_INTEREST, np.int32), np.zeros(rows)
        self._read(offsets, items, _NO_READING._replace(labels=labels, chances=chances))
        return labels, chances

    def probabilities(self, offsets: Ints, items: Codes) -> Floats:
        """The probability of every interest for each sequence."""
        shares = np.zeros((len(offsets) - 1, self.count))
        self._read(offsets, items, _NO_READING._replace(shares=shares))
        return shares

    def with_items(self, codes: Codes) -> Mixture:
        """The same mixture with `codes` in place of `items`. A code of -1 drops the page."""
        kept = codes >= 0
        counts = self.counts if kept.all() else self.counts[kept]
        return Mixture(codes[kept].astype(np.int32), counts, self.priors, self.sizes)

    def to_state(self) -> State:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @staticmethod
    def from_state(state: State) -> Mixture:
        return Mixture(**state)

    @cached_property
    def _tables(self) -> tuple[Tally, Pages]:
        return _tally_of(self), _pages_of(self.items)

    def _read(self, offsets: Ints, items: Codes, reading: Reading) -> None:
        if self.count:
            read(
                *self._tables, Sets(*as_sequences(offsets, items), np.empty(0)), reading, _NO_TALLY
            )


class OnlineMixture:
    """Carries a mixture on, session by session. New pages join it up to `MAX_PAGES`."""

    def __init__(self, mixture: Mixture) -> None:
        self._count = mixture.count
        self._tally, self._pages = _tally_of(mixture), _pages_of(mixture.items)

    @property
    def mixture(self) -> Mixture:
        items = self._pages.items[: self._pages.count[0]]
        return _mixture_of(self._tally, items, self._count)

    def learn(self, offsets: Ints, items: Codes) -> None:
        """Count each sequence of items for the interests, by how likely each is so far."""
        if self._count:
            sequences = Sets(*as_sequences(offsets, items), np.ones(len(offsets) - 1))
            self._make_room(sequences.items[offsets[0] : offsets[-1]])
            read(self._tally, self._pages, sequences, _NO_READING, self._tally)

    def to_state(self) -> State:
        # Running sums differ in their last digits from sums taken afresh.
        sums = self._tally.views[: self._pages.count[0]].copy(), self._tally.totals.copy()
        return {"mixture": self.mixture.to_state(), "sums": sums}

    @staticmethod
    def from_state(state: State) -> OnlineMixture:
        online = OnlineMixture(Mixture.from_state(state["mixture"]))
        online._tally.views[:], online._tally.totals[:] = state["sums"]
        return online

    def _make_room(self, items: Codes) -> None:
        rows = grown(self._pages.rows, int(items.max(initial=0)) + 1)
        needed = min(
            MAX_PAGES, self._pages.count[0] + np.count_nonzero(rows.take(items, mode="clip") == 0)
        )
        self._pages = Pages(rows, grown(self._pages.items, needed)[:MAX_PAGES], self._pages.count)
        room, (counts, views, *rest) = len(self._pages.items), self._tally
        self._tally = Tally(grown(counts, room), grown(views, room), *rest)


def fit_mixture(
    sets: Sets, count: int | None = None, start: Mixture | None = None, seed: int = 0
) -> Mixture:
    """Find `count` interests, or up to 30 by held-out likelihood, continuing those of `start`.

    There are fewer if there are too few distinct sets. The interests that remain of `start` keep
    their order, and new ones come last.

    >>> sets = Sets(np.array([0, 2, 4]), np.arange(4, dtype=np.int32), np.array([50.0, 50.0]))
    >>> fit_mixture(sets).sizes.round().tolist()
    [50.0, 50.0]
    """
    sets = Sets(*as_sequences(sets.offsets, sets.items), np.require(sets.weights, float, "CW"))
    pages = _pages_of(_most_visited(sets))
    sample = _in_rows(_sampled(sets, seed), pages)
    if not sample.size:
        return _mixture_of(_NO_TALLY, pages.items[:0], 0)
    shares = np.zeros((sample.size, 0))
    if start is not None:
        shares = start.probabilities(sample.offsets, pages.items[sample.items])
    fit = Search(sample, len(pages.items), seed).best(count, shares)
    tally = empty_tally(len(pages.items), fit.count)
    read(fit.tally, pages, sets, _NO_READING, tally)
    return _mixture_of(tally, pages.items, fit.count)


def _most_visited(sets: Sets) -> Codes:
    """The items to model. Ties go by first appearance, so that their codes play no part."""
    visits = np.bincount(sets.items, np.repeat(sets.weights, sets.lengths))
    first = np.full(len(visits), len(sets.items))
    np.minimum.at(first, sets.items, np.arange(len(sets.items)))
    items = np.flatnonzero(visits)
    return items[np.lexsort((first[items], -visits[items]))[:_FITTED_PAGES]].astype(np.int32)


def _sampled(sets: Sets, seed: int) -> Sets:
    if sets.size <= _SAMPLE:
        return sets
    rows, draws = np.unique(weighted_sample(sets.weights, _SAMPLE, seed), return_counts=True)
    return sets.take(rows)._replace(weights=draws.astype(np.float64))


def _in_rows(sets: Sets, pages: Pages) -> Sets:
    """The sets that have weight and modelled pages, as the rows of the first of those pages."""
    rows = grown(pages.rows, int(sets.items.max(initial=0)) + 1)[sets.items] - 1
    offsets = offsets_of(rows >= 0)[sets.offsets]
    kept = (np.diff(offsets) > 0) & (sets.weights > 0)
    starts, lengths = offsets[:-1][kept], np.diff(offsets)[kept].clip(max=MAX_LENGTH)
    rows = rows[rows >= 0][ranges(starts, starts + lengths)]
    return Sets(offsets_of(lengths), rows, sets.weights[kept])


def _pages_of(items: Codes) -> Pages:
    rows = np.zeros(items.max(initial=0) + 1, np.int32)
    rows[items] = np.arange(1, len(items) + 1)
    return Pages(rows, items.astype(np.int32), np.array([len(items)], np.int32))


def _tally_of(mixture: Mixture) -> Tally:
    counts = padded(mixture.counts)
    sums = counts.sum(axis=1), counts.sum(axis=0)
    return Tally(counts, *sums, padded(mixture.priors), padded(mixture.sizes))


def _mixture_of(tally: Tally, items: Codes, count: int) -> Mixture:
    columns = tally.counts[: len(items), :count], tally.priors[:count], tally.sizes[:count]
    return Mixture(items.copy(), *(column.copy() for column in columns))
