"""The search for a mixture's interests: seed too many, then drop the least useful in turn."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streamclust.cluster.lanes import LANES
from streamclust.cluster.mixture.multinomials import (
    NO_READING,
    NO_TALLY,
    WEIGHT_BY_LENGTH,
    Tally,
    count_all,
    empty_tally,
    padded,
    pages_of,
    read,
    sweep,
)
from streamclust.cluster.sets import Sets
from streamclust.columns.arrays import Floats

MAX_AUTO_COUNT = 30
_FEWEST_TO_HOLD_OUT = 20

# What an interest must add to the held-out log-likelihood: for each page view, and in all.
_WORTH_PER_VIEW = 0.005
_WORTH = 4.0


@dataclass(frozen=True)
class Fit:
    tally: Tally
    shares: Floats  # [set, interest]
    score: float  # The log-likelihood of sessions that were left out.

    @property
    def count(self) -> int:
        return int(self.shares.shape[1])


class Search:
    """Looks for `count` interests or, without a count, for as many as improve the fit enough.

    The items of `sets` are rows of a tally. To choose the count, a quarter of the sessions is held
    out. A leave-one-out score would choose too many: the session that is left out has helped to
    group the others, so even a split along rare pages would seem to gain.
    """

    def __init__(self, sets: Sets, pages: int, count: int | None, seed: int) -> None:
        self._pages, self._count = pages, count
        self._random = np.random.default_rng(seed)
        held = np.zeros(sets.size)
        if count is None and sets.weights.sum() >= _FEWEST_TO_HOLD_OUT:
            held = np.floor(sets.weights / 4 + self._random.random(sets.size)).clip(0, sets.weights)
        self._fitted_rows = np.flatnonzero(sets.weights - held)
        self._sets = sets._replace(weights=sets.weights - held).take(self._fitted_rows)
        self._held_out = sets._replace(weights=held).take(np.flatnonzero(held))
        self._weights = _weights_of(self._sets)
        self._worth = _WORTH + _WORTH_PER_VIEW * float((self._weights * self._sets.lengths).sum())

    def best(self, start: Floats) -> Fit:
        """The best fit. `start` has each set's shares in the earlier interests, if there were any.

        The earlier interests are kept, and none is added, unless a change is clearly better.
        """
        fit = self._improved(start[self._fitted_rows])
        if self._count is None and not start.shape[1]:  # The first seeds may miss an interest.
            fit = self._improved(fit.shares)
        return self._refined(fit.shares, sweeps=4)

    def _improved(self, start: Floats) -> Fit:
        count, earlier = self._count, start.shape[1]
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
        return best

    def _merit(self, fit: Fit) -> float:
        """The fit's score, less a penalty for each interest."""
        return fit.score - self._worth * fit.count

    def _refined(self, shares: Floats, sweeps: int) -> Fit:
        count = shares.shape[1]
        shares = padded(shares)
        shares[:, :count] += 1e-9
        shares /= shares.sum(axis=1, keepdims=True)
        tally = empty_tally(self._pages, count)
        count_all(tally, self._sets, shares)
        scores = [sweep(tally, self._sets, shares) for _ in range(sweeps)]
        score = self._held_out_score(tally) if self._held_out.size else scores[-1]
        return Fit(tally, shares[:, :count], score)

    def _held_out_score(self, tally: Tally) -> float:
        """The log-likelihood of the held-out sessions, scaled to the weight of the fitted ones."""
        reading = NO_READING._replace(log_likelihoods=np.empty(self._held_out.size))
        pages = pages_of(np.arange(self._pages, dtype=np.int32))
        read(tally, pages, self._held_out, reading, NO_TALLY)
        mean = np.average(reading.log_likelihoods, weights=_weights_of(self._held_out))
        return float(mean * self._weights.sum())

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
        """Yield `fit`, and then fits with ever fewer interests.

        Several are dropped at once while there are far more than `likely`. The first `earlier`
        interests are not dropped until only one new interest is left.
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


def _weights_of(sets: Sets) -> Floats:
    weights: Floats = sets.weights * WEIGHT_BY_LENGTH[sets.lengths]
    return weights
