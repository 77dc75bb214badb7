"""Runs reconciles in the background."""

import logging
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from streamclust.columns.threads import on_a_thread
from streamclust.engine.inputs import Reconciled
from streamclust.runner.service import Histogram
from streamclust.segments.reconcile.job import ReconcileJob, Reconciliation

log = logging.getLogger(__name__)

_NICENESS = 7  # On a busy core it still gets a sixth of the time.


def start_reconcile(
    job: ReconcileJob, seconds: Histogram, *, is_awaited: bool = False
) -> Future[Reconciled]:
    """Run `job` on a thread, and record in `seconds` how long it took.

    Unless the caller waits for it, it runs at a low priority. If it fails, the error is logged, and
    old and erased sessions are still removed, without a new fit.
    """

    def run() -> Reconciled:
        # Look-ups and the stream come first. Only Linux has a priority for each thread.
        if not is_awaited and sys.platform == "linux":
            with suppress(PermissionError):
                os.nice(_NICENESS)
        started = time.perf_counter()
        result = _attempt(job.run, "a reconcile failed, so the Model stays as it was")
        result = result or _attempt(job.only_expire, "no session could be expired or erased")
        seconds.observe(time.perf_counter() - started)
        return Reconciled(result)

    return on_a_thread(run)


def _attempt(work: Callable[[], Reconciliation], failure: str) -> Reconciliation | None:
    try:
        return work()
    except Exception:
        log.exception(failure)
        return None
