"""The order of a commit. Nothing else writes to Kafka.

One transaction holds a step's outputs, its journal entry and the input's offsets, so each is
visible only with the others. After any failure the engine is ahead of Kafka, or may be: it is
thrown away with the clients, and recovery finds out which.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import chain

from consumers.kafka.client import Batch, Committed, Group, KafkaError, Markers, Membership, Writer
from streamclust.daemon.kafka.journal import Entry
from streamclust.daemon.kafka.topics import Topics

_METADATA = "streamclust step "
_MAX_UNCONFIRMED_BYTES = 16 << 20


class Committer:
    def __init__(
        self, writer: Writer, markers: Markers, group: Group, topics: Topics, patience: float
    ) -> None:
        """`patience` is how many seconds a rebalance may take."""
        self._writer, self._group, self.topics = writer, group, topics
        self._markers, self._patience = markers, patience

    def commit(self, outputs: Iterable[Batch], chunks: Iterable[bytes], entry: Entry) -> None:
        """Make a step durable, with any `chunks` of a snapshot."""
        writer = self._writer
        # What the last transaction left open would share this one's fate.
        self._markers.confirm()
        writer.begin()
        self._send(
            chain(
                outputs,
                (Batch(self.topics.snapshots.name, [chunk]) for chunk in chunks),
                [Batch(self.topics.journal.name, entry.to_chunks())],
            )
        )
        # A commit does not notice a lost record, so every one is confirmed first.
        writer.flush()
        # Even unchanged offsets are sent: that is what fails for a fenced or timed-out writer.
        metadata = f"{_METADATA}{entry.step}"
        writer.send_offsets(self.topics.input.name, entry.offsets, metadata, self.membership())
        writer.commit()
        self._markers.watch()

    def _send(self, batches: Iterable[Batch]) -> None:
        """The producer has no limit of its own, so a slow broker is waited for here."""
        unconfirmed = 0
        for batch in batches:
            if unconfirmed > _MAX_UNCONFIRMED_BYTES:
                self._writer.flush()
                unconfirmed = 0
            self._writer.send(batch)
            unconfirmed += sum(map(len, batch.values))

    def membership(self) -> Membership:
        membership = self._group.poll(self._patience)
        if not membership or not membership.partitions:
            raise KafkaError("this instance is no longer the active one")
        return membership


def last_committed_step(committed: Mapping[int, Committed]) -> int:
    """The step that the group's offsets came with, or 0 if none came from a daemon."""
    steps = [place.metadata.removeprefix(_METADATA) for place in committed.values()]
    return max((int(step) for step in steps if step.isdecimal()), default=0)
