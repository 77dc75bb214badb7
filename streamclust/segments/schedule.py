"""When to reconcile and when to publish. It depends only on the sessions, never on a clock."""

from dataclasses import dataclass, field

import numpy as np

from streamclust.columns.arrays import Floats, Ints
from streamclust.columns.durations import DAY
from streamclust.settings.learner import RetentionSettings

FIRST_RECONCILE = 40  # Sessions.
NEVER = 2**62
# A reconcile takes some time however few the sessions, so years of thin traffic can't have one for
# each day. A paced learner is allowed a first few, and then one more for every so many sessions.
_FREE_RECONCILES, _SESSIONS_PER_RECONCILE = 20, 500

_DRIFT_RUN = 20  # ADWIN takes one number a call, so it gets means of this many sessions.
# ADWIN's bound has a part that is fixed in size. Scaled so, it finds a shift of 0.3 standard
# deviations within a few dozen runs, and overlooks those that could not move a segment.
_DRIFT_SCALE = 3.0


@dataclass
class Schedule:
    """What is due next. A reconcile is due at `reconcile_count` or at `reconcile_time`.

    Counts are numbers of sessions learnt, and times are the end times of sessions.
    """

    reconcile_count: int = FIRST_RECONCILE
    reconcile_time: int = NEVER
    check_count: int = 0  # When to look next for drift, and whether to publish.
    checked: int = 0  # The count at the last such check.
    published: int = 0  # The count when online learning was last published or restarted.
    published_time: int = 0
    distances: list[float] = field(default_factory=list)  # Mean distances to segments, for ADWIN.

    def sessions_until_due(self, learnt: int, ends: Ints, earliest: int) -> int:
        """How many sessions with these end times can be learnt before something is due.

        No reconcile is due before `earliest` sessions have been learnt.
        """
        if self.reconcile_time == NEVER:
            self.reconcile_time = int(ends[0]) + DAY
        count = min(len(ends), self.check_count - learnt)
        count = min(count, max(self.reconcile_count, earliest) - learnt)
        first = max(earliest - learnt - 1, 0)
        next_day = ends[first : max(count, 0)] >= self.reconcile_time
        count = first + int(next_day.argmax()) + 1 if next_day.any() else count
        return max(count, 1)

    def is_reconcile_due(self, learnt: int, time: int) -> bool:
        return learnt >= self.reconcile_count or time >= self.reconcile_time

    def plan_next_day(self, time: int, ends: Ints, retention: RetentionSettings) -> None:
        """Make a reconcile due a day after the one that begins now.

        `time` is the end of the session just learnt, and `ends` are those of the retained ones.
        """
        if time + DAY < self.reconcile_time:  # A late session says nothing of today's date.
            time = max(time, data_time(ends, retention.age))
        self.reconcile_time = time + DAY

    def plan_check(self, learnt: int, retained: int) -> None:
        self.checked = learnt
        self.check_count = learnt + min(max(retained // 32, 200), 10_000)

    def plan_reconcile(self, learnt: int, seen: int, retention: RetentionSettings) -> None:
        """Make the next reconcile due after as many new sessions as the last one has `seen`.

        It never waits for more than a quarter of the sessions that may be retained.
        """
        self.reconcile_count = learnt + min(max(seen, FIRST_RECONCILE), _longest_wait(retention))

    def has_drifted(self, distances: Floats) -> bool:
        """Whether ADWIN sees a change in how far sessions are from their segments."""
        # The core of `river.drift.ADWIN`. That package imports SciPy, which takes a second.
        from river._river_rust.drift import AdaptiveWindowing

        runs = distances[: len(distances) // _DRIFT_RUN * _DRIFT_RUN].reshape(-1, _DRIFT_RUN)
        self.distances = [*self.distances, *(_DRIFT_SCALE * runs.mean(axis=1)).tolist()][-512:]
        window = AdaptiveWindowing(
            delta=0.002, clock=4, max_buckets=5, min_window_length=5, grace_period=10
        )
        if has_drifted := any(map(window.update, self.distances)):
            self.distances = []
        return has_drifted


def earliest_reconcile(reconciles: int, reconciled: int) -> int:
    """The session count from which a `PacedLearner` may start another reconcile.

    It has had `reconciles` so far, and the last began at the count `reconciled`.
    """
    earned_at = (reconciles - _FREE_RECONCILES) * _SESSIONS_PER_RECONCILE
    return min(earned_at, reconciled + _SESSIONS_PER_RECONCILE)


def earliest_on_backlog(reconciled: int, fitted_on: int, retention: RetentionSettings) -> int:
    """The session count from which a daemon that is far behind may start another reconcile.

    It waits for as many sessions as the Model was `fitted_on`, or three times as many while none
    has expired. A backlog passes through days in seconds, and would otherwise do little but fit.
    """
    wait = fitted_on * (3 if fitted_on == reconciled else 1)
    return reconciled + min(wait, _longest_wait(retention))


def _longest_wait(retention: RetentionSettings) -> int:
    return max(retention.sessions // 4, 1)


def data_time(ends: Ints, age: int) -> int:
    """The newest end time, not counting a few strays that lie far ahead of all the others."""
    strays = min(max(10, len(ends) // 100), len(ends) // 3)
    ordered = np.partition(ends, len(ends) - 1 - strays)[len(ends) - 1 - strays :]
    return int(ordered[ordered <= ordered[0] + age // 8].max())
