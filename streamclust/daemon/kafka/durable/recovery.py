"""Rebuilds an engine from Kafka: loads a snapshot, then repeats the journal's later steps.

Their outputs were committed the first time, so they are discarded.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from functools import cached_property

from consumers.kafka.client import Committed, CorruptRecordError, KafkaError, Topic
from consumers.kafka.cursor import Cursor, read_values
from streamclust.daemon.kafka.durable.commit import last_committed_step
from streamclust.daemon.kafka.durable.journal import (
    Entry,
    SnapshotLocation,
    count_closed,
    input_from_state,
    read_entries,
)
from streamclust.daemon.kafka.durable.snapshots import (
    KEPT,
    TaskPosition,
    load_snapshot,
    settings_of_steps,
)
from streamclust.daemon.kafka.durable.task import Task
from streamclust.daemon.kafka.options import Context
from streamclust.daemon.kafka.wire.delivery import InputBatch
from streamclust.daemon.kafka.wire.inbox import InboxBatch
from streamclust.daemon.kafka.wire.topics import Storage
from streamclust.engine.core import stored_settings
from streamclust.engine.feature_changes import FeatureChange
from streamclust.engine.inputs import Input, Reconciled
from streamclust.engine.roles import live_engine
from streamclust.errors import UserError
from streamclust.formats.values import ValueDecoder
from streamclust.settings import Settings
from streamclust.state.encoding import DamagedStateError, State, decode, encode

log = logging.getLogger(__name__)


def read_journal(context: Context, storage: Storage) -> list[Entry]:
    """The entries from the last change of roles on. It waits for open transactions to end."""
    cluster, (partition, journal, _, _) = context.cluster, storage
    start = cluster.first_offsets(journal)[partition]
    chunks = read_values(cluster, journal, partition, start, context.options.timeout_seconds)
    entries: list[Entry] = []
    for entry in read_entries(chunks):
        if entry.is_handover:
            entries.clear()
        entries.append(entry)
    return entries


def holds_no_engine(entries: Sequence[Entry]) -> bool:
    """Whether a shard's journal holds no engine: the shard was never created, or was retired."""
    return not entries or entries[-1].is_tombstone


class Recovery:
    """Recovers one engine. Use it only while the group assigns that engine to this instance."""

    def __init__(self, context: Context, storage: Storage) -> None:
        self._context, self._storage, self._options = context, storage, context.options
        self._cluster, self._input = context.cluster, context.topics.input
        self._is_shard = storage.journal != context.topics.journal
        self._first = self._cluster.first_offsets(self._input)
        self._ends = self._cluster.end_offsets(self._input)
        # Whether the stored snapshots and journal would give this engine again.
        self._is_intact = True
        self._has_lost = False
        self.is_new = False  # Whether the engine starts afresh, with a Model not yet published.

    def run(self, committed: Mapping[Topic, Mapping[int, Committed]]) -> Task:
        """The engine as of its last commit. `committed` has the group's offsets, by topic.

        If the task has no `snapshots.kept`, it must write a snapshot before its first step.
        """
        storage = self._storage
        offsets = {n: at for n, at in committed[self._input].items() if self._storage.reads(n)}
        inbox = committed[storage.inbox].get(storage.partition) if storage.inbox else None
        step = last_committed_step([*offsets.values(), *filter(None, [inbox])])
        entries = self._read_journal()
        if self._is_shard and holds_no_engine(entries) and (entries or not step):
            raise KafkaError("waiting for a learner to deal out the shards")
        step = max(step, entries[-1].step if entries else 0)
        locations = [entry.bookmark for entry in entries if entry.bookmark]
        if (snapshot := self._newest_snapshot(locations)) is None:
            known = {n: place.offset for n, place in offsets.items()}
            return self._start_afresh(
                TaskPosition(step, self._input, known, inbox.offset if inbox else 0)
            )

        later = [entry for entry in entries if entry.step > snapshot["step"]]
        if len(later) != step - snapshot["step"]:
            self._handle_loss(f"steps are missing from {storage.journal.name}")
        settings = self._settings_for_redo(snapshot["engine"])
        engine = live_engine(settings, snapshot["engine"]["role"])
        if engine.role == "learner" and not storage.inbox:
            raise UserError(
                f"the group runs in roles, and its topics {self._options.group}.shard-* are gone: "
                "start a learner and a worker once with --accept-loss, or use a new --group"
            )
        read = Topic(*snapshot["input"])
        place = TaskPosition(step, read, snapshot["offsets"], snapshot["inbox"])
        task = Task(self._context, storage, engine, place)
        task.job = engine.restore(snapshot.pop("engine"))
        self._check_settings(snapshot, settings, later)
        begun_at = self._context.runtime.busy()
        self._redo(task, later, snapshot["inbox_id"])
        if settings is not self._options.settings:
            task.engine, self._is_intact = live_engine(self._options.settings, engine.role), False
            task.job = task.engine.restore(decode(encode(engine.to_state())))
        task.snapshots.redo = self._context.runtime.busy() - begun_at
        task.snapshots.kept = locations[-KEPT:] * self._is_intact
        name = f" shard {storage.partition}" * self._is_shard
        log.info("recovered%s: a snapshot and %d steps", name, len(later))
        return task

    def _start_afresh(self, place: TaskPosition) -> Task:
        storage, self.is_new = self._storage, True
        if place.step:
            topics = f"{storage.journal.name} and {storage.snapshots.name}"
            self._handle_loss(
                f"the state in {topics} is gone or damaged",
                "go on with no open sessions" + " and new segment ids" * (not self._is_shard),
            )
        engine = live_engine(self._options.settings, "worker" if self._is_shard else "all")
        if self._options.start_from and not self._is_shard:
            engine.start_from(self._options.start_from)
        if storage.inbox:
            first = self._cluster.first_offsets(storage.inbox)[storage.partition]
            place = place._replace(inbox=max(first, place.inbox))
        return Task(
            self._context, storage, engine, place._replace(offsets=self._clamp(place.offsets))
        )

    def _read_journal(self) -> list[Entry]:
        try:
            return read_journal(self._context, self._storage)
        except CorruptRecordError as error:
            self._handle_loss(str(error))
            return []

    def _newest_snapshot(self, locations: list[SnapshotLocation]) -> State | None:
        """Load the newest undamaged snapshot, and remove the newer ones from `locations`."""
        timeout = self._options.timeout_seconds
        while locations:
            try:
                return load_snapshot(self._cluster, self._storage, locations[-1], timeout)
            except (DamagedStateError, CorruptRecordError) as error:
                log.warning("passing over the snapshot of step %d: %s", locations.pop().step, error)
                self._is_intact = False
        return None

    def _settings_for_redo(self, engine: State) -> Settings:
        """This instance's settings, with the features and weights that the stored engine had.

        The engine takes the new ones once its steps are repeated. So it may come from an instance
        that still runs with the old ones, or that was killed.
        """
        old, new = stored_settings(engine), self._options.settings
        weights = old.segments.features
        if not FeatureChange(old.features, new.features) and weights == new.segments.features:
            return new
        segments = new.segments.model_copy(update={"features": weights})
        # The new audiences may name the new counters.
        earlier = {"features": old.features, "segments": segments, "audiences": old.audiences}
        return new.model_copy(update=earlier)

    def _check_settings(self, snapshot: State, settings: Settings, later: Sequence[Entry]) -> None:
        """A step gives the outputs that were published only under the settings that it had."""
        old, new = snapshot["settings"], settings_of_steps(settings)
        if changed := [key for key in new if old.get(key, new[key]) != new[key]]:
            self._is_intact = False
            if any(entry.inputs for entry in later):
                self._handle_loss(
                    f"{' and '.join(changed)} changed, but the last run did not stop cleanly: "
                    "start it as it was and stop it with SIGTERM first"
                )

    def _redo(self, task: Task, later: Sequence[Entry], inbox_id: str | None) -> None:
        """Bring the task from its snapshot to where the journal ends."""
        step, read, start, inbox = task.position
        reads_input, last = task.engine.role == "all", later[-1]
        if task.engine.role != "learner" and read.id != self._input.id:
            self._handle_loss(
                f"the group has been reading another topic than today's {self._input.name}: "
                f"{read.name} with the id {read.id}",
                f"read {self._input.name} from its beginning",
            )
            start, last = {}, last._replace(offsets={})
            later = [entry._replace(offsets={}) for entry in later]
        self._check_offsets(start if reads_input else last.offsets, last.offsets)
        if reads_input:
            topic, start = self._input, self._clamp(start)
            ends = [self._clamp(entry.offsets) for entry in later]
        else:
            assert self._storage.inbox is not None
            topic, partition = self._storage.inbox, self._storage.partition
            stops = [inbox, *(entry.inbox for entry in later)]
            first, *stops = self._clamp_inbox(topic, inbox_id, stops)
            start, ends = {partition: first}, [{partition: stop} for stop in stops]
            inbox = stops[-1]
        with closing(Cursor(self._cluster, topic, start, self._options.timeout_seconds)) as cursor:
            for entry, end in zip(later, ends, strict=True):
                self._redo_step(task, entry, cursor, end)
        offsets = {} if task.engine.role == "learner" else self._clamp(last.offsets)
        task.position = TaskPosition(step, self._input, offsets, inbox)

    def _check_offsets(self, start: Mapping[int, int], last: Mapping[int, int]) -> None:
        """Check that the input topic still has the records from `start` to `last`."""
        if max(last, default=0) >= self._input.partitions:
            raise KafkaError(f"{self._input.name} gained partitions during the recovery")
        gone = [
            f"{low} to {high - 1} of partition {n}"
            for n, end in last.items()
            for low, high in ((start.get(n, self._first[n]), self._first[n]), (self._ends[n], end))
            if low < high
        ]
        if gone:
            self._handle_loss(
                f"{self._input.name} no longer has the offsets {', '.join(gone)}",
                "go on without them",
            )

    def _clamp_inbox(self, inbox: Topic, known_id: str | None, offsets: Sequence[int]) -> list[int]:
        """`offsets` if the inbox still has them all, or else its first offset in place of each."""
        first = self._cluster.first_offsets(inbox)[self._storage.partition]
        end = self._cluster.end_offsets(inbox)[self._storage.partition]
        if inbox.id != known_id or offsets[0] < first or offsets[-1] > end:
            self._handle_loss(f"records are missing from {inbox.name}")
            return [first] * len(offsets)
        return list(offsets)

    def _redo_step(self, task: Task, entry: Entry, cursor: Cursor, end: Mapping[int, int]) -> None:
        closed, is_same = 0, True
        for stored in entry.inputs:
            inputs: Iterable[Input | None] = ()
            if "records" not in stored:
                inputs = [input_from_state(stored, task.job)]
            else:
                taken = cursor.take_before(end)
                is_same &= sum(len(it.values) for it in taken.values()) == stored["records"]
                if taken and cursor.topic == self._input:
                    inputs = [InputBatch.of(taken, stored["received"], self._decoder).arrivals]
                elif taken:
                    inputs = InboxBatch.of(*taken.values()).inputs()
            for given in (given for given in inputs if given is not None):
                # After a loss, a command may name a segment that this run never creates.
                with suppress(UserError) if self._has_lost else nullcontext():
                    outputs = task.engine.step(given)
                    closed += count_closed(outputs)
                    task.job = outputs.job or (None if isinstance(given, Reconciled) else task.job)
        if not (is_same and closed == entry.closed) and not self._has_lost:
            self._handle_loss(
                f"step {entry.step} of the journal now gives another result: "
                f"{cursor.topic.name} was compacted, or streamclust changed after a crash, "
                "in which case start the earlier version and stop it with SIGTERM first"
            )

    @cached_property
    def _decoder(self) -> ValueDecoder:
        return ValueDecoder(self._options.settings.input)

    def _clamp(self, offsets: Mapping[int, int]) -> dict[int, int]:
        """An offset within the topic's range for each of this engine's partitions, new ones too."""
        bounds = enumerate(zip(self._first, self._ends, strict=True))
        return {
            n: min(max(offsets.get(n, first), first), end)
            for n, (first, end) in bounds
            if self._storage.reads(n)
        }

    def _handle_loss(
        self, what: str, consequence: str = "go on, which may repeat or miss sessions"
    ) -> None:
        """Refuse to go on after a loss of input or state, unless `--accept-loss` was given."""
        if not self._options.accept_loss:
            raise UserError(
                f"{what}. Run once with --accept-loss to {consequence}, or use a new --group"
            )
        log.warning("accepting a loss: %s", what)
        self._is_intact, self._has_lost = False, True
