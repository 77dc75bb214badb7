"""The loop of the active instance: read, step the engine, commit."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import chain
from operator import ge

from consumers.errors import UserError
from consumers.kafka.client import Batch, Cluster, KafkaError
from consumers.kafka.cursor import Cursor, padded
from consumers.section import SECOND
from streamclust.daemon.kafka.commit import Committer
from streamclust.daemon.kafka.journal import Entry, count_closed, note
from streamclust.daemon.kafka.outputs import rejected_batch, to_batches
from streamclust.daemon.kafka.plan import Plan
from streamclust.daemon.kafka.recovery import Recovered
from streamclust.daemon.kafka.runtime import Runtime
from streamclust.daemon.kafka.snapshots import Piece, Snapshots
from streamclust.daemon.kafka.source import Delivery, Source
from streamclust.daemon.service import Service
from streamclust.engine import EndOfInput, Erase, Outputs, Reconciled, Tick
from streamclust.segments.commands import Command
from streamclust.segments.reconcile import ReconcileJob
from streamclust.state import State

log = logging.getLogger(__name__)

CHECK_INTERVAL = SECOND  # Between looks at the topics and at the input's end.


@dataclass
class Step:
    """What the engine has taken and given since the last commit."""

    inputs: list[State] = field(default_factory=list)
    outputs: list[Iterable[Batch]] = field(default_factory=list)
    closed: int = 0
    requests: list[Future[None]] = field(default_factory=list)


class Stream:
    """Lasts from a recovery to a stop or the first `KafkaError`."""

    def __init__(
        self,
        cluster: Cluster,
        committer: Committer,
        recovered: Recovered,
        service: Service,
        plan: Plan,
        runtime: Runtime,
    ) -> None:
        self._cluster, self._committer, self._topics = cluster, committer, committer.topics
        self._service, self._plan, self._runtime = service, plan, runtime
        self._engine = recovered.engine
        self._committed, self._is_new = recovered.step, recovered.is_new
        self._step = Step()
        self._snapshots = Snapshots(cluster, self._topics, runtime, recovered.kept)
        self._snapshots.redo = recovered.redo
        self._checked_at = runtime.monotonic()
        self._source = self._open(recovered.offsets)
        self._reconcile: Future[Reconciled] | None = None
        self._start_reconcile(recovered.job)

    def begin(self) -> None:
        """Make sure that the coming steps have a snapshot to be repeated from."""
        if self._snapshots.kept:
            self._trim()
            return
        if self._is_new:
            self._emit(Outputs(models=[self._engine.learner.model]))
        self._checkpoint()

    def run(self) -> None:
        """Go on until asked to stop or, if the plan says so, to the end of the input."""
        ends = self._cluster.end_offsets(self._topics.input)
        while not self._runtime.stopping.is_set():
            self._turn()
            if self._plan.until_end and all(map(ge, self._source.positions, ends)):
                self._finish()
                break
        self._checkpoint()

    def close(self) -> None:
        for done in self._step.requests:
            done.set_exception(UserError("Kafka failed, and the change may be lost: ask again"))
        self._source.cursor.close()

    def _turn(self) -> None:
        if self._runtime.monotonic() - self._checked_at >= CHECK_INTERVAL:
            self._check_topics()
        if self._snapshots.due(self._engine):
            self._snapshots.begin(self._engine, self._committed, self._source.positions)

        busy_before = self._runtime.busy()
        tick, delivery = self._source.read()
        if self._reconcile and self._reconcile.done():
            self._adopt(self._reconcile)
        if tick:
            self._give(tick)
        if delivery:
            self._give(delivery)
        self._take_requests()
        if self._step.inputs:
            self._snapshots.redo += self._runtime.busy() - busy_before

        piece = self._snapshots.next_piece()
        if self._step.inputs or piece:
            self._commit(piece)
        status = self._service.status
        status.lag = dict(enumerate(self._source.lag.tolist()))
        if delivery:
            delays = self._runtime.wall() - delivery.arrivals.receipt
            status.assignment_delay_seconds.observe(delays / SECOND)

    def _finish(self) -> None:
        self._give(EndOfInput(close_sessions=True))
        self._commit()
        while self._reconcile and not self._runtime.stopping.is_set():
            if self._runtime.wait(self._reconcile, SECOND):
                self._adopt(self._reconcile)
                self._commit()

    def _give(self, given: Delivery | Tick | Reconciled | Erase | EndOfInput | Command) -> None:
        outputs = self._service.step(given.arrivals if isinstance(given, Delivery) else given)
        self._step.inputs.append(note(given))
        self._emit(outputs)
        if isinstance(given, Delivery) and outputs.rejected:
            self._step.outputs.append([rejected_batch(outputs.rejected, given, self._topics)])
        self._start_reconcile(outputs.job)

    def _emit(self, outputs: Outputs) -> None:
        self._step.outputs.append(to_batches(outputs, self._topics, self._engine.features.names))
        self._step.closed += count_closed(outputs)

    def _take_requests(self) -> None:
        for change, done in self._service.waiting_requests():
            try:
                self._give(change)
            except UserError as refusal:
                done.set_exception(refusal)
            else:
                self._step.requests.append(done)

    def _start_reconcile(self, job: ReconcileJob | None) -> None:
        if job:
            self._reconcile = self._runtime.reconcile(job, self._service.status.reconcile_seconds)
            self._reconcile_begun_at = self._runtime.monotonic()

    def _adopt(self, reconcile: Future[Reconciled]) -> None:
        self._reconcile = None
        # Recovery loads the fit, but rebuilds the tree and the graph as the job did.
        self._snapshots.redo += self._runtime.monotonic() - self._reconcile_begun_at
        self._give(reconcile.result())

    def _commit(self, piece: Piece | None = None) -> None:
        step, (chunks, bookmark) = self._step, piece or ([], None)
        entry = Entry(
            self._committed + 1, self._source.positions, step.inputs, step.closed, bookmark
        )
        self._committer.commit(chain(*step.outputs), chunks, entry)
        self._committed, self._step = entry.step, Step()
        self._service.model = self._engine.learner.model
        for done in step.requests:
            done.set_result(None)
        if bookmark:
            self._snapshots.keep(bookmark)
            self._trim()

    def _trim(self) -> None:
        self._snapshots.trim()
        self._service.status.erasures_completed = self._snapshots.kept[0].erasures

    def _checkpoint(self) -> None:
        """Write a snapshot in one transaction, in place of any that is under way."""
        self._snapshots.begin(self._engine, self._committed, self._source.positions)
        self._commit(self._snapshots.next_piece(whole=True))

    def _check_topics(self) -> None:
        self._checked_at = self._runtime.monotonic()
        found = self._cluster.describe(self._topics.names)
        for topic in self._topics:
            if topic.name not in found or found[topic.name].id != topic.id:
                raise KafkaError(f"the topic {topic.name} was deleted")
        grown = found[self._topics.input.name]
        if grown.partitions > len(self._source.positions):
            log.info("%s now has %d partitions", grown.name, grown.partitions)
            self._topics = self._topics._replace(input=grown)
            offsets = padded(self._source.positions, self._cluster.first_offsets(grown))
            narrower, self._source = self._source, self._open(offsets)
            narrower.cursor.close()
        self._source.check(self._cluster.end_offsets(self._topics.input), self._checked_at)

    def _open(self, offsets: list[int]) -> Source:
        settings, topic = self._plan.settings, self._topics.input
        ends = self._cluster.end_offsets(topic)
        cursor = Cursor(self._cluster, topic, offsets, settings.kafka.timeout / SECOND)
        # What is read to its end is over, as far as `--until-end` cares.
        idle_after = 0 if self._plan.until_end else settings.sessions.idle_after
        return Source(cursor, ends, self._engine, idle_after, self._runtime)
