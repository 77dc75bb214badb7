"""Runs reconciles in the background."""

from __future__ import annotations

import logging
import threading
import time
from concurrent.futures import Future

from streamclust.daemon.service import Histogram
from streamclust.engine import Reconciled
from streamclust.segments.reconcile import ReconcileJob

log = logging.getLogger(__name__)


def start_reconcile(job: ReconcileJob, seconds: Histogram) -> Future[Reconciled]:
    """Run `job` on a thread that never holds up an exit. A failure is logged, and has no result."""
    answer: Future[Reconciled] = Future()

    def run() -> None:
        started = time.perf_counter()
        try:
            result = job.run()
        except Exception:
            log.exception("a reconcile failed, so the Model stays as it was")
            result = None
        seconds.observe(time.perf_counter() - started)
        answer.set_result(Reconciled(result))

    threading.Thread(target=run, name="reconcile", daemon=True).start()
    return answer
