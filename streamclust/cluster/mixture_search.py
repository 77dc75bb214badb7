"""The search for a mixture's interests: seed too many, then drop the least missed in turn."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from consumers.arrays import Floats
from streamclust.cluster.lanes import LANES
from streamclust.cluster.multinomials import (
    WEIGHT_BY_LENGTH,
    Tally,
    count_all,
    empty_tally,
    padded,
    sweep,
)
from streamclust.cluster.sets import Sets

MAX_AUTO_COUNT = 30

# What an interest must add to the held-out log-likelihood: for each page view, and in all.
_WORTH_PER_VIEW = 0.005
_WORTH = 4.0


@dataclass(frozen=True)
class Fit:
    tally: Tally
    shares: Floats  # [set, interest]
    score: float  # The leave-one-out log-likelihood.

    @property
    def count(self) -> int:
        return int(self.shares.shape[1])


class Search:
    """Fits sets whose items are the rows 0 to `pages` of a tally."""

    def __init__(self, sets: Sets, pages: int, seed: int) -> None:
        self._sets, self._pages = sets, pages
        self._random = np.random.default_rng(seed)
        self._weights = sets.weights * WEIGHT_BY_LENGTH[sets.lengths]
        self._worth = _WORTH + _WORTH_PER_VIEW * float((self._weights * sets.lengths).sum())

    def best(self, count: int | None, start: Floats) -> Fit:
        """The best fit with `count` interests, or with as many as earn their place.

        `start` has a column for each earlier interest. They all stay, and no other is added,
        unless that is clearly better.
        """
        earlier = start.shape[1]
        fewest, most = (count, count) if count else (1, MAX_AUTO_COUNT)
        best, highest = None, -np.inf
        if earlier:
            fit = self._refined(start, sweeps=4)
            start = fit.shares
            if fewest <= earlier <= most:
                best, highest = fit, self._merit(fit) + self._worth / 2
        seeded = self._seeded(start, max(LANES, (count or 0) * 8 // 5, earlier + 2) - earlier)
        for fit in self._shrinking(self._refined(seeded, sweeps=6), earlier, count or earlier):
            if fit.count <= most and self._merit(fit) > highest:
                best, highest = fit, self._merit(fit)
            past_the_best = fit.count < (earlier or most) and (
                self._merit(fit) < highest - (0 if earlier else 3 * self._worth)
            )
            if fit.count <= fewest or past_the_best:
                break
        assert best is not None
        return self._refined(best.shares, sweeps=4)

    def _merit(self, fit: Fit) -> float:
        return fit.score - self._worth * fit.count

    def _refined(self, shares: Floats, sweeps: int) -> Fit:
        count = shares.shape[1]
        shares = padded(shares)
        shares[:, :count] += 1e-9
        shares /= shares.sum(axis=1, keepdims=True)
        tally = empty_tally(self._pages, count)
        count_all(tally, self._sets, shares)
        scores = [sweep(tally, self._sets, shares) for _ in range(sweeps)]
        return Fit(tally, shares[:, :count], scores[-1])

    def _seeded(self, shares: Floats, seeds: int) -> Floats:
        """`shares` and new interests around sets that are drawn far apart, as in k-means++."""
        offsets, items, _ = self._sets
        lengths = self._sets.lengths
        columns, covered = [], np.zeros(len(lengths))
        for _ in range(seeds):
            odds = np.cumsum(self._weights * np.where(lengths > 1, 1, 1e-6) * (1 - covered) ** 2)
            if odds[-1] == 0:
                break
            seed = np.searchsorted(odds[:-1], self._random.random() * odds[-1], side="right")
            in_seed = np.zeros(self._pages, np.int32)
            in_seed[items[offsets[seed] : offsets[seed + 1]]] = 1
            common = np.add.reduceat(in_seed.take(items), offsets[:-1])
            cosines = common / np.sqrt(lengths * lengths[seed])
            covered = np.maximum(covered, cosines)
            columns.append(np.square(np.square(cosines)))
        return np.hstack([0.01 * shares, np.array(columns).T])

    def _shrinking(self, fit: Fit, earlier: int, likely: int) -> Iterator[Fit]:
        """`fit` and ever smaller ones, in long steps while far above a `likely` count.

        The `earlier` interests, which come first, are spared until one new one is left.
        """
        while True:
            yield fit
            drops = max(1, (fit.count - likely) // 3) if likely else 1 + fit.count // 24
            spared = earlier if fit.count > max(earlier, likely) + 1 else 0
            dropped = spared + np.argsort(self._losses(fit)[spared:], kind="stable")[:drops]
            fit = self._refined(np.delete(fit.shares, dropped, axis=1), sweeps=3)

    def _losses(self, fit: Fit) -> Floats:
        """How much log-likelihood it would cost to remove each interest."""
        rest = np.log(np.maximum(1 - fit.shares, 1e-6, dtype=np.float32))
        priors = fit.tally.priors[: fit.count]
        others = np.log(np.maximum(1 - priors / priors.sum(), 1e-6))
        losses: Floats = priors.sum() * others - np.einsum("i,ik->k", self._weights, rest)
        return losses
