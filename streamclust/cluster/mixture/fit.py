"""Interests: a mixture of multinomials over weighted sets of pages."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streamclust.cluster.mixture.multinomials import (
    MAX_LENGTH,
    NO_READING,
    NO_TALLY,
    Pages,
    Reading,
    Tally,
    empty_tally,
    padded,
    pages_of,
    read,
)
from streamclust.cluster.mixture.search import Search
from streamclust.cluster.points import as_floats, weighted_sample
from streamclust.cluster.sets import Sets, as_sequences
from streamclust.columns.arrays import Codes, Floats, Ints, grown, offsets_of, ranges
from streamclust.columns.jit import kernel
from streamclust.state.encoding import State

NO_INTEREST = -1

MAX_PAGES = 50_000
_FITTED_PAGES = 40_000  # Leaves room for the pages that appear before the next fit.
_SAMPLE = 20_000  # The most sets that the search for interests looks at.
_NEGLIGIBLE = 0.003  # A count below this is dropped, which keeps a stored mixture small.


class _Predictor:
    """The predictions that the fixed and the online mixture share."""

    count: int  # The number of interests.
    _tally: Tally
    _pages: Pages

    def assign(self, offsets: Ints, items: Codes) -> tuple[Codes, Floats]:
        """The likeliest interest of each sequence and its probability; -1 if no page is known."""
        rows = len(offsets) - 1
        labels, chances = np.full(rows, NO_INTEREST, np.int32), np.zeros(rows)
        self._read(offsets, items, NO_READING._replace(labels=labels, chances=chances))
        return labels, chances

    def probabilities(self, offsets: Ints, items: Codes) -> Floats:
        """The probability of every interest for each sequence."""
        shares = np.zeros((len(offsets) - 1, self.count))
        self._read(offsets, items, NO_READING._replace(shares=shares))
        return shares

    def _read(self, offsets: Ints, items: Codes, reading: Reading) -> None:
        if self.count:
            closed = self._pages._replace(items=self._pages.items[:0])  # No room for new pages.
            sequences = Sets(*as_sequences(offsets, items), np.empty(0))
            read(self._tally, closed, sequences, reading, NO_TALLY)


@dataclass(frozen=True, eq=False)
class Mixture(_Predictor):
    """How often each interest views each page. It never changes, so threads may share it."""

    items: Codes  # The caller's code of each modelled page.
    counts: NDArray[np.float32]  # [page, interest]; a long session's views weigh less.
    priors: Floats  # The odds of each interest before any page is seen.
    sizes: Floats  # The sessions of each interest.

    # Mypy takes a cached property for a read-only one, hence the ignores in this class.
    @cached_property
    def count(self) -> int:  # type: ignore[override]
        return len(self.sizes)

    def with_items(self, codes: Codes) -> Self:
        """The same mixture with `codes` in place of `items`. A code of -1 drops the page."""
        kept = codes >= 0
        counts = self.counts if kept.all() else self.counts[kept]
        return replace(self, items=codes[kept].astype(np.int32), counts=counts)

    def to_state(self) -> State:
        used = self.counts != 0
        counts = {"used": np.packbits(used), "counts": self.counts[used]}
        return {"items": self.items, "priors": self.priors, "sizes": self.sizes, **counts}

    @classmethod
    def from_state(cls, state: State) -> Self:
        counts = np.zeros((len(state["items"]), len(state["sizes"])), np.float32)
        counts.ravel()[np.unpackbits(state["used"], count=counts.size).view(bool)] = state["counts"]
        return cls(state["items"], counts, state["priors"], state["sizes"])

    @cached_property
    def _tally(self) -> Tally:  # type: ignore[override]
        return _tally_of(self)

    @cached_property
    def _pages(self) -> Pages:  # type: ignore[override]
        return pages_of(self.items)


class OnlineMixture(_Predictor):
    """A mixture that goes on learning, session by session. It adds pages up to `MAX_PAGES`."""

    def __init__(self, mixture: Mixture) -> None:
        self.count = mixture.count
        self._tally, self._pages = _tally_of(mixture), pages_of(mixture.items)

    @property
    def mixture(self) -> Mixture:
        return _mixture_of(self._tally, self._pages.items[: self._pages.used[0]], self.count)

    def learn(self, offsets: Ints, items: Codes) -> None:
        """Count each sequence of items towards every interest, in proportion to its probability."""
        if self.count:
            sequences = Sets(*as_sequences(offsets, items), np.ones(len(offsets) - 1))
            self._make_room(sequences.items[offsets[0] : offsets[-1]])
            read(self._tally, self._pages, sequences, NO_READING, self._tally)

    def to_state(self) -> State:
        mixture = self.mixture
        rows, (counts, views, totals, *_) = len(mixture.items), self._tally
        exact = counts[:rows, : self.count].copy(), views[:rows].copy(), totals.copy()
        return {"mixture": mixture.to_state(), "exact": exact}

    @classmethod
    def from_state(cls, state: State) -> Self:
        online = cls(Mixture.from_state(state["mixture"]))
        counts, views, totals, *_ = online._tally
        counts[:, : online.count], views[:], totals[:] = state["exact"]
        return online

    def _make_room(self, items: Codes) -> None:
        rows = grown(self._pages.rows, int(items.max(initial=0)) + 1)
        new = np.count_nonzero(rows[items[items >= 0]] == 0)
        needed = min(MAX_PAGES, int(self._pages.used[0] + new))
        self._pages = Pages(rows, grown(self._pages.items, needed)[:MAX_PAGES], self._pages.used)
        room, (counts, views, *rest) = len(self._pages.items), self._tally
        self._tally = Tally(grown(counts, room), grown(views, room), *rest)


def fit_mixture(
    sets: Sets, count: int | None = None, start: Mixture | None = None, seed: int = 0
) -> Mixture:
    """Find `count` interests, or up to 30 by held-out likelihood, continuing those of `start`.

    There are fewer if there are too few distinct sets. Interests of `start` may change places when
    one is added or dropped, so match them by overlap.

    >>> sets = Sets(np.array([0, 2, 4]), np.arange(4, dtype=np.int32), np.array([50.0, 50.0]))
    >>> fit_mixture(sets).sizes.round().tolist()
    [50.0, 50.0]
    """
    sets = Sets(*as_sequences(sets.offsets, sets.items), as_floats(sets.weights))
    pages = pages_of(_most_visited(sets))
    sample = _in_rows(_sampled(sets, seed), pages)
    if not sample.size:
        return _mixture_of(NO_TALLY, pages.items[:0], 0)
    shares = np.zeros((sample.size, 0))
    if start is not None:
        shares = start.probabilities(sample.offsets, pages.items[sample.items])
    fit = Search(sample, len(pages.items), count, seed).best(shares)
    tally = empty_tally(len(pages.items), fit.count)
    read(fit.tally, pages, sets, NO_READING, tally)
    return _mixture_of(tally, pages.items, fit.count)


def _most_visited(sets: Sets) -> Codes:
    """The items to model. Ties go by first appearance, so that their codes play no part."""
    items, visits = _visits(sets, int(sets.items.max(initial=-1)) + 1)
    return items[np.argsort(-visits, kind="stable")[: min(np.count_nonzero(visits), _FITTED_PAGES)]]


@kernel
def _visits(sets: Sets, item_count: int) -> tuple[Codes, Floats]:
    """The items in order of appearance, and their weights. NumPy would hold the GIL for this."""
    visits, items, count = np.full(item_count, -1.0), np.empty(item_count, np.int32), 0
    for row in range(len(sets.weights)):
        for item in sets.items[sets.offsets[row] : sets.offsets[row + 1]]:
            if visits[item] < 0:
                visits[item], items[count], count = 0, item, count + 1
            visits[item] += sets.weights[row]
    return items[:count], visits[items[:count]]


def _sampled(sets: Sets, seed: int) -> Sets:
    if sets.size <= _SAMPLE:
        return sets
    rows, draws = np.unique(weighted_sample(sets.weights, _SAMPLE, seed), return_counts=True)
    return sets.take(rows)._replace(weights=draws.astype(np.float64))


def _in_rows(sets: Sets, pages: Pages) -> Sets:
    """The sets with their items replaced by rows of `pages`, and cut to `MAX_LENGTH`.

    Items that are not modelled are dropped, and so are sets that are then empty or have no weight.
    """
    rows = grown(pages.rows, int(sets.items.max(initial=0)) + 1)[sets.items] - 1
    offsets = offsets_of((rows >= 0).view(np.int8))[sets.offsets]
    kept = (np.diff(offsets) > 0) & (sets.weights > 0)
    starts, lengths = offsets[:-1][kept], np.diff(offsets)[kept].clip(max=MAX_LENGTH)
    rows = rows[rows >= 0][ranges(starts, starts + lengths)]
    return Sets(offsets_of(lengths), rows, sets.weights[kept])


def _tally_of(mixture: Mixture) -> Tally:
    counts = padded(mixture.counts)
    sums = counts.sum(axis=1), counts.sum(axis=0)
    return Tally(counts, *sums, padded(mixture.priors), padded(mixture.sizes))


def _mixture_of(tally: Tally, items: Codes, count: int) -> Mixture:
    counts = tally.counts[: len(items), :count].astype(np.float32)
    counts *= counts > _NEGLIGIBLE
    return Mixture(items.copy(), counts, tally.priors[:count].copy(), tally.sizes[:count].copy())
