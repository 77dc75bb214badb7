"""Snapshots in Kafka: when to take one, writing it over several steps, and deleting old ones."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from importlib.metadata import version
from itertools import islice
from typing import NamedTuple

from consumers.kafka.client import Cluster, Topic
from consumers.kafka.cursor import read_values
from streamclust.columns.durations import MINUTE, SECOND
from streamclust.daemon.kafka.durable.journal import SnapshotLocation
from streamclust.daemon.kafka.durable.stored_settings import settings_of_steps
from streamclust.daemon.kafka.runtime import Runtime
from streamclust.daemon.kafka.wire.chunks import reassemble_first, to_chunks
from streamclust.daemon.kafka.wire.topics import Storage
from streamclust.engine.core import Engine
from streamclust.state.encoding import DamagedStateError, State, decode

VERSION = version("streamclust")
KEPT = 2  # The older one is used if the newer is damaged.
CHUNKS_PER_STEP = 32
HURRY_AFTER = SECOND // 2
MAX_AGE = 10 * MINUTE  # Recovery needs the input since a snapshot, which retention may delete.
# On a backlog no answer is fresh anyway, so catching up counts for more than a quick recovery.
BACKLOG_PATIENCE = 4
ERASURE_WAIT = 2 * SECOND  # Lets a burst of erasures share the same snapshots.


class TaskPosition(NamedTuple):
    """An engine's position: its last step, and its offsets in the input and in its inbox."""

    step: int
    input: Topic
    offsets: dict[int, int]  # Only of the partitions that this engine reads.
    inbox: int


class SnapshotPart(NamedTuple):
    """One transaction's share of a snapshot. Only the last has a location."""

    chunks: Iterable[bytes] = ()
    location: SnapshotLocation | None = None


class Snapshots:
    """One engine's stored snapshots, and the one that is being written."""

    def __init__(self, storage: Storage, runtime: Runtime) -> None:
        self.kept: list[SnapshotLocation] = []
        self.redo = 0  # How long a recovery would take to repeat the steps since the newest one.
        self._storage, self._runtime = storage, runtime
        self._begun_at = runtime.monotonic()
        self._writing: tuple[SnapshotLocation, Iterator[bytes]] | None = None

    @property
    def is_writing(self) -> bool:
        return self._writing is not None

    @property
    def erasures_completed(self) -> int:
        """How many erasures are complete even in the oldest snapshot that is kept."""
        return self.kept[0].erasures

    def due(self, engine: Engine) -> bool:
        age = self._runtime.monotonic() - self._begun_at
        holds_erased = self.erasures_completed < engine.erasures_completed
        patience = BACKLOG_PATIENCE if engine.learner.progress.is_behind else 1
        return not self.is_writing and (
            self.redo >= patience * engine.settings.kafka.max_redo
            or age >= (ERASURE_WAIT if holds_erased else MAX_AGE)
        )

    def begin(self, cluster: Cluster, engine: Engine, place: TaskPosition, as_of: int) -> None:
        """Start a snapshot, replacing any unfinished one. Every step must have been committed."""
        partition, journal, snapshots, inbox = self._storage
        chunks, entries = (cluster.end_offsets(it)[partition] for it in (snapshots, journal))
        erasures = engine.erasures_completed
        location = SnapshotLocation(place.step, chunks, entries, place.inbox, erasures)
        state = {
            **place._asdict(),
            "inbox_id": inbox and inbox.id,
            "as_of": as_of,
            "version": VERSION,
            "engine": engine.to_state(),
            "settings": settings_of_steps(engine.settings),
        }
        self._writing = location, to_chunks(state)
        self.redo, self._begun_at = 0, self._runtime.monotonic()

    def move_to(self, storage: Storage) -> None:
        """Go on after a takeover, at which the group may have gained an inbox."""
        self._storage = storage
        self.abandon()

    def abandon(self) -> None:
        self._writing = None

    def next_part(self, *, whole: bool) -> SnapshotPart:
        """The chunks for the next transaction, which with `whole` are all that remain."""
        if self._writing is None:
            return SnapshotPart()
        location, rest = self._writing
        # Under a backlog each step is long and adds to the recovery time, so finish in fewer steps.
        count = CHUNKS_PER_STEP * (4 if self.redo > HURRY_AFTER else 1)
        chunks = rest if whole else list(islice(rest, count))
        if isinstance(chunks, list) and len(chunks) == count:
            return SnapshotPart(chunks)
        self._writing = None
        return SnapshotPart(chunks, location)

    def keep(self, location: SnapshotLocation) -> None:
        if location not in self.kept:
            self.kept = [*self.kept, location][-KEPT:]

    def trim(self, cluster: Cluster) -> None:
        """Delete the journal, snapshot and inbox records from before the oldest kept snapshot."""
        partition, *topics = self._storage
        oldest = self.kept[0]
        offsets = oldest.journal_from, oldest.chunks_from, oldest.inbox_from
        starts = zip(topics, offsets, strict=True)
        cluster.trim({(topic.name, partition): start for topic, start in starts if topic})


def load_snapshot(
    cluster: Cluster, storage: Storage, location: SnapshotLocation, timeout_seconds: float
) -> State:
    partition, _, topic, _ = storage
    if cluster.first_offsets(topic)[partition] <= location.chunks_from:
        chunks = read_values(cluster, topic, partition, location.chunks_from, timeout_seconds)
        with closing(chunks):
            state = decode(reassemble_first(chunks))
        if state["step"] == location.step:
            return state
    raise DamagedStateError("its chunks are missing")
