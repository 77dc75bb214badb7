"""Recognizes a click that is delivered again, so that no session is counted twice.

Equal clicks are not always repeats: a log with times in seconds is full of double clicks. Those
arrive together, whereas a repeat comes back after time has moved on. So a known click is left out
only if it is behind the watermark, or if its whole delivery is evidently a repeat. That is so once
the delivery has had a known click behind the watermark, or if most of its clicks are known.
"""

from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Bools, Hashes, Ints, Records
from streamclust.columns.jit import kernel
from streamclust.columns.strings import mix, u64
from streamclust.sessions.clicks import Clicks
from streamclust.sessions.event_time.watermarks import BEGINNING
from streamclust.state.encoding import State

_RUNS = 16  # When full, the memory holds about this many runs. It forgets one at a time.
_SAMPLE = 64  # How many clicks are sampled to judge whether a delivery is a repeat.
_FEWEST_TO_JUDGE = 3


class Run(NamedTuple):
    """The clicks of a stretch of the input. It never changes, so a snapshot copies nothing."""

    fingerprints: Hashes  # Sorted.
    watermark: int  # Where the watermark stood when the last of them arrived.


class SeenClicks:
    """Remembers the last `limit` clicks, in 8 bytes each from which nothing can be read back."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._runs: list[Run] = []  # Oldest first.
        self.forgotten_before = BEGINNING  # Clicks dated earlier may have been seen and forgotten.
        self.refused_before = BEGINNING  # Set for state from before clicks were remembered.
        self.closed_until = BEGINNING  # The end of the newest session that has closed.
        self.begin_delivery()

    def begin_delivery(self) -> None:
        """A delivery is one run of a replay, one call of a `Segmenter`, or one live step."""
        self._earlier, self._is_redelivery = list(self._runs), False

    def too_late(self, times: Ints, watermarks: Ints, age: int) -> Bools:
        """Which clicks to reject: too old to be checked for a repeat, and over `age` late."""
        is_unknown = (times < self.forgotten_before) & (times + age < watermarks)
        too_late: Bools = is_unknown | (times < self.refused_before)
        return too_late

    def sift(self, clicks: Clicks, watermarks: Ints) -> Bools:
        """Which clicks are repeats, given the watermark at each one's arrival.

        The others are remembered.
        """
        repeats = np.zeros(len(clicks), np.bool_)
        if not (self._limit and len(clicks)):
            return repeats
        prints = fingerprints(clicks)
        behind = np.flatnonzero(clicks.rows["time"] < watermarks.clip(min=self.closed_until + 1))
        if len(behind):
            repeats[behind] = self._came_earlier(prints[behind])
            repeats[behind] |= watermarks[_first_equal(prints, behind)] < watermarks[behind]
            self._is_redelivery |= bool(repeats.any())
        sample = np.unique(prints[:: 1 + len(prints) // _SAMPLE])
        if self._earlier and len(sample) >= _FEWEST_TO_JUDGE:
            self._is_redelivery |= bool(self._came_earlier(sample).mean() > 0.5)
        if self._is_redelivery:
            repeats |= self._came_earlier(prints)
        self._add(Run(np.sort(prints[~repeats]), int(watermarks[-1])))
        return repeats

    def _came_earlier(self, prints: Hashes) -> Bools:
        order = np.argsort(prints)  # Searching in order is several times faster.
        wanted, found = prints[order], np.zeros(len(prints), np.bool_)
        for known, _ in self._earlier:
            found[order] |= known.take(np.searchsorted(known, wanted), mode="clip") == wanted
        return found

    def _add(self, run: Run) -> None:
        """Small runs are merged as they double, so there are few to search."""
        runs, full = self._runs, self._limit // _RUNS
        while runs and len(runs[-1].fingerprints) <= min(2 * len(run.fingerprints), full // 2):
            older, watermark = runs.pop()
            run = Run(np.append(older, run.fingerprints), max(watermark, run.watermark))
            run.fingerprints.sort()
        if len(run.fingerprints):
            runs.append(run)
        self._forget_beyond(self._limit)

    def _forget_beyond(self, limit: int) -> None:
        """Forget the oldest runs, as long as `limit` clicks stay."""
        while self._runs and sum(len(run.fingerprints) for run in self._runs[1:]) >= limit:
            self.forgotten_before = max(self.forgotten_before, self._runs.pop(0).watermark)

    def absorb(self, other: SeenClicks, share: float) -> None:
        """Add the newest of what another shard knows, up to a share of the limit."""
        part = SeenClicks(self._limit)
        part.restore(other.to_state())
        part._forget_beyond(int(share * self._limit))
        self._runs = sorted(self._runs + part._runs, key=lambda run: run.watermark)
        self.forgotten_before = max(self.forgotten_before, part.forgotten_before)
        self.refused_before = max(self.refused_before, part.refused_before)
        self.closed_until = max(self.closed_until, part.closed_until)

    def to_state(self) -> State:
        return {
            "runs": list(self._runs),
            "forgotten_before": self.forgotten_before,
            "refused_before": self.refused_before,
            "closed_until": self.closed_until,
        }

    def restore(self, state: State) -> None:
        self._runs = [Run(*run) for run in state["runs"]]
        self.forgotten_before = state["forgotten_before"]
        self.refused_before, self.closed_until = state["refused_before"], state["closed_until"]
        self.begin_delivery()


def fingerprints(clicks: Clicks) -> Hashes:
    return _fingerprints(clicks.rows, clicks.names.hashes())


def _first_equal(prints: Hashes, rows: Ints) -> Ints:
    """For each of `rows`, the first row that has its fingerprint."""
    order = np.argsort(prints)
    starts = np.flatnonzero(np.append(True, np.diff(prints[order]) != 0))
    firsts: Ints = np.minimum.reduceat(order, starts)
    return firsts[np.searchsorted(prints[order[starts]], prints[rows])]


@kernel
def _fingerprints(clicks: Records, name_hashes: Hashes) -> Hashes:
    """These are stored, so what goes into them can never change."""
    prints = np.empty(len(clicks), np.uint64)
    for row in range(len(clicks)):
        click = clicks[row]
        word = mix(name_hashes[click["visitor"]] ^ u64(click["time"]))
        word = mix(word ^ name_hashes[click["page"]])
        word = mix(word ^ name_hashes[click["event"]])
        prints[row] = mix(word ^ click["event_id"])
    return prints
