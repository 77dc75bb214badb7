"""What a segment means: a few claims that are true of its visits, and of few others.

A segment is named by its claims, so a person can tell from the names where a visit belongs. The
claims outlive it, so its id can come back if the behaviour does.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Bools, Floats
from streamclust.segments.labelling.traits import Traits

ANY = 1e-9  # A claim from this value up says that there was some, and one below it, none.
# The bounds that a claim may have: round numbers as counts, and as seconds.
_BOUNDS = np.array(
    [0, ANY, 0.25, 0.5, 1, 2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 60, 120, 300, 600, 1800, np.inf]
)
_MOST, _HARDLY_ANY = 0.85, 0.05  # Shares of a segment's visits that had an action.
_STEPS = 3
_MIN_GAIN, _MIN_RECALL = 0.03, 0.75
# Claims are kept while they fit nearly as well as the best, so that a name does not flicker.
_TOLERANCE = 0.06
_RECOGNIZED = 0.7  # The fit from which a new cluster is taken for an earlier segment.


class Claim(NamedTuple):
    """A trait is at least `low` and below `high`, in plain units."""

    trait: str
    low: float = 0
    high: float = np.inf


type Meaning = tuple[Claim, ...]


class Sample(NamedTuple):
    """Visits that are no bounces, on which meanings are found and tried."""

    traits: Traits
    plain: Floats
    weights: Floats

    def meaning_of(self, members: Bools, before: Meaning | None) -> Meaning:
        """The claims for the visits that `members` marks, which are `before` if those still do."""
        if not members.any():
            return before or ()
        meaning = self._actions_of(members)
        for _ in range(_STEPS):
            best = max(self._refinements(meaning, members), key=lambda it: self._fit(it, members))
            if self._fit(best, members) < self._fit(meaning, members) + _MIN_GAIN:
                break
            meaning = best
        if before is None or self._fit(before, members) < self._fit(meaning, members) - _TOLERANCE:
            return meaning
        return before

    def recognizes(self, meaning: Meaning, members: Bools) -> bool:
        return self._fit(meaning, members) >= _RECOGNIZED

    def _actions_of(self, members: Bools) -> Meaning:
        """The weightiest action that the members have, and each that they lack."""
        had, lacked = [], []
        for trait in sorted(self._names(self.traits.is_action), key=self._by_weight):
            share = self._recall(self._holds((Claim(trait, ANY),)), members)
            had += [Claim(trait, ANY)] * (share >= _MOST)
            lacked += [Claim(trait, high=ANY)] * (share <= _HARDLY_ANY)
        return (*had[:1], *lacked)

    def _refinements(self, meaning: Meaning, members: Bools) -> Iterator[Meaning]:
        """`meaning` itself, and then for each trait with the best bound on either side added."""
        yield meaning
        rows, total = np.flatnonzero(self._holds(meaning)), self._weight(members)
        weights, own = self.weights[rows], self.weights[rows] * members[rows]
        for column, trait in enumerate(self.traits.weights):
            bins = np.searchsorted(_BOUNDS, self.plain[rows, column], side="right")
            below = [np.bincount(bins, it, len(_BOUNDS)).cumsum() for it in (own, weights)]
            old = next((claim for claim in meaning if claim.trait == trait), Claim(trait))
            others = tuple(claim for claim in meaning if claim != old)
            for side, (hits, all_) in (("high", below), ("low", [it[-1] - it for it in below])):
                scores = hits / (all_ + total) * (hits >= _MIN_RECALL * total)
                yield (*others, old._replace(**{side: _BOUNDS[scores.argmax()].item()}))

    def _fit(self, meaning: Meaning, members: Bools) -> float:
        """The F1 score of the claims as a test for `members`, or 0 if too many fail it."""
        holds = self._holds(meaning)
        if self._recall(holds, members) < _MIN_RECALL:
            return 0
        return 2 * self._weight(holds & members) / (self._weight(holds) + self._weight(members))

    def _recall(self, holds: Bools, members: Bools) -> float:
        return self._weight(holds & members) / max(self._weight(members), 1)

    def _weight(self, visits: Bools) -> float:
        return float(np.einsum("v,v", self.weights, visits))

    def _holds(self, meaning: Meaning) -> Bools:
        """Of which visits the claims are true. A trait that is no longer measured counts as 0."""
        holds, names = np.ones(len(self.weights), np.bool_), list(self.traits.weights)
        for trait, low, high in meaning:
            values = self.plain[:, names.index(trait)] if trait in names else 0
            holds &= (low <= values) & (values < high)
        return holds

    def _names(self, chosen: Bools) -> Sequence[str]:
        return [name for name, is_it in zip(self.traits.weights, chosen, strict=True) if is_it]

    def _by_weight(self, trait: str) -> float:
        return -self.traits.weights[trait]
