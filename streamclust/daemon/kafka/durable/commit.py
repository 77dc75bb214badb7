"""The order of a commit. Nothing else writes to Kafka.

One transaction holds a step's outputs, its journal entries and its offsets, so each is visible
only with the others. After any failure the engines are ahead of Kafka, or may be: they are thrown
away with the clients, and recovery finds out which.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from consumers.kafka.client import Batch, Committed, KafkaError, Markers, Offsets, Writer
from streamclust.daemon.kafka.durable.journal import Entry
from streamclust.daemon.kafka.durable.membership import GroupMember
from streamclust.daemon.kafka.wire.chunks import to_chunks
from streamclust.daemon.kafka.wire.topics import Home

_METADATA = "streamclust step "
_MAX_UNCONFIRMED_BYTES = 16 << 20


class Sealed(NamedTuple):
    """One engine's part of a transaction."""

    home: Home
    entry: Entry
    chunks: Iterable[bytes] = ()  # Of a snapshot.
    member: GroupMember | None = None  # Its place in the group that has its offsets.

    def batches(self) -> Iterator[Batch]:
        partition, journal, snapshots, _ = self.home
        for chunk in self.chunks:
            yield Batch(snapshots.name, [chunk], partition=partition)
        yield Batch(journal.name, list(to_chunks(self.entry._asdict())), partition=partition)


class Committer:
    def __init__(self, writer: Writer, markers: Markers, input_name: str) -> None:
        self._writer, self._markers, self._input_name = writer, markers, input_name

    def commit(self, outputs: Iterable[Batch], sealed: Sequence[Sealed]) -> None:
        writer = self._writer
        if any(part.member and part.home.partition not in part.member.kept for part in sealed):
            raise KafkaError("another instance has been given this one's work")
        # What the last transaction left open would share this one's fate.
        self._markers.confirm()
        writer.begin()
        self._send(chain(outputs, *map(Sealed.batches, sealed)))
        # A commit does not notice a lost record, so every one is confirmed first. And from here
        # on, whoever is given one of these engines waits in its journal for this transaction.
        writer.flush()
        # Even unchanged offsets are sent: that is what fails for a fenced or timed-out writer.
        for member in dict.fromkeys(part.member for part in sealed if part.member):
            offsets = self._offsets(part for part in sealed if part.member is member)
            writer.send_offsets(offsets, member.confirm())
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

    def _offsets(self, sealed: Iterable[Sealed]) -> Offsets:
        offsets: dict[tuple[str, int], Committed] = {}
        for home, entry, *_ in sealed:
            places = {(self._input_name, n): offset for n, offset in entry.offsets.items()}
            if home.inbox:
                places[home.inbox.name, home.partition] = entry.inbox
            # The step shows that a journal was lost, but a retired shard's may be deleted.
            metadata = "" if entry.is_farewell else f"{_METADATA}{entry.step}"
            offsets |= {at: Committed(offset, metadata) for at, offset in places.items()}
        return offsets


def last_committed_step(committed: Iterable[Committed]) -> int:
    """The step that an engine's offsets came with, or 0 if none came from a daemon."""
    steps = [place.metadata.removeprefix(_METADATA) for place in committed]
    return max((int(step) for step in steps if step.isdecimal()), default=0)
