"""The learner half of the engine: it learns from closed sessions. Only one thread changes it."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np

from streamclust.cluster.cftree import CFTree
from streamclust.cluster.graph.jaccard import JaccardGraph
from streamclust.columns.arrays import Bools, Ints, Records
from streamclust.segments.commands import KINDS, Command, Pin, ReconcileNow, Unpin
from streamclust.segments.daily_totals import DailyTotals
from streamclust.segments.labelling.labels import UNASSIGNED, Labelled, Relabelled, lasting_ids
from streamclust.segments.labelling.traits import Traits
from streamclust.segments.learning_state import LearningState
from streamclust.segments.model import Model
from streamclust.segments.online import OnlineLearning
from streamclust.segments.profiles.totals import Totals
from streamclust.segments.publisher import Publisher
from streamclust.segments.reconcile.job import ReconcileJob, Reconciliation, Rules
from streamclust.segments.retained import Retained, SessionTable
from streamclust.segments.schedule import NEVER, Schedule
from streamclust.segments.scorecard import Scorecard
from streamclust.sessions.batch import Sessions, slices
from streamclust.sessions.erasures import Erasures
from streamclust.sessions.features import non_bounces
from streamclust.settings import Settings
from streamclust.settings.features import BUILT_IN
from streamclust.state.encoding import State

MAX_QUEUED = 250_000  # The most sessions that a `PacedLearner` queues while a reconcile runs.
_DRIFT_SAMPLE = 1000  # The most sessions that one check for drift looks at.


class Learnt(NamedTuple):
    """What one call of the learner produced."""

    labelled: list[Labelled]
    models: list[Model]  # Those that it published.
    job: ReconcileJob | None  # A reconcile for the caller to run, and to give back to `adopt`.
    relabelled: Sequence[Relabelled] = ()  # Earlier sessions that a new Model labels otherwise.
    # If the sessions in `labelled` are withheld, they are not to be published. They come again in
    # `released`, which is only to be published.
    is_withheld: bool = False
    released: Sequence[Labelled] = ()

    @property
    def to_publish(self) -> list[Labelled]:
        return [*self.released, *(() if self.is_withheld else self.labelled)]


class Learner:
    """Keeps the retained sessions, their graph, the CF-tree and the interests up to date.

    No result depends on how the sessions were cut into batches. It goes on learning while a
    reconcile runs. Its variants are in `live_learner.py` and `learner_kinds.py`.
    """

    _totals_type: ClassVar[type[DailyTotals]] = DailyTotals

    def __init__(self, settings: Settings) -> None:
        features = settings.features
        traits = Traits.chosen(settings.segments.features, features)
        self.rules = Rules(settings, traits)
        table = SessionTable.empty(len(BUILT_IN) + len(features.counters))
        self.retained = Retained(table, JaccardGraph(settings.graph.threshold))
        self.publisher = Publisher()
        self.daily = self._totals_type(self.rules.measures, self.model)
        self.progress = LearningState()
        self.scorecard = Scorecard()
        self.online = OnlineLearning()
        self._schedule = Schedule()
        self._job: ReconcileJob | None = None
        self._queue: deque[Sessions] = deque()

    @property
    def model(self) -> Model:
        return self.publisher.model

    @property
    def must_wait(self) -> bool:
        """Whether the caller must wait for the running reconcile before it gives more input."""
        is_full = sum(map(len, self._queue)) > MAX_QUEUED
        return self._job is not None and (is_full or self.progress.is_ending)

    @property
    def _is_paused(self) -> bool:
        """Whether arriving sessions are only queued for now."""
        return False

    @property
    def _is_hurried(self) -> bool:
        """Whether hours of event time pass in a second, so that few Models are worth publishing."""
        return self.progress.is_behind

    @property
    def learnt(self) -> int:
        return self.progress.learnt

    @property
    def erasures_completed(self) -> int:
        return self.progress.erasures_completed

    def history(self) -> list[State]:
        return self.publisher.history()

    def components(self, first_serial: int, count: int) -> Ints:
        """The current component of `count` sessions, by serial number.

        It is `UNASSIGNED` for a session that is no longer retained.
        """
        table, found = self.retained.table, np.full(count, UNASSIGNED)
        rows = slice(*np.searchsorted(table.serials, [first_serial, first_serial + count]))
        places = table.serials[rows] - first_serial
        found[places] = self.retained.graph.components(table.nodes[rows])
        return found

    def learn(self, batches: Iterable[Sessions], last: bool = False) -> Learnt:
        """Learn and label closed sessions. `last` says that the input ends with them."""
        self.progress.is_ending |= last
        return self._proceed(batches)

    def count_unsampled(self, totals: Totals) -> None:
        """Take in the totals of sessions that a worker has left out of the learner's sample."""
        progress = self.progress
        self.daily.add_unsampled(totals)
        progress.unsampled += totals.sessions
        progress.gaps[self.learnt] = progress.gaps.get(self.learnt, 0) + totals.sessions

    def adopt(self, result: Reconciliation | None) -> Learnt:
        """Take the result of the running reconcile, or note that it failed."""
        job, self._job = self._job, None
        assert job is not None
        if result is None or result.fitted.failed:
            self.progress.failed_reconciles += 1
        else:
            self.progress.reconciles += 1
        relabelled = [] if result is None else self._swap(job, result)
        seen = len(self.retained) - (self.learnt - self.progress.reconciled)
        if self.progress.proposed and not job.proposed:
            seen //= 12  # New evidence gets an early second look.
        self._schedule.plan_reconcile(self.progress.reconciled, seen, self.rules.settings.retention)
        return self._proceed()._replace(relabelled=relabelled)

    def obey(self, command: Command) -> Learnt:
        before = self.model
        if not isinstance(command, ReconcileNow):
            self.publisher.obey(command)
        is_rollback = self.model.behaviour is not before.behaviour
        if is_rollback:
            self._schedule.distances = []
            self._start_online(None)
        self.progress.is_overruled |= isinstance(command, Pin)
        # After a rollback, the profiles are of other sessions than those retained.
        self.progress.is_wanted |= is_rollback or isinstance(command, ReconcileNow | Unpin)
        return self._proceed()

    def erase(self, erasures: Erasures) -> Learnt:
        """Hide the erased sessions at once, and ask for a reconcile, which removes them."""
        was_erased = self.retained.table.erased
        self.retained.erase(erasures)
        self.daily.take_back(self.retained, self.retained.table.erased & ~was_erased)
        self._queue = deque(filter(len, (unerased(batch, erasures) for batch in self._queue)))
        self.progress.erasures, self.progress.is_wanted = len(erasures), True
        return self._proceed()

    def label_retained(self) -> Relabelled:
        """Give every retained session the Model's labels, as if it had never had any."""
        self.retained.labels[:] = UNASSIGNED
        relabelled = self.retained.relabel(self.model.label(self.retained.table))
        self.daily.note_relabelled(self.retained, self.model)
        return relabelled

    def note_other_features(self) -> None:
        """Have a reconcile take in the features or weights that the settings now give."""
        self.progress.is_wanted = True

    def start_from(self, model: Model, erasures: int = 0) -> None:
        """Begin with the Model of another learner, which had completed that many `erasures`."""
        self.progress.erasures = self.progress.erasures_completed = erasures
        self.publisher.model = model
        self.publisher.publish(model)
        self._start_online(None)

    def _proceed(self, arriving: Iterable[Sessions] = ()) -> Learnt:
        """Learn what is queued and what is `arriving`, then start a reconcile if one is owed."""
        progress, running = self.progress, self._job
        labelled = list(self._learn_queued())
        for sessions in filter(len, arriving):
            self._queue.append(sessions)
            labelled += self._learn_queued()
        if self._job is None:
            is_stale = progress.learnt > progress.reconciled or progress.is_draft
            if progress.is_wanted or (progress.is_ending and is_stale):
                self._start_reconcile(is_draft=False)
            else:
                progress.is_ending = False
        models, self.publisher.unsent = self.publisher.unsent, []
        return Learnt(labelled, models, None if self._job is running else self._job)

    def _learn_queued(self) -> Iterator[Labelled]:
        while self._queue and not self._is_paused:
            yield self._learn_next_batch()

    def _learn_next_batch(self) -> Labelled:
        """Learn the first queued batch in pieces, each ending where the schedule has work due.

        If the learner pauses for a reconcile, the rest of the batch goes back in the queue.
        """
        sessions, pieces = self._queue.popleft(), []
        ends, done = sessions.rows["end"], 0
        while done < len(ends) and not self._is_paused:
            count = self._schedule.sessions_until_due(self.learnt, ends[done:], self._earliest())
            pieces.append(self._learn(sessions.take(slice(done, done + count))))
            done += count
            self._do_what_is_due(int(ends[done - 1]))
        if done < len(ends):
            self._queue.appendleft(sessions.take(slice(done, None)))
            sessions = sessions.take(slice(done))
        labels, components = map(np.concatenate, zip(*pieces, strict=True))
        return Labelled(sessions.without_early(), labels, components)

    def _learn(self, sessions: Sessions) -> tuple[Records, Ints]:
        """The sessions' labels and their components."""
        first_row, serials = len(self.retained), self.learnt + np.arange(len(sessions))
        self.scorecard.add(self.model.chance, sessions)
        components = self._retain(sessions, serials)
        self.progress.learnt += len(sessions)
        labels = self._learn_online(sessions, first_row)
        self.retained.labels[first_row:] = lasting_ids(labels)
        self.daily.catch_up(self.retained)
        return labels, components

    def _retain(self, sessions: Sessions, serials: Ints) -> Ints:
        return self.retained.add(sessions, serials)

    def _label(self, sessions: Sessions) -> Records:
        return self.model.label(sessions)

    def _learn_online(self, sessions: Sessions, first_row: int) -> Records:
        """Label sessions, and add them to the tree and the interests.

        They must be in the retained table already, in its rows from `first_row` on.
        """
        labels = self._label(sessions)
        for kind in KINDS:
            counts = np.bincount(labels[kind] + 1)
            self.progress.sizes[kind].update(
                {int(at) - 1: int(counts[at]) for at in np.flatnonzero(counts)}
            )
        self.online.learn(self.model, sessions, self.retained.table, first_row)
        return labels

    def _earliest(self) -> int:
        """The number of sessions before which the schedule may not start a reconcile."""
        return 0 if self._job is None else NEVER

    def _plan_next_day(self, time: int) -> None:
        ends = self.retained.table.rows["end"]
        self._schedule.plan_next_day(time, ends, self.rules.settings.retention)

    def _do_what_is_due(self, time: int) -> None:
        schedule, is_due, may_start = self._schedule, False, self.learnt >= self._earliest()
        if self.learnt >= schedule.check_count:
            is_due = may_start and self._has_drifted()
            self.progress.drifts += is_due
            self._publish_online(time)
            schedule.plan_check(self.learnt, len(self.retained))
        if may_start and (is_due or schedule.is_reconcile_due(self.learnt, time)):
            self._plan_next_day(time)
            self._start_scheduled_reconcile()

    def _start_scheduled_reconcile(self) -> None:
        self._start_reconcile(is_draft=False)

    def _has_drifted(self) -> bool:
        behaviour, table = self.model.behaviour, self.retained.table
        if not (self.rules.settings.reconcile.on_drift and behaviour and len(behaviour.centers)):
            return False
        first = np.searchsorted(table.serials, self._schedule.checked)
        sample = first + non_bounces(table.features[first:])[-_DRIFT_SAMPLE:]
        space, newest = behaviour.space, table.sessions(sample)
        points = space.points(newest.rows, space.traits.features_of(newest), np.arange(len(sample)))
        return self._schedule.has_drifted(behaviour.distances(points))

    def _publish_online(self, time: int) -> None:
        """Publish what was learnt online, unless the last such Model is too recent."""
        model, schedule = self.model, self._schedule
        if model.pinned or not (model.behaviour and self.online.tree):
            return
        if time < schedule.published_time + self.rules.settings.segments.publish_every:
            return
        if self._is_hurried and self.learnt - schedule.published < len(self.retained) // 4:
            return
        schedule.published, schedule.published_time = self.learnt, time
        self.publisher.publish(self.online.applied_to(model, self.retained.pages.names))

    def _start_reconcile(self, *, is_draft: bool) -> None:
        progress, retained = self.progress, self.retained
        progress.is_wanted = progress.is_overruled = False
        progress.reconciled, progress.is_draft = progress.learnt, is_draft
        self._job = ReconcileJob(
            self.rules,
            retained.table,
            retained.graph.nodes,
            self.model,
            progress.erasures,
            progress.erasures > progress.erasures_completed,
            progress.proposed,
            is_draft,
            self.daily.expiry(retained),
        )

    def _swap(self, job: ReconcileJob, result: Reconciliation) -> list[Relabelled]:
        """Switch to a reconcile's result, and learn again the sessions that came while it ran."""
        old, old_labels = self.retained.table, self.retained.labels
        since = np.arange(job.table.size, old.size)
        if result.retained is not None:
            before, self.retained = self.retained, result.retained
            for part in slices(len(since)):
                self.retained.add(old.sessions(since[part], early=True), old.serials[since[part]])
            is_erased = np.isin(self.retained.table.serials, old.serials[old.erased])
            self.retained.hide(np.flatnonzero(is_erased))
            stays = np.isin(old.serials, self.retained.table.serials)
            self.retained.labels[:] = old_labels.compress(stays, axis=0)
            # What the job counted is of no use if an erasure has come since.
            expired = result.expired if job.erasures == self.progress.erasures else None
            self.daily.expire(before, self.retained, result.fitted.model, expired)
        model, events, self.progress.proposed, failed = result.fitted
        kept = len(self.retained) - len(since)
        model = model.with_unsampled(self._unsampled_among(self.retained.table.serials[:kept]))
        if self.progress.is_overruled:
            self._start_online(None)
            self.daily.restart(self.retained, self.model)  # The sessions keep their labels.
            self.progress.is_wanted = True
            return []
        if model.behaviour and not model.behaviour.measures_like(self.model.behaviour):
            self._schedule.distances = []
        if model.behaviour and (job.is_erasing or not failed):
            self.publisher.publish(replace(model, pinned=self.model.pinned), events)
        if job.erasures > self.erasures_completed:
            self.publisher.forget_other_pages(self.retained.pages, self.retained.table.count_names)
            self.progress.erasures_completed = job.erasures
        # If the Model was not fitted to these sessions, learning from them would erode it.
        self._start_online(result.tree if events and model.fitted_on == kept else None)
        relabelled = [] if result.labels is None else [self.retained.relabel(result.labels)]
        for part in slices(len(since)):
            labels = self._learn_online(old.sessions(since[part]), kept + part.start)
            relabelled.append(self.retained.relabel(labels, kept + part.start))
        if result.counted:
            self.daily.note_relabelled(self.retained, self.model, result.counted)
        else:
            self.daily.restart(self.retained, self.model)
        return relabelled

    def _unsampled_among(self, serials: Ints) -> int:
        """How many sessions were left out between these. Earlier gaps are forgotten."""
        first, last = serials[[0, -1]].tolist() if len(serials) else (self.learnt, -1)
        gaps = self.progress.gaps = {at: n for at, n in self.progress.gaps.items() if at >= first}
        return sum(count for at, count in gaps.items() if at <= last)

    def _start_online(self, tree: CFTree | None) -> None:
        """Restart online learning from the current Model, with `tree` as its CF-tree."""
        profile = self.model.profile
        self.online = OnlineLearning.start(self.model, tree, self.retained.pages)
        self._schedule.published = self.learnt
        for kind in KINDS:
            sizes = Counter({entry["id"]: entry["sessions"] for entry in profile[f"{kind}s"]})
            sizes[UNASSIGNED] = profile["sessions"] - sizes.total()
            self.progress.sizes[kind] = sizes

    def to_state(self) -> State:
        job = self._job
        return {
            **self.publisher.to_state(),
            "retained": self.retained.to_state(),
            **self.daily.to_state(),
            "progress": deepcopy(vars(self.progress)),
            "scorecard": self.scorecard.to_state(),
            "schedule": deepcopy(vars(self._schedule)),
            **self.online.to_state(),
            "queue": [sessions.to_state() for sessions in self._queue],
            "job": job and job.to_state(),
        }

    def restore(self, state: State) -> ReconcileJob | None:
        """Load the result of `to_state`. Returns the reconcile that was running, if any."""
        self.publisher.restore(state)
        self.retained = Retained.from_state(state["retained"], self.rules.settings.graph.threshold)
        sizes = {kind: Counter(state["progress"]["sizes"][kind]) for kind in KINDS}
        self.progress = LearningState(**{**state["progress"], "sizes": sizes})
        self.scorecard = Scorecard(state["scorecard"])
        self._schedule = Schedule(**state["schedule"])
        self.online = OnlineLearning.from_state(state)
        self._queue = deque(map(Sessions.from_state, state["queue"]))
        self.daily.restore(state, self.retained, self.model)
        job = state["job"]
        self._job = job and ReconcileJob.from_state(job, self.rules, self.retained)
        return self._job


def unerased(sessions: Sessions, erasures: Erasures) -> Sessions:
    """The sessions that no erasure of their visitor or their user covers."""
    return sessions.take(is_unerased(sessions, erasures))


def is_unerased(sessions: Sessions, erasures: Erasures) -> Bools:
    cutoffs = np.maximum(erasures.cutoffs(sessions.visitors), erasures.cutoffs(sessions.users))
    return sessions.rows["start"] > cutoffs
