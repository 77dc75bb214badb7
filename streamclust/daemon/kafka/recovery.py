"""Rebuilds the engine from Kafka: a snapshot, then the journal's steps with their outputs muted."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass

import numpy as np

from consumers.errors import UserError
from consumers.kafka.client import Cluster, CorruptRecordError, Group
from consumers.kafka.cursor import Cursor, padded, read_values
from consumers.section import SECOND
from consumers.values import ValueDecoder
from streamclust.daemon.kafka.commit import last_committed_step
from streamclust.daemon.kafka.journal import Bookmark, Entry, count_closed, read_entries, recall
from streamclust.daemon.kafka.plan import Plan
from streamclust.daemon.kafka.runtime import Runtime
from streamclust.daemon.kafka.snapshots import load_snapshot, settings_of_steps
from streamclust.daemon.kafka.source import Delivery
from streamclust.daemon.kafka.topics import Topics
from streamclust.engine import Engine, Input, Outputs, Reconciled
from streamclust.segments.reconcile import ReconcileJob
from streamclust.state import DamagedStateError, State

log = logging.getLogger(__name__)


@dataclass
class Recovered:
    engine: Engine
    job: ReconcileJob | None  # The reconcile to start again.
    offsets: list[int]
    step: int
    kept: list[Bookmark]  # Snapshots to go on from. With none, take one before any step.
    redo: int = 0  # How long the steps since the newest took to repeat.
    is_new: bool = False  # Whether the engine starts afresh, with a Model not yet published.


class Recovery:
    """Use it only while holding the transactional id, so that nobody else adds to the journal."""

    def __init__(self, cluster: Cluster, topics: Topics, plan: Plan, runtime: Runtime) -> None:
        self._cluster, self._topics, self._plan = cluster, topics, plan
        self._runtime = runtime
        self._timeout = plan.settings.kafka.timeout / SECOND
        self._first = cluster.first_offsets(topics.input)
        self._ends = cluster.end_offsets(topics.input)
        self._decoder = ValueDecoder(plan.settings.input)
        self._engine = Engine(plan.settings)
        self._job: ReconcileJob | None = None
        self._unbroken = True  # Whether the stored snapshots and journal lead to this engine.
        self._has_lost = False

    def run(self, group: Group) -> Recovered:
        committed = group.committed(self._topics.input)
        entries = self._read_journal()
        journaled = entries[-1].step if entries else 0
        step = max(journaled, last_committed_step(committed))
        bookmarks = [entry.bookmark for entry in entries if entry.bookmark]
        snapshot = self._newest_snapshot(bookmarks)
        if snapshot is None:
            if step:
                self._lose(
                    f"the state in {self._topics.journal.name} and {self._topics.snapshots.name} "
                    "is gone or damaged",
                    "go on with no open sessions and new segment ids",
                )
            if self._plan.start_from:
                self._engine.start_from(self._plan.start_from)
            offsets = [committed[n].offset if n in committed else 0 for n in range(len(self._ends))]
            return Recovered(self._engine, None, self._within_topic(offsets), step, [], is_new=True)

        later = [entry for entry in entries if entry.step > snapshot["step"]]
        if len(later) != step - snapshot["step"]:
            self._lose(f"steps are missing from {self._topics.journal.name}")
        self._job = self._engine.restore(snapshot.pop("engine"))
        self._check_settings(snapshot, later)
        begun_at = self._runtime.busy()
        offsets = self._redo(snapshot, later)
        redo = self._runtime.busy() - begun_at
        log.info("recovered: a snapshot and %d steps", len(later))
        return Recovered(self._engine, self._job, offsets, step, bookmarks * self._unbroken, redo)

    def _read_journal(self) -> list[Entry]:
        journal = self._topics.journal
        [start] = self._cluster.first_offsets(journal)
        entries: list[Entry] = []
        try:
            entries += read_entries(read_values(self._cluster, journal, start, self._timeout))
        except CorruptRecordError as error:
            self._lose(str(error))
        return entries

    def _newest_snapshot(self, bookmarks: list[Bookmark]) -> State | None:
        """Bookmarks of damaged snapshots are removed."""
        while bookmarks:
            try:
                return load_snapshot(self._cluster, self._topics, bookmarks[-1], self._timeout)
            except (DamagedStateError, CorruptRecordError) as error:
                log.warning("passing over the snapshot of step %d: %s", bookmarks.pop().step, error)
                self._unbroken = False
        return None

    def _check_settings(self, snapshot: State, later: Sequence[Entry]) -> None:
        """Steps whose outputs are out can be repeated only with the settings that they had."""
        old, new = snapshot["settings"], settings_of_steps(self._plan.settings)
        if changed := [key for key in new if old.get(key, new[key]) != new[key]]:
            self._unbroken = False
            if any(entry.inputs for entry in later):
                self._lose(
                    f"{' and '.join(changed)} changed, but the last run did not stop cleanly: "
                    "start it as it was and stop it with SIGTERM first"
                )

    def _redo(self, snapshot: State, later: Sequence[Entry]) -> list[int]:
        """Returns the offsets to go on from."""
        topic = self._topics.input
        if snapshot["input"]["id"] != topic.id:
            self._lose(
                f"the group has been reading another topic than today's {topic.name}: "
                f"{snapshot['input']['name']} with the id {snapshot['input']['id']}",
                f"read {topic.name} from its beginning",
            )
            start = last = self._first
            later = [entry._replace(offsets=start) for entry in later]
        else:
            start = padded(snapshot["offsets"], self._first)
            last = padded(later[-1].offsets, self._first)
            self._check_offsets(start, last)
        with closing(
            Cursor(self._cluster, topic, self._within_topic(start), self._timeout)
        ) as cursor:
            for entry in later:
                self._redo_step(entry, cursor)
        return self._within_topic(last)

    def _check_offsets(self, start: Sequence[int], last: Sequence[int]) -> None:
        gone = [
            f"{low} to {high - 1} of partition {partition}"
            for partition, (first, end) in enumerate(zip(self._first, self._ends, strict=True))
            for low, high in ((start[partition], first), (end, last[partition]))
            if low < high
        ]
        if gone:
            self._lose(
                f"{self._topics.input.name} no longer has the offsets {', '.join(gone)}",
                "go on without them",
            )

    def _redo_step(self, entry: Entry, cursor: Cursor) -> None:
        closed, read_before = 0, self._engine.counts.read
        for noted in entry.inputs:
            given = self._recall(noted, entry, cursor)
            # After a loss, a command may name a segment that no longer comes about.
            with suppress(UserError) if self._has_lost else nullcontext():
                outputs = Outputs() if given is None else self._engine.step(given)
                closed += count_closed(outputs)
                self._job = outputs.job or (None if isinstance(given, Reconciled) else self._job)
        records = sum(noted.get("records", 0) for noted in entry.inputs)
        same = (self._engine.counts.read - read_before, closed) == (records, entry.closed)
        if not same and not self._has_lost:
            self._lose(
                f"step {entry.step} of the journal now gives another result: "
                f"{self._topics.input.name} was compacted, or streamclust changed after a crash"
            )

    def _recall(self, noted: State, entry: Entry, cursor: Cursor) -> Input | None:
        if "received" not in noted:
            return recall(noted, self._job)
        taken = cursor.take_before(self._within_topic(padded(entry.offsets, self._first)))
        return Delivery.of(taken, noted["received"], self._decoder).arrivals if taken else None

    def _within_topic(self, offsets: Sequence[int]) -> list[int]:
        within: list[int] = np.clip(offsets, self._first, self._ends).tolist()
        return within

    def _lose(self, what: str, way_on: str = "go on, which may repeat or miss sessions") -> None:
        if not self._plan.accept_loss:
            raise UserError(
                f"{what}. Run once with --accept-loss to {way_on}, or use a new --group"
            )
        log.warning("accepting a loss: %s", what)
        self._unbroken, self._has_lost = False, True
