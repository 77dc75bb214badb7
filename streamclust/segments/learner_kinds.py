"""Learners for input that is not live, and one that learns nothing."""

from collections.abc import Iterable

import numpy as np

from streamclust.cluster.cftree import CFTree
from streamclust.columns.arrays import Ints, Records
from streamclust.segments.commands import Command, ReconcileNow
from streamclust.segments.daily_totals import DraftTotals
from streamclust.segments.labelling.labels import Labelled
from streamclust.segments.learner import Learner, Learnt
from streamclust.segments.model import Model
from streamclust.segments.online import OnlineLearning
from streamclust.segments.schedule import earliest_reconcile
from streamclust.sessions.batch import Sessions

_NO_MODEL = Model()


class PacedLearner(Learner):
    """Queues sessions while a reconcile runs, so no result depends on how long that takes.

    The input then has to wait for each reconcile. So after the first few, another may start only
    when enough new sessions have come: see `earliest_reconcile`.
    """

    @property
    def is_overdue(self) -> bool:
        """Whether a reconcile is due, but was put off because so few sessions came for it.

        A caller that has no more input for now should then ask for one with `ReconcileNow`.
        """
        if self._job is not None or not self.progress.reconciled < self.learnt < self._earliest():
            return False
        table = self.retained.table
        first = np.searchsorted(table.serials, self.progress.reconciled)
        return self._schedule.is_reconcile_due(self.learnt, int(table.rows["end"][first:].max()))

    @property
    def _is_paused(self) -> bool:
        return self._job is not None

    @property
    def _is_hurried(self) -> bool:
        return True

    def obey(self, command: Command) -> Learnt:
        if isinstance(command, ReconcileNow) and self.is_overdue:
            # The requested reconcile takes the place of the overdue one in the schedule.
            self._plan_next_day(int(self.retained.table.rows["end"][-1]))
        return super().obey(command)

    def note_other_features(self) -> None:
        # The reconcile at the end of the input is soon enough. As after a draft, it must be run
        # even if no session comes.
        self.progress.is_draft = True

    def _earliest(self) -> int:
        reconciles = self.progress.reconciles + self.progress.failed_reconciles
        return max(super()._earliest(), earliest_reconcile(reconciles, self.progress.reconciled))


class DraftingLearner(PacedLearner):
    """For a replay of which only the last Model will be read.

    Sessions get no labels or components as they close. The reconciles before the last are drafts,
    which only carry the segments and their ids on.
    """

    _totals_type = DraftTotals

    def _retain(self, sessions: Sessions, serials: Ints) -> Ints:
        return self.retained.add(sessions, serials, join=False)

    def _label(self, sessions: Sessions) -> Records:
        return _NO_MODEL.label(sessions)

    def _start_scheduled_reconcile(self) -> None:
        self._start_reconcile(is_draft=not self.progress.is_wanted)

    def _has_drifted(self) -> bool:
        # A draft spots a new behaviour among the newest eighth of the sessions, so there is no
        # need for another until an eighth are new.
        is_soon = self.learnt - self.progress.reconciled < len(self.retained) // 8
        return not is_soon and super()._has_drifted()

    def _start_online(self, tree: CFTree | None) -> None:
        super()._start_online(tree)
        self.online = OnlineLearning(tree)  # Nobody reads a draft's interests.


class FrozenLearner(Learner):
    """Labels sessions by the Model that it has or is given, and keeps nothing of them."""

    def learn(self, batches: Iterable[Sessions], last: bool = False) -> Learnt:
        labelled = [Labelled.without_components(it, self.model.label(it)) for it in batches]
        return Learnt(labelled, [], None)
