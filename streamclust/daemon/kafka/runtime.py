"""The daemon's clocks and threads, in one place so that a simulation can stand in for them."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from streamclust.columns.durations import SECOND, wall_time
from streamclust.columns.threads import on_a_thread
from streamclust.runner.reconciler import start_reconcile

T = TypeVar("T")


class Runtime:
    """Times are in microseconds."""

    reconcile = staticmethod(start_reconcile)

    def __init__(self, stopping: threading.Event) -> None:
        self.stopping = stopping

    def wall(self) -> int:
        return wall_time()

    def monotonic(self) -> int:
        return time.monotonic_ns() // 1000

    def busy(self) -> int:
        """The processor time that this thread has used."""
        return time.thread_time_ns() // 1000

    def sleep(self, length: int) -> None:
        self.stopping.wait(length / SECOND)

    def in_background(self, work: Callable[[], T]) -> Future[T]:
        return on_a_thread(work)

    def wait(self, future: Future[T], length: int) -> bool:
        """Whether it is done within `length`."""
        return bool(wait([future], length / SECOND).done)
