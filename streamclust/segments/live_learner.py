"""The daemon's learner, which can keep a backlog from being published without labels."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

import numpy as np

from streamclust.segments.labelling.labels import Labelled
from streamclust.segments.learner import Learner, Learnt
from streamclust.segments.reconcile.job import ENOUGH_SESSIONS, Reconciliation
from streamclust.segments.retained import Retained
from streamclust.segments.schedule import NEVER, data_time, earliest_on_backlog
from streamclust.sessions.batch import Sessions, slices

type Stage = Literal["gather", "fit", "give_up"]


class LiveLearner(Learner):
    """Withholds sessions for its first Model if it is told to, and is otherwise a `Learner`.

    It first gathers them, so that the Model is fitted to a good part of a backlog and not to its
    first few sessions. They are retained as usual meanwhile, and are released from that table.
    """

    @property
    def may_withhold(self) -> bool:
        """After a failed fit it does not, since the next may fail too."""
        progress = self.progress
        is_hopeful = self.model.behaviour is None and not progress.failed_reconciles
        return is_hopeful and progress.withheld_from is None and self._job is None

    @property
    def withheld(self) -> int:
        first = self.progress.withheld_from
        return 0 if first is None else self.learnt - first

    @property
    def awaits_model(self) -> bool:
        """Whether withheld sessions wait for the running reconcile."""
        return self._job is not None and self.withheld > 0

    def withhold(self, stage: Stage) -> Learnt:
        """Begin to gather sessions, fit the first Model to them, or give up waiting for that.

        If they are too few for a fit, they are released without labels.
        """
        progress = self.progress
        if stage == "give_up":
            released = self._labelled(self.retained, self._stop_withholding())
            return self._proceed()._replace(released=released)
        if stage == "gather" and self.may_withhold:
            progress.withheld_from = self.learnt
        progress.is_gathering = stage == "gather" and progress.withheld_from is not None
        return self._proceed()

    def adopt(self, result: Reconciliation | None) -> Learnt:
        if self.progress.withheld_from is None:
            return super().adopt(result)
        retained, first, relabelled = self.retained, self._stop_withholding(), []
        if result is not None and result.fitted.model.behaviour and len(retained):
            # The reconcile has labelled only the sessions that stay. Those that expire need labels
            # too, in their visitors' records and in the daily totals.
            relabelled = [retained.relabel(result.fitted.model.label(retained.table))]
            self.daily.labelled_by = self.model.version + 1
            result = replace(result, expired=None)
        learnt = super().adopt(result)
        return learnt._replace(
            relabelled=[*relabelled, *learnt.relabelled], released=self._labelled(retained, first)
        )

    def _earliest(self) -> int:
        progress, retention = self.progress, self.rules.settings.retention
        if progress.is_gathering:
            return NEVER
        rationed = earliest_on_backlog(progress.reconciled, self.model.fitted_on, retention)
        return max(super()._earliest(), rationed if progress.is_behind else 0)

    def _proceed(self, arriving: Iterable[Sessions] = ()) -> Learnt:
        progress, learnt = self.progress, super()._proceed(arriving)
        if progress.withheld_from is None:
            return learnt
        learnt = learnt._replace(is_withheld=True)
        progress.is_gathering &= self.withheld < ENOUGH_SESSIONS
        if progress.is_gathering or self._job is not None:
            return learnt
        if self.withheld:
            time = data_time(self.retained.table.rows["end"], self.rules.settings.retention.age)
            if self._schedule.is_reconcile_due(self.learnt, time):
                self._plan_next_day(time)
                self._start_scheduled_reconcile()
                return learnt._replace(job=self._job)
        return learnt._replace(released=self._labelled(self.retained, self._stop_withholding()))

    def _stop_withholding(self) -> int:
        """Returns the serial number of the first session that was withheld."""
        first = self.learnt - self.withheld
        self.progress.withheld_from, self.progress.is_gathering = None, False
        return first

    def _labelled(self, retained: Retained, first_serial: int) -> list[Labelled]:
        table, batches = retained.table, []
        rows = np.flatnonzero((table.serials >= first_serial) & ~table.erased)
        for part in slices(len(rows)):
            sessions = table.sessions(rows[part])
            components = retained.graph.components(table.nodes[rows[part]])
            batches.append(Labelled(sessions, self.model.label(sessions), components))
        return batches
