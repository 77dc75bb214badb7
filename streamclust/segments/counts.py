"""Chooses how many segments there are, and where a full run starts from.

A run starts from the segments before it, so that they last. A split, a merge or a fresh start has
to describe the sessions clearly better, and unless the gain is beyond doubt, twice in a row.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from consumers.arrays import Floats, Ints
from streamclust.cluster.points import NOISE, moments
from streamclust.cluster.projected import ProjectedFit, ProjectedRules, fit_projected
from streamclust.segments.behaviour import VARIANCE_FLOOR

START_COUNT = 4  # These two leave out the bounces.
MAX_COUNT = 11
_MIN_SHARE = 0.01

# The variance, as a share of the site's, of a group that is just worth telling from its neighbour.
_GRAIN = 0.3

# What a change must gain, in nats a session. Close calls are settled while the segments are young.
_YOUNG_MARGIN, _MARGIN = 0.04, 0.12
_YOUNG_SESSIONS = 3000
_BEYOND_DOUBT = 2.0  # Margins.


class Choice(NamedTuple):
    start: ProjectedFit
    proposed: bool  # A change would have gained, and the next run may confirm that.


class Chooser:
    """Tries its moves on a summary of the sessions, such as the leaves of a CF-tree."""

    def __init__(self, points: Floats, weights: Floats, feature_weights: Floats) -> None:
        self._points, self._weights = points, weights
        self.rules = ProjectedRules(
            variance_floor=VARIANCE_FLOOR, prior=False, feature_weights=tuple(feature_weights**2)
        )

    def choose(self, before: Ints, count: int | None, proposed: bool) -> Choice:
        """`before` is each point's cluster so far. A `count` leaves only the start to choose."""
        fewest, most = count or START_COUNT, count or MAX_COUNT
        fit = self._fit(fewest if before.max() == NOISE else before)
        margin = _YOUNG_MARGIN if self._weights.sum() < _YOUNG_SESSIONS else _MARGIN
        for _ in range(MAX_COUNT):
            must_change = not fewest <= fit.count <= most
            labels = fit.best_rows(self._points)
            starts: list[int | Ints] = [min(max(fit.count, fewest), most)]
            if fit.count < most:
                starts += self._splits(labels, before)
            if fit.count > fewest:
                starts += self._merges(fit, labels)
            options = [self._fit(start) for start in starts]
            options = [option for option in options if fewest <= option.count <= most]
            if not options:
                break
            best = min(options, key=self._cost)
            gain = self._cost(fit) - self._cost(best)
            if not must_change and gain < margin * (1 if proposed else _BEYOND_DOUBT):
                return Choice(fit, bool(gain >= margin))
            fit = best
        return Choice(fit, False)

    def _fit(self, start: int | Ints) -> ProjectedFit:
        """Clusters that are too small are given up, and their points go to the others."""
        rules = self.rules._replace(min_share=_MIN_SHARE)
        fit, labels = fit_projected(self._points, self._weights, start, rules)
        if fit.count < len(fit.means):
            fit, _ = fit_projected(self._points, self._weights, labels, self.rules)
        return fit

    def _cost(self, fit: ProjectedFit) -> float:
        """The nats that it takes to name a session's cluster, then its place in that cluster."""
        labels = fit.best_rows(self._points)
        sizes, _, variances = moments(self._points, self._weights, labels, len(fit.means))
        shares = sizes / sizes.sum()
        naming = -np.log(shares, out=np.zeros_like(shares), where=shares > 0)
        return float((shares * (naming + variances.sum(axis=1) / (2 * _GRAIN))).sum())

    def _splits(self, labels: Ints, before: Ints) -> Iterator[Ints]:
        """Each cluster cut across its longest axis, and what fitted nothing as a cluster."""
        new = labels.max() + 1
        if NOISE in before:
            yield np.where(before == NOISE, new, labels)
        for cluster in np.unique(labels):
            members = np.flatnonzero(labels == cluster)
            points, weights = self._points[members], self._weights[members]
            gaps = points - np.average(points, axis=0, weights=weights)
            _, axes = np.linalg.eigh(np.einsum("p,pa,pb->ab", weights, gaps, gaps))
            cut = labels.copy()
            cut[members[np.einsum("pa,a->p", gaps, axes[:, -1]) > 0]] = new
            yield cut

    def _merges(self, fit: ProjectedFit, labels: Ints) -> Iterator[Ints]:
        """Each cluster joined to its nearest."""
        gaps = ((fit.means[:, None] - fit.means) ** 2).sum(axis=2)
        np.fill_diagonal(gaps, np.inf)
        for first, second in sorted(
            {tuple(sorted(pair)) for pair in enumerate(gaps.argmin(axis=1))}
        ):
            yield np.where(labels == second, first, labels)
