"""Finds out whether the brokers answer. The loop can't tell while one of its own calls hangs."""

import time
from collections.abc import Callable
from contextlib import closing, suppress

from consumers.kafka.client import Cluster
from streamclust.columns.durations import SECOND
from streamclust.daemon.kafka.runtime import Runtime
from streamclust.errors import UserError
from streamclust.runner.service import Status


def probe_brokers(
    connect: Callable[[], Cluster], topic: str, status: Status, runtime: Runtime
) -> None:
    """Look up `topic` every second until the daemon stops, to keep `status.unanswered_since`."""
    while not runtime.stopping.is_set():
        status.unanswered_since = status.unanswered_since or time.monotonic()
        with suppress(UserError), closing(connect()) as cluster:
            while not runtime.stopping.is_set():
                cluster.describe([topic])
                status.unanswered_since = None
                runtime.sleep(SECOND)
                status.unanswered_since = time.monotonic()
        runtime.sleep(SECOND)
