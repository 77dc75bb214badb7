"""Scores the chance of converting on sessions that its Model had not learnt from."""

from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Ints
from streamclust.segments.labelling.chance import Chance
from streamclust.segments.labelling.moments import chances_of, moments_before_outcome
from streamclust.sessions.batch import Sessions
from streamclust.state.encoding import State

VIEWS = (1, 3, 5, 10, 20, 40)  # A session is scored as it stood after each of these.
BANDS = (0.0, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0)

_MIN_EACH = 10  # An AUC needs so many sessions that converted, and as many that did not.
# The tallies begin afresh after this many sessions or outcomes, and those before are kept once.
_MAX_SESSIONS, _MAX_OUTCOMES = 200_000, 1000
_UNIT = 10**9  # Chances are summed as integers, so that batches make no difference.
_EDGES = np.union1d(chances_of(np.linspace(-9, 5, 113)), BANDS[:-1])  # Where each bin begins.
_STAGES = np.array([VIEWS.index(n) if n in VIEWS else -1 for n in range(VIEWS[-1] + 2)])


class Score(NamedTuple):
    """Of the sessions that reached some number of views without the outcome."""

    sessions: int
    converted: int
    expected: float  # The sum of their chances.
    auc: float | None


class Band(NamedTuple):
    """A row of the reliability table: the chances from `low` up to `high`, and what followed."""

    low: float
    high: float
    scored: int
    predicted: float  # Their mean.
    observed: float  # The share that converted.


class Scorecard:
    """Tallies the chances that the latest sessions were given, by how those ended."""

    def __init__(self, state: State | None = None) -> None:
        # By period (the present one, then the last), number of views and bin: how many sessions
        # there were, how many converted, and the sum of their chances.
        self._tallies: Ints = np.zeros((2, len(VIEWS), len(_EDGES), 3), np.int64)
        self._sessions = self._outcomes = 0  # Of the present period.
        if state is not None:
            self._tallies = state["tallies"].copy()
            self._sessions, self._outcomes = state["sessions"], state["outcomes"]

    def add(self, chance: Chance | None, sessions: Sessions) -> None:
        """Score sessions that have just closed, by the `chance` that was in force until then."""
        while chance is not None and len(sessions):
            outcomes = self._outcomes + np.cumsum(sessions.rows["converted"])
            count = min(int(np.searchsorted(outcomes, _MAX_OUTCOMES)) + 1, len(sessions))
            count = min(count, _MAX_SESSIONS - self._sessions)
            self._tally(chance, sessions, count)
            self._sessions, self._outcomes = self._sessions + count, int(outcomes[count - 1])
            if self._sessions == _MAX_SESSIONS or self._outcomes == _MAX_OUTCOMES:
                self._tallies = np.stack([np.zeros_like(self._tallies[0]), self._tallies[0]])
                self._sessions = self._outcomes = 0
            if count == len(sessions):
                return
            sessions = sessions.take(slice(count, None))

    def _tally(self, chance: Chance, sessions: Sessions, count: int) -> None:
        moments = moments_before_outcome(sessions.steps.take(slice(count)))
        stages = _STAGES.take(moments["views"], mode="clip")
        chosen = np.flatnonzero((stages >= 0) & (moments["since_view"] == 0))
        moments = moments.take(chosen)
        chances = chance.at(sessions, moments)
        cells = stages[chosen] * len(_EDGES) + np.searchsorted(_EDGES, chances, side="right") - 1
        addends = np.ones(len(cells)), moments["converts"], np.rint(chances * _UNIT)
        for tally, addend in zip(self._tallies[0].reshape(-1, 3).T, addends, strict=True):
            np.add.at(tally, cells, addend.astype(np.int64))

    def scores(self) -> dict[int, Score]:
        """By number of views, for those that any session has reached."""
        return {
            views: Score(
                int(sizes.sum()),
                int(hits.sum()),
                float(sums.sum() / _UNIT),
                _auc(hits, sizes - hits),
            )
            for views, (sizes, hits, sums) in zip(VIEWS, self._tallies.sum(axis=0).mT, strict=True)
            if sizes.any()
        }

    def reliability(self) -> list[Band]:
        """The bands that any chance fell in, at all of `VIEWS` together."""
        firsts = np.searchsorted(_EDGES, BANDS[:-1])
        tallies = np.add.reduceat(self._tallies.sum(axis=(0, 1)), firsts).tolist()
        return [
            Band(low, high, size, total / _UNIT / size, hits / size)
            for low, high, (size, hits, total) in zip(BANDS, BANDS[1:], tallies, strict=False)
            if size
        ]

    def to_state(self) -> State:
        tallies = self._tallies.copy()
        return {"tallies": tallies, "sessions": self._sessions, "outcomes": self._outcomes}


def _auc(hits: Ints, misses: Ints) -> float | None:
    """From counts by rising chance. Two sessions in one bin count as a tie."""
    if min(hits.sum(), misses.sum()) < _MIN_EACH:
        return None
    return float((hits * (np.cumsum(misses) - misses / 2)).sum() / hits.sum() / misses.sum())
