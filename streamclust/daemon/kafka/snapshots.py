"""Snapshots in Kafka: when to take one, writing it beside the stream, and trimming the old."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing
from itertools import islice
from typing import NamedTuple

from consumers.kafka.client import Cluster
from consumers.kafka.cursor import read_values
from consumers.section import MINUTE, SECOND
from streamclust.daemon.kafka.journal import Bookmark, rejoin, split
from streamclust.daemon.kafka.runtime import Runtime
from streamclust.daemon.kafka.topics import Topics
from streamclust.engine import Engine
from streamclust.settings import Settings
from streamclust.state import DamagedStateError, State, pack, unpack

KEPT = 2  # The older stands in if the newer is damaged.
CHUNKS_PER_STEP = 32
MAX_AGE = 10 * MINUTE  # Recovery needs the input since a snapshot, which retention may delete.
ERASURE_WAIT = 2 * SECOND  # Gathers the erasures of a burst into the same snapshots.


class Piece(NamedTuple):
    """A transaction's share of a snapshot. The last has the bookmark."""

    chunks: list[bytes]
    bookmark: Bookmark | None


class Snapshots:
    def __init__(
        self, cluster: Cluster, topics: Topics, runtime: Runtime, kept: list[Bookmark]
    ) -> None:
        self.kept = kept[-KEPT:]
        self.redo = 0  # How long the steps since the newest would take to repeat.
        self._cluster, self._topics, self._runtime = cluster, topics, runtime
        self._begun_at = runtime.monotonic()
        self._writing: tuple[Bookmark, Future[Iterator[bytes]]] | None = None

    def due(self, engine: Engine) -> bool:
        age = self._runtime.monotonic() - self._begun_at
        holds_erased = self.kept[0].erasures < engine.learner.erasures_completed
        return self._writing is None and (
            self.redo >= engine.settings.kafka.max_redo
            or age >= (ERASURE_WAIT if holds_erased else MAX_AGE)
        )

    def begin(self, engine: Engine, step: int, offsets: list[int]) -> None:
        """Start a snapshot of an engine all of whose steps, up to `step`, are committed."""
        [chunks_from] = self._cluster.end_offsets(self._topics.snapshots)
        [journal_from] = self._cluster.end_offsets(self._topics.journal)
        bookmark = Bookmark(step, chunks_from, journal_from, engine.learner.erasures_completed)
        state = {
            "engine": engine.to_state(),
            "input": self._topics.input._asdict(),
            "step": step,
            "offsets": offsets,
            "settings": settings_of_steps(engine.settings),
        }
        self._writing = bookmark, self._runtime.in_background(lambda: split(pack(state)))
        self.redo, self._begun_at = 0, self._runtime.monotonic()

    def next_piece(self, *, whole: bool = False) -> Piece | None:
        """What the next transaction should carry, if anything. Only `whole` waits for it."""
        if self._writing is None:
            return None
        bookmark, packing = self._writing
        if not whole and not packing.done():
            return None
        chunks = list(islice(packing.result(), None if whole else CHUNKS_PER_STEP))
        if not whole and len(chunks) == CHUNKS_PER_STEP:
            return Piece(chunks, None)
        self._writing = None
        return Piece(chunks, bookmark)

    def keep(self, bookmark: Bookmark) -> None:
        self.kept = [*self.kept, bookmark][-KEPT:]

    def trim(self) -> None:
        """Delete what the kept snapshots make needless."""
        self._cluster.trim(self._topics.journal.name, self.kept[0].journal_from)
        self._cluster.trim(self._topics.snapshots.name, self.kept[0].chunks_from)


def load_snapshot(
    cluster: Cluster, topics: Topics, bookmark: Bookmark, timeout_seconds: float
) -> State:
    if cluster.first_offsets(topics.snapshots)[0] <= bookmark.chunks_from:
        chunks = read_values(cluster, topics.snapshots, bookmark.chunks_from, timeout_seconds)
        with closing(chunks):
            packed = next(rejoin(chunks), None)
        if packed and (state := unpack(packed))["step"] == bookmark.step:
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
