"""What the loop that drives an engine shares with the threads that answer HTTP requests."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import Queue
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from streamclust.columns.durations import SECOND, wall_time
from streamclust.columns.strings import Strings
from streamclust.engine import answers
from streamclust.engine.answer_index import AnswerIndex
from streamclust.engine.answer_types import Assigned
from streamclust.engine.core import Engine
from streamclust.engine.inputs import Change, Input, Outputs
from streamclust.errors import UserError
from streamclust.formats.events import Events
from streamclust.runner.checks.observer import InputChecks
from streamclust.runner.index_keeper import IndexKeeper
from streamclust.segments.model import Model
from streamclust.sessions.event_time.watermarks import BEGINNING

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_WAITING_REQUESTS = 10_000
_LATELY_SECONDS = 2.0
# While a step runs, look-ups get turns of this length, and this share of the time.
_TURN_SECONDS, _SHARE = 0.001, 0.25


class ChangeRequest(NamedTuple):
    """A change from another thread. The loop completes `done` once it is durable or refused."""

    change: Change
    done: Future[None]


class Histogram:
    """A histogram of seconds that takes whole arrays, which the Prometheus client's cannot."""

    def __init__(self, *bounds: float) -> None:
        self.bounds = np.array(bounds)
        self.counts = np.zeros(len(bounds) + 1, np.int64)
        self.total = 0.0

    def observe(self, seconds: ArrayLike) -> None:
        buckets = np.searchsorted(self.bounds, np.atleast_1d(seconds))
        self.counts += np.bincount(buckets, minlength=len(self.counts))
        self.total += float(np.asarray(seconds).sum())


type Phase = Literal[
    "starting", "standing_by", "recovering", "reading", "retrying", "replaying", "finished"
]


class Progress(NamedTuple):
    """How far the loop had read at its last turn. The first two are times of `time.monotonic`."""

    noted_at: float = -math.inf
    caught_up_at: float = -math.inf  # When it last had nothing left to read.
    unread: int = 0  # Records of the input, where they can be counted.
    event_time: int | None = None  # Where the slowest of the unfinished partitions has got to.


@dataclass
class Status:
    """The loop's figures for probes and metrics. Readers need no lock to look at them."""

    not_ready: str | None = "starting"  # Why `/readyz` fails, if it does.
    phase: Phase = "starting"
    progress: Progress = field(default_factory=Progress)
    # When the Kafka brokers were asked something that they have yet to answer, by `time.monotonic`.
    unanswered_since: float | None = None
    # Whether the engine only holds the place of one that is elsewhere, or has yet to be recovered.
    is_placeholder: bool = False
    # Whether look-ups can be sent here. Once it holds, no failure of Kafka's ends it.
    can_answer: bool = False
    # On Kafka, the wall time up to which the engines have had their input. It is 0 if unknown.
    as_of: int = 0
    asked_at: float = -math.inf  # When a peer last put a query, by `time.monotonic`.
    lag: dict[int, int] = field(default_factory=dict)  # Unread records of each owned partition.
    # On Kafka, gives the topic and partition that a key of `lag` stands for.
    locate_partition: Callable[[int], tuple[str, int]] | None = None
    # Unread internal records of each owned shard, or of the learner under the key 0.
    inbox_lag: dict[int, int] = field(default_factory=dict)
    erasures_completed: int = 0  # How many of `Engine.erasures` are gone from storage too.
    reconcile_seconds: Histogram = field(
        default_factory=lambda: Histogram(0.01, 0.1, 0.5, 1, 2.5, 5, 10, 30, 120)
    )
    assignment_delay_seconds: Histogram = field(
        default_factory=lambda: Histogram(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5, 60)
    )

    @property
    def age(self) -> float | None:
        """How many seconds' input the answers may lack, where that is known."""
        return max(wall_time() - self.as_of, 0) / SECOND if self.as_of else None

    @property
    def was_asked_lately(self) -> bool:
        return time.monotonic() - self.asked_at < _LATELY_SECONDS

    def mark_ready(self, phase: Phase = "reading") -> None:
        self.progress, self.can_answer = Progress(time.monotonic()), True
        self.phase, self.not_ready, self.is_placeholder = phase, None, False

    def note_progress(self, *, is_caught_up: bool, event_time: int, unread: int = 0) -> None:
        """The loop calls this at every turn, so a loop that is stuck shows by its silence."""
        now = time.monotonic()
        caught_up_at = now if is_caught_up else self.progress.caught_up_at
        reached = event_time if event_time > BEGINNING else None
        self.progress = Progress(now, caught_up_at, unread, reached)


class Directory(NamedTuple):
    """The base URLs of a Kafka group's instances, as last announced. Some may have died since."""

    own: str | None = None
    learner: str | None = None  # Or the active instance in the role "all".
    # The worker that owns each shard. It is empty in the role "all".
    shards: tuple[str | None, ...] = ()
    group: str = ""  # Identifies the group, in case another has taken over one of these addresses.

    def is_own_shard(self, shard: int) -> bool:
        return self.shards[shard : shard + 1] == (self.own,)


class View(NamedTuple):
    """What a reader may look at while `Service.read` runs its query."""

    engine: Engine  # On a worker, an empty one.
    shards: dict[int, Engine]  # The engines of the shards that a worker owns.
    model: Model  # The newest durable Model. Answers must not use one that a crash could undo.


class Service:
    """Engines behind a lock, which nothing else handles.

    The loop that drives `engine` may look at it freely, and changes it through `step`, `change` and
    `replace`. Every other thread goes through `read`, or reads a visitor from `index`.
    """

    def __init__(self, engine: Engine) -> None:
        self.role, self.settings, self.engine = engine.role, engine.settings, engine
        # Turns a visitor or user id into the form that is stored, which `privacy.key` hashes.
        self.stored_name = engine.shard.intake.visitor_name
        self.directory = Directory()
        self._model = engine.learner.model
        self.status = Status()
        # It outlives `engine`, so that a recovery does not log its findings again.
        self.checks = InputChecks(engine.settings, engine.shard.intake)
        self.requests: Queue[ChangeRequest] = Queue(MAX_WAITING_REQUESTS)
        self._shards: dict[int, Engine] = {}
        self._lock = threading.Lock()
        self._keeper = IndexKeeper()
        self._turn_began = 0.0, 0.0  # By `time.thread_time` and by `time.monotonic`.

    @property
    def model(self) -> Model:
        """The Model that answers use."""
        return self._model

    @model.setter
    def model(self, model: Model) -> None:
        if model is not self._model:
            with self._lock:
                self._keeper.follow(self.engine, model)
                self._model = model

    @property
    def is_busy(self) -> bool:
        """Whether a `read` would have to wait."""
        return self._lock.locked()

    @property
    def is_index_due(self) -> bool:
        """Whether the next `look_up` will first make an index, which takes a while."""
        return self._keeper.is_due

    @property
    def erasure_count(self) -> int:
        return len(self.engine.erasures)

    @property
    def closed_by_shard(self) -> dict[int, int]:
        return self.engine.closed_by_shard

    def read(self, query: Callable[[View], T]) -> T:
        """Run `query` while no engine can change."""
        with self._lock:
            # A worker that was cut off may still hold a shard that another has taken over.
            shards = {n: it for n, it in self._shards.items() if self.directory.is_own_shard(n)}
            return query(View(self.engine, shards, self.model))

    def glance(self, read: Callable[[AnswerIndex, str], T], name: str) -> T:
        """Read one visitor, as of the last step that ended, without waiting for one that runs.

        If it raises `NotIndexed`, use `look_up`.
        """
        if self._lock.locked():
            self._give_way()
        return read(self._keeper.asked(), name)

    def _give_way(self) -> None:
        """Pause if this thread has had more than its share of the time while a step runs.

        A step lets go of the GIL thousands of times. If it had to win that back from a flood of
        look-ups each time, it would take ten times as long.
        """
        used = time.thread_time() - self._turn_began[0]
        if used >= _TURN_SECONDS:
            is_flood = time.monotonic() - self._turn_began[1] < used / _SHARE
            if is_flood and self._lock.acquire(timeout=_TURN_SECONDS * (1 / _SHARE - 1)):
                self._lock.release()
            self._turn_began = time.thread_time(), time.monotonic()

    def look_up(self, find: Callable[[Engine, Model, Strings], T], names: list[str]) -> T:
        """Like `read`, for visitors and users. It makes an index once look-ups are frequent."""
        with self._lock:
            self._keeper.consider(self.engine, self.model)
            return find(self.engine, self.model, Strings.of(names))

    def assign(self, events: Events) -> Assigned:
        """Label events without learning. It reads nothing that changes, so it needs no lock."""
        return answers.assign(self.engine, self.model, events)

    def change(self, action: Callable[..., T], *arguments: object) -> T:
        """Call a function that changes an engine, so that no reader sees the change half done."""
        with self._lock:
            self._keeper.drop()
            return action(*arguments)

    def step(self, given: Input) -> Outputs:
        with self._lock:
            try:
                outputs = self.engine.step(given)
                self._keeper.follow(self.engine, self.model)
            except BaseException:
                self._keeper.drop()
                raise
            return outputs

    def step_engine(self, engine: Engine, given: Input) -> Outputs:
        """Step any engine. One that readers can't see yet does not make them wait."""
        if engine is self.engine:
            return self.step(given)
        if engine in self._shards.values():
            return self.change(engine.step, given)
        return engine.step(given)

    def replace(self, engine: Engine, shards: dict[int, Engine]) -> None:
        with self._lock:
            if engine is not self.engine:
                self._keeper.drop()
            self.engine, self._shards = engine, shards

    def mark_durable(self) -> None:
        """Let answers show the engine's present Model and erasures, now that they are stored."""
        before, self.model = self.model, self.engine.learner.model
        for notice in self.model.notices if self.model is not before else ():
            if notice not in before.notices:
                log.info("%s", notice.text)
        self.status.erasures_completed = self.engine.learner.erasures_completed

    def waiting_requests(self) -> Iterator[ChangeRequest]:
        """Take the requests queued so far. Later ones wait, so they cannot starve the input."""
        for _ in range(self.requests.qsize()):
            yield self.requests.get_nowait()

    def carry_out_requests(
        self, carry_out: Callable[[Change], T]
    ) -> Iterator[tuple[Future[None], T]]:
        """Apply each waiting change, and yield its future with the result of `carry_out`.

        The caller completes the future once the change is durable. A refused change is answered
        here, and is not yielded.
        """
        for change, done in self.waiting_requests():
            try:
                result = carry_out(change)
            except UserError as refusal:
                done.set_exception(refusal)
            else:
                yield done, result
