"""Drives an engine in this process, with its reconciles in the background."""

from collections.abc import Iterator
from concurrent.futures import Future

from streamclust.engine.inputs import Input, Outputs, Reconciled
from streamclust.errors import UserError
from streamclust.runner.reconciler import start_reconcile
from streamclust.runner.service import Service
from streamclust.segments.learner_kinds import PacedLearner
from streamclust.segments.reconcile.job import ReconcileJob


class Driver:
    """Steps an engine, starts the reconciles that it asks for and feeds their results back."""

    def __init__(self, service: Service, job: ReconcileJob | None = None) -> None:
        """`job` is the unfinished reconcile that `Engine.restore` returned, if any."""
        self.service = service
        self._running: Future[Reconciled] | None = None
        self._last_failed = False
        self._is_configured = False
        self._start(job)

    def step(self, given: Input) -> list[Outputs]:
        """The outputs of `given`, followed by those of `poll`."""
        return [*self._configure(), self._step(given), *self.poll()]

    def poll(self) -> list[Outputs]:
        """Apply a reconcile that has ended. This blocks only if the learner is waiting for it."""
        return [*self._configure(), *self._adopt(wait=False)]

    def settle(self, *, must_fit: bool = True) -> list[Outputs]:
        """Wait until no reconcile is running. With `must_fit`, the last must not have failed."""
        outputs = list(self._adopt(wait=True))
        if must_fit and self._last_failed:
            raise UserError("the last reconcile failed, so the labels would be out of date")
        return outputs

    def _configure(self) -> list[Outputs]:
        """Before anything else, give the engine the audiences that its settings now have."""
        was_configured, self._is_configured = self._is_configured, True
        define = None if was_configured else self.service.engine.configured_audiences()
        return [self._step(define)] if define else []

    def _adopt(self, wait: bool) -> Iterator[Outputs]:
        learner = self.service.engine.learner
        while self._running and (wait or learner.must_wait or self._running.done()):
            ended, self._running = self._running.result(), None
            self._last_failed = ended.result is None or ended.result.fitted.failed
            yield self._step(ended)

    def _step(self, given: Input) -> Outputs:
        outputs = self.service.step(given)
        self._start(outputs.job)
        # The job holds every retained session, and outputs may be kept for a while.
        outputs.job = None
        return outputs

    def _start(self, job: ReconcileJob | None) -> None:
        if job is not None:
            seconds = self.service.status.reconcile_seconds
            is_awaited = isinstance(self.service.engine.learner, PacedLearner)
            self._running = start_reconcile(job, seconds, is_awaited=is_awaited)
