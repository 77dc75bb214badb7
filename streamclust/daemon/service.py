"""What the loop that drives an engine shares with the threads that answer questions."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import Queue
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from consumers.errors import UserError
from streamclust.engine import Engine, Erase, Input, Outputs, Role
from streamclust.segments.commands import Command

T = TypeVar("T")

MAX_WAITING_REQUESTS = 10_000


class Request(NamedTuple):
    """A change asked for from outside. The loop settles `done` once it is durable, or refused."""

    change: Command | Erase
    done: Future[None]


class Histogram:
    """Counts seconds in bulk, which the Prometheus client cannot."""

    def __init__(self, *bounds: float) -> None:
        self.bounds = np.array(bounds)
        self.counts = np.zeros(len(bounds) + 1, np.int64)
        self.total = 0.0

    def observe(self, seconds: ArrayLike) -> None:
        buckets = np.searchsorted(self.bounds, np.atleast_1d(seconds))
        self.counts += np.bincount(buckets, minlength=len(self.counts))
        self.total += float(np.sum(seconds))


@dataclass
class Status:
    """What only the loop knows. It assigns whole values, so readers need no lock."""

    not_ready: str | None = "starting"  # Why `/readyz` fails, if it does.
    lag: dict[int, int] = field(default_factory=dict)  # Unread records of each owned partition.
    inbox_lag: dict[int, int] = field(default_factory=dict)  # Of each shard, or the learner (0).
    erasures_completed: int = 0  # How many of `shard.erasures.entries` are gone from storage too.
    reconcile_seconds: Histogram = field(
        default_factory=lambda: Histogram(0.01, 0.1, 0.5, 1, 2.5, 5, 10, 30, 120)
    )
    assignment_delay_seconds: Histogram = field(
        default_factory=lambda: Histogram(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5, 60)
    )


class Directory(NamedTuple):
    """The base URLs of a group's instances, as last announced. One may have died since."""

    own: str | None = None
    learner: str | None = None  # Or the active instance in the role "all".
    shards: tuple[str | None, ...] = ()  # Each one's owner. There are none in the role "all".
    group: str = ""  # Tells its instances from any other that has come by one of their addresses.


class Service:
    """Engines behind a lock. Hold `lock` to read them or to replace them."""

    def __init__(self, engine: Engine) -> None:
        self.role: Role = engine.role
        self.engine = engine  # On a worker, an empty one.
        self.shards: dict[int, Engine] = {}  # A worker's.
        self.directory = Directory()
        self.lock = threading.Lock()
        self.model = engine.learner.model  # The newest durable Model: answers name no other.
        self.status = Status()
        self.requests: Queue[Request] = Queue(MAX_WAITING_REQUESTS)

    def step(self, given: Input) -> Outputs:
        with self.lock:
            return self.engine.step(given)

    def mark_durable(self) -> None:
        """Let answers show the engine's present Model and erasures, now that they are stored."""
        self.model = self.engine.learner.model
        self.status.erasures_completed = self.engine.learner.erasures_completed

    def waiting_requests(self) -> Iterator[Request]:
        """Take those that are queued now. Later ones wait, so that they cannot starve the input."""
        for _ in range(self.requests.qsize()):
            yield self.requests.get_nowait()

    def carry_out_requests(
        self, carry_out: Callable[[Command | Erase], T]
    ) -> Iterator[tuple[Future[None], T]]:
        """Answers those that are refused. The caller settles the others, once they are durable."""
        for change, done in self.waiting_requests():
            try:
                result = carry_out(change)
            except UserError as refusal:
                done.set_exception(refusal)
            else:
                yield done, result
