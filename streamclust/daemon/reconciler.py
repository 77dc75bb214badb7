"""Runs reconciles in the background."""

from __future__ import annotations

import logging
import time
from concurrent.futures import Future

from consumers.threads import on_a_thread
from streamclust.daemon.service import Histogram
from streamclust.engine import Reconciled
from streamclust.segments.reconcile import ReconcileJob

log = logging.getLogger(__name__)


def start_reconcile(job: ReconcileJob, seconds: Histogram) -> Future[Reconciled]:
    """A failure is logged, and has no result."""

    def run() -> Reconciled:
        started = time.perf_counter()
        try:
            return Reconciled(job.run())
        except Exception:
            log.exception("a reconcile failed, so the Model stays as it was")
            return Reconciled(None)
        finally:
            seconds.observe(time.perf_counter() - started)

    return on_a_thread(run)
