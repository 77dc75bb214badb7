"""Snapshots in Kafka: when to take one, writing it beside the stream, and trimming the old."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from typing import NamedTuple

from consumers.kafka.client import Cluster, Topic
from consumers.kafka.cursor import read_values
from streamclust.columns.durations import MINUTE, SECOND
from streamclust.daemon.kafka.durable.journal import Bookmark
from streamclust.daemon.kafka.runtime import Runtime
from streamclust.daemon.kafka.wire.chunks import first_of, to_chunks
from streamclust.daemon.kafka.wire.topics import Home
from streamclust.engine.roles import Engine
from streamclust.settings import Settings
from streamclust.state.encoding import DamagedStateError, State, decode

KEPT = 2  # The older stands in if the newer is damaged.
CHUNKS_PER_STEP = 32
HURRY_AFTER = SECOND // 2
MAX_AGE = 10 * MINUTE  # Recovery needs the input since a snapshot, which retention may delete.
ERASURE_WAIT = 2 * SECOND  # Gathers the erasures of a burst into the same snapshots.


class Place(NamedTuple):
    """How far an engine has come."""

    step: int
    input: Topic
    offsets: dict[int, int]  # Of the input's partitions that go with it.
    inbox: int


class Piece(NamedTuple):
    """A transaction's share of a snapshot. The last has the bookmark."""

    chunks: Iterable[bytes] = ()
    bookmark: Bookmark | None = None


class Snapshots:
    def __init__(self, cluster: Cluster, home: Home, runtime: Runtime) -> None:
        self.kept: list[Bookmark] = []
        self.redo = 0  # How long the steps since the newest would take to repeat.
        self._cluster, self._home, self._runtime = cluster, home, runtime
        self._begun_at = runtime.monotonic()
        self._writing: tuple[Bookmark, Iterator[bytes]] | None = None

    @property
    def is_writing(self) -> bool:
        return self._writing is not None

    @property
    def erasures_completed(self) -> int:
        return self.kept[0].erasures

    def due(self, engine: Engine) -> bool:
        age = self._runtime.monotonic() - self._begun_at
        holds_erased = self.erasures_completed < engine.erasures_completed
        return not self.is_writing and (
            self.redo >= engine.settings.kafka.max_redo
            or age >= (ERASURE_WAIT if holds_erased else MAX_AGE)
        )

    def begin(self, engine: Engine, place: Place) -> None:
        """Start a snapshot, in place of any under way, of an engine with no uncommitted step."""
        partition, journal, snapshots, inbox = self._home
        chunks, entries = (self._cluster.end_offsets(it)[partition] for it in (snapshots, journal))
        bookmark = Bookmark(place.step, chunks, entries, place.inbox, engine.erasures_completed)
        state = {
            **place._asdict(),
            "inbox_id": inbox and inbox.id,
            "engine": engine.to_state(),
            "settings": settings_of_steps(engine.settings),
        }
        self._writing = bookmark, to_chunks(state)
        self.redo, self._begun_at = 0, self._runtime.monotonic()

    def abandon(self) -> None:
        self._writing = None

    def next_piece(self, *, whole: bool) -> Piece:
        """What the next transaction should carry."""
        if self._writing is None:
            return Piece()
        bookmark, rest = self._writing
        # Under a backlog each step is long, and adds to what a recovery would have to repeat.
        count = CHUNKS_PER_STEP * (4 if self.redo > HURRY_AFTER else 1)
        chunks = rest if whole else list(islice(rest, count))
        if isinstance(chunks, list) and len(chunks) == count:
            return Piece(chunks)
        self._writing = None
        return Piece(chunks, bookmark)

    def keep(self, bookmark: Bookmark) -> None:
        self.kept = [*self.kept, bookmark][-KEPT:]
        self.trim()

    def trim(self) -> None:
        """Delete what the kept snapshots make needless."""
        partition, *topics = self._home
        oldest = self.kept[0]
        starts = zip(
            topics, (oldest.journal_from, oldest.chunks_from, oldest.inbox_from), strict=True
        )
        self._cluster.trim({(topic.name, partition): start for topic, start in starts if topic})


def load_snapshot(
    cluster: Cluster, home: Home, bookmark: Bookmark, timeout_seconds: float
) -> State:
    partition, _, topic, _ = home
    if cluster.first_offsets(topic)[partition] <= bookmark.chunks_from:
        chunks = read_values(cluster, topic, partition, bookmark.chunks_from, timeout_seconds)
        with closing(chunks):
            state = decode(first_of(chunks))
        if state["step"] == bookmark.step:
            return state
    raise DamagedStateError("its chunks are missing")


def settings_of_steps(settings: Settings) -> State:
    """The settings that a step's result depends on, by dotted key. Secrets come out masked."""
    tables = settings.model_dump(mode="json", exclude={"kafka", "output", "replay", "server"})
    del tables["input"]["schema_registry"]  # An address, which may hold a password.
    del tables["sessions"]["idle_after"]  # The journal has its effect.
    return {
        f"{name}.{key}": value for name, table in tables.items() for key, value in table.items()
    }
