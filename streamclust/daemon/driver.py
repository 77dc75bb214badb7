"""Drives an engine in this process, with its reconciles in the background."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Future

from streamclust.daemon.reconciler import start_reconcile
from streamclust.daemon.service import Service
from streamclust.engine import Input, Outputs, Reconciled
from streamclust.segments.reconcile import ReconcileJob


class Driver:
    def __init__(self, service: Service, job: ReconcileJob | None = None) -> None:
        """`job` is the one that `Engine.restore` returned."""
        self.service = service
        self._running: Future[Reconciled] | None = None
        self._start(job)

    def step(self, given: Input) -> list[Outputs]:
        """The outputs of `given`, and of a reconcile that has ended or has to be waited for."""
        return [self._step(given), *self.poll()]

    def poll(self) -> list[Outputs]:
        return list(self._adopt(wait=False))

    def settle(self) -> list[Outputs]:
        """Wait until no reconcile is running."""
        return list(self._adopt(wait=True))

    def _adopt(self, wait: bool) -> Iterator[Outputs]:
        learner = self.service.engine.learner
        while self._running and (wait or learner.waiting or self._running.done()):
            running, self._running = self._running, None
            yield self._step(running.result())

    def _step(self, given: Input) -> Outputs:
        outputs = self.service.step(given)
        self._start(outputs.job)
        outputs.job = None  # It holds every retained session, and outputs may be kept for a while.
        return outputs

    def _start(self, job: ReconcileJob | None) -> None:
        if job is not None:
            self._running = start_reconcile(job, self.service.status.reconcile_seconds)
