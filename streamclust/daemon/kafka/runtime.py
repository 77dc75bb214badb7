"""The daemon's clocks and threads, in one place so that a simulation can stand in for them."""

import threading
import time
from concurrent.futures import Future, wait
from typing import Any

from streamclust.columns.durations import SECOND, wall_time
from streamclust.columns.threads import on_a_thread
from streamclust.runner.reconciler import start_reconcile


class Runtime:
    """Times are in microseconds."""

    wall = staticmethod(wall_time)
    in_background = staticmethod(on_a_thread)
    reconcile = staticmethod(start_reconcile)

    def __init__(self, stopping: threading.Event) -> None:
        self.stopping = stopping

    def monotonic(self) -> int:
        return time.monotonic_ns() // 1000

    def busy(self) -> int:
        """The processor time that this thread has used."""
        return time.thread_time_ns() // 1000

    def sleep(self, length: int) -> None:
        self.stopping.wait(length / SECOND)

    def wait(self, future: Future[Any], length: int) -> bool:
        """Wait up to `length` for `future`, and return whether it is done."""
        return bool(wait([future], length / SECOND).done)
