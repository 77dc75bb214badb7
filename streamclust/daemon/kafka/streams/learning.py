"""The streams of the one instance that learns: in the role "all", and in the role "learner"."""

import logging
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future

import numpy as np

from consumers.kafka.client import Batch, Topic
from streamclust.columns.arrays import Bools
from streamclust.columns.durations import SECOND
from streamclust.daemon.idleness import Idleness
from streamclust.daemon.kafka.durable.commit import Committer
from streamclust.daemon.kafka.durable.holdings import Unsent
from streamclust.daemon.kafka.durable.membership import GroupMember
from streamclust.daemon.kafka.durable.task import Task
from streamclust.daemon.kafka.options import Context
from streamclust.daemon.kafka.streams.first_model import FirstModel
from streamclust.daemon.kafka.streams.source import InputTopic
from streamclust.daemon.kafka.streams.stream import Stream
from streamclust.daemon.kafka.wire.inbox import LEARNER, Message, message_batches
from streamclust.engine.inputs import (
    Backlog,
    CaughtUp,
    Change,
    Define,
    EndOfInput,
    Erase,
    Published,
)
from streamclust.engine.roles import LearnerEngine
from streamclust.errors import UserError
from streamclust.runner.rejections import Rejections
from streamclust.segments.model import Model
from streamclust.sessions.blocks import rows_of_each, shard_of

log = logging.getLogger(__name__)

SETTLE_INTERVAL = SECOND
MODEL_INTERVAL = SECOND  # The least time between two Models sent to the shards.
REMIND_AFTER = 30 * SECOND  # By then a shard has reported an erasure that it was sent.


class _Learning(Stream):
    """Runs the reconciles, and carries out what is asked over HTTP."""

    def __init__(
        self,
        context: Context,
        member: GroupMember,
        committer: Committer,
        task: Task,
        unsent: Unsent,
    ) -> None:
        super().__init__(context, member, committer, [task], unsent)
        self._task, self._engine = task, task.engine
        self._first_model = FirstModel(task, self._runtime)
        self._requests: list[Future[None]] = []
        self._reconcile_begun_at = self._runtime.monotonic()

    def begin(self, first: Iterable[Batch] = ()) -> bool:
        if not super().begin(first):
            return False
        if define := self._engine.configured_audiences():
            self._carry_out(define)
            self._commit()
        return True

    def close(self) -> None:
        for done in self._requests:
            done.set_exception(UserError("Kafka failed, and the change may be lost: ask again"))
        super().close()

    def settle(self) -> None:
        """Wait until no reconcile is running."""
        self._tend_reconcile()
        while self._task.reconcile and not self._runtime.stopping.is_set():
            if self._runtime.wait(self._task.reconcile, SECOND):
                self._tend_reconcile()
        self._commit()

    def _turn(self) -> None:
        self._first_model.wait(self._task.reconcile)
        super()._turn()

    def _tend_reconcile(self) -> None:
        task, now = self._task, self._runtime.monotonic()
        if task.reconcile and task.reconcile.done():
            # A recovery would rebuild the tree and the graph as the job did, so its time counts.
            task.snapshots.redo += now - self._reconcile_begun_at
            self._outputs += task.step(task.reconcile.result())
        self._outputs += self._first_model.tend()
        if task.job and not task.reconcile:
            seconds = self._service.status.reconcile_seconds
            task.reconcile = self._runtime.reconcile(task.job, seconds)
            self._reconcile_begun_at = now

    def _take_requests(self) -> None:
        self._requests += (done for done, _ in self._service.carry_out_requests(self._carry_out))

    def _carry_out(self, change: Change) -> None:
        self._outputs += self._task.step(change)

    def _commit(self, *, whole: bool = False) -> None:
        super()._commit(whole=whole)
        self._service.status.erasures_completed = self._task.snapshots.erasures_completed
        while self._requests:
            self._requests.pop(0).set_result(None)


class WholeStream(_Learning):
    """The role "all": reads the input topic, and writes every output from one engine."""

    def __init__(
        self,
        context: Context,
        member: GroupMember,
        committer: Committer,
        task: Task,
        unsent: Unsent,
    ) -> None:
        super().__init__(context, member, committer, task, unsent)
        self._sent_at = np.empty(0, np.int64)  # When each uncommitted event reached Kafka.
        self._settled_at = self._runtime.monotonic()
        self._rejections, self._read_before = Rejections(), self._engine.shard.counts.read
        self._open(self._topics.input)

    def run_to_end(self, after_turn: Callable[[], None]) -> None:
        ends = self._cluster.end_offsets(self._topics.input)

        def is_at_end() -> bool:
            if at_end := self._source.has_reached(ends):
                self._settle_clocks(np.ones(len(ends), np.bool_))
                self._outputs += self._task.step(EndOfInput(close_sessions=True))
                self._commit()
                self.settle()
                self._service.checks.log_new(is_complete=True)
            return at_end

        self.run(after_turn, is_at_end)
        if warning := self._rejections.warning(self._engine.shard.counts.read - self._read_before):
            log.warning("%s", warning)

    def close(self) -> None:
        self._source.close()
        super().close()

    def _input(self) -> InputTopic:
        return self._source

    def _open(self, topic: Topic) -> None:
        settings, offsets = self._options.settings, self._offsets_in(topic)
        self._topics = self._topics._replace(input=topic)
        self._source = InputTopic(
            self._cluster, topic, offsets, settings, self._runtime, self._service.checks
        )
        # If all partitions were idle and still have nothing new, they stay idle, so that a restart
        # at night does not delay the closing of sessions. Otherwise all begin as active.
        asleep = self._engine.shard.watermarks.idle.all() and self._source.is_caught_up.all()
        idle, now = np.full(topic.partitions, asleep), self._source.read_at
        self._idleness = Idleness(idle, settings.sessions, now, is_finite=self._options.until_end)

    def _check_input(self, topic: Topic) -> None:
        if topic.partitions > self._topics.input.partitions:
            narrower = self._source
            self._open(topic)
            narrower.close()
        if self._source.check():
            # A topic has left the input, and no recovery should need its records.
            self._task.begin_snapshot(self._context)
        self._idleness.check(self._checked_at)

    def _settle_clocks(self, caught_up: Bools) -> None:
        self._settled_at = self._runtime.monotonic()
        if self._engine.shard.clocks.unsettled(caught_up).any():
            given = CaughtUp(tuple(caught_up.tolist()), self._runtime.wall())
            self._outputs += self._task.step(given)

    def _note_backlog(self) -> None:
        was_behind = self._engine.learner.progress.is_behind
        # A run to the end finishes with a reconcile anyway, so it needs none as it catches up.
        stays_behind = was_behind and self._options.until_end
        is_behind = stays_behind or self._source.is_far_behind
        if is_behind != was_behind:
            self._outputs += self._task.step(Backlog(is_behind))

    def _read(self) -> None:
        task, source, watermarks = self._task, self._source, self._engine.shard.watermarks
        delivery = source.read(watermarks.newest, self._idleness.idle | self._idleness.lagging)
        task.position = task.position._replace(offsets=source.positions)
        self._note_backlog()
        self._tend_reconcile()
        heard = np.zeros(len(source.is_read), np.bool_)
        if delivery:
            heard[delivery.arrivals.partition] = True
        if tick := self._idleness.tick(
            heard, source.is_caught_up, watermarks.newest, source.read_at
        ):
            self._outputs += task.step(tick)
        if delivery:
            arrivals, self._sent_at, partitions, offsets = delivery
            noted = {"records": len(offsets), "received": arrivals.received}
            [outputs] = task.step_records([arrivals], noted)
            self._outputs.append(outputs)
            self._rejections.add(outputs.rejected)
            self._reject(outputs.rejected, partitions, offsets)
            task.snapshots.redo += source.prefetch_time
        # On a busy input there is always something to settle, and a step has a cost of its own.
        if not delivery or source.read_at - self._settled_at >= SETTLE_INTERVAL:
            self._settle_clocks(source.is_caught_up)
        self._take_requests()
        self._tend_reconcile()

    def _turn(self) -> None:
        super()._turn()
        status = self._service.status
        status.assignment_delay_seconds.observe((self._runtime.wall() - self._sent_at) / SECOND)
        self._sent_at = self._sent_at[:0]


class LearnerStream(_Learning):
    """The role "learner": publishes the sessions that workers close, and sends them Models."""

    def __init__(
        self,
        context: Context,
        member: GroupMember,
        committer: Committer,
        task: Task,
        unsent: Unsent,
    ) -> None:
        super().__init__(context, member, committer, task, unsent)
        self._sent: Model | None = None
        self._sent_at = self._runtime.monotonic() - MODEL_INTERVAL
        self._read_at = self._erased_at = self._runtime.monotonic()
        self._reminded: dict[int, int] = {}  # Each shard's erasure count when last reminded.
        self._open_inbox()

    def _read(self) -> None:
        interval = self._options.settings.kafka.commit_interval
        self._runtime.sleep(max(self._read_at + interval - self._runtime.monotonic(), 0))
        self._read_at = self._runtime.monotonic()
        self._tend_reconcile()
        for batch in self._collect(interval / SECOND).values():
            self._outputs += self._task.step_records(batch.inputs(), {"records": batch.records})
        self._take_requests()
        self._tend_reconcile()
        is_new = self._engine.learner.model is not self._sent
        if is_new and self._read_at - self._sent_at >= MODEL_INTERVAL:
            self._publish()
        self._remind_shards()

    def _publish(self) -> None:
        engine = self._engine
        self._sent, self._sent_at = engine.learner.model, self._read_at
        audiences = engine.shard.roster.definitions
        self._tell_shards(Published(self._sent, engine.settings.features, audiences))

    def _commit(self, *, whole: bool = False) -> None:
        self._send_corrections()
        super()._commit(whole=whole)

    def _send_corrections(self) -> None:
        count = self._context.shared.shards
        for outputs in self._outputs:
            for correction in outputs.corrections:
                for shard, rows in enumerate(
                    rows_of_each(shard_of(correction.visitors, count), count)
                ):
                    if len(rows):
                        self._tell_shards(correction.take(rows), [shard])
            outputs.corrections = []

    def _remind_shards(self) -> None:
        """Send the erasures again to any shard that lacks some, as after a loss of its state."""
        if self._read_at - self._erased_at < REMIND_AFTER:
            return
        erasures = self._engine.erasures.entries
        assert isinstance(self._engine, LearnerEngine)
        for shard, report in self._engine.reports.items():
            if report.erasures < len(erasures) and self._reminded.get(shard) != report.erasures:
                self._reminded[shard] = report.erasures
                self._tell_shards(Erase(tuple(erasures)), [shard])

    def _carry_out(self, change: Change) -> None:
        self._send_corrections()  # No message may name a visitor after their erasure's.
        super()._carry_out(change)
        if isinstance(change, Erase):
            self._erased_at = self._read_at
            self._tell_shards(change)
        elif isinstance(change, Define):
            self._publish()

    def _tell_shards(self, message: Message, shards: Sequence[int] = ()) -> None:
        """Send a message to `shards`, or by default to every shard."""
        inbox = self._context.shared.shard_inbox
        self._batches.append(
            message_batches(message, LEARNER, inbox, *(shards or range(inbox.partitions)))
        )
