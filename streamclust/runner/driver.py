"""Drives an engine in this process, with its reconciles in the background."""

from concurrent.futures import Future

from streamclust.engine.inputs import Input, Outputs, Reconciled
from streamclust.errors import UserError
from streamclust.runner.reconciler import start_reconcile
from streamclust.runner.service import Service
from streamclust.segments.learner_kinds import PacedLearner
from streamclust.segments.reconcile.job import ReconcileJob


class Driver:
    """Steps an engine, starts the reconciles that it asks for and feeds their results back.

    It holds each step's outputs until a call returns them. So those of a call that fails come with
    the next, and no entry into an audience or exit is lost.
    """

    def __init__(self, service: Service, job: ReconcileJob | None = None) -> None:
        """`job` is the unfinished reconcile that `Engine.restore` returned, if any."""
        self.service = service
        self._running: Future[Reconciled] | None = None
        self._held: list[Outputs] = []
        self._last_failed = False
        self._is_configured = False
        self._start(job)

    def step(self, given: Input) -> list[Outputs]:
        """The outputs of `given`, followed by those of `poll`."""
        self.give(given)
        return self.poll()

    def poll(self) -> list[Outputs]:
        """Apply a reconcile that has ended. This blocks only if the learner is waiting for it."""
        self.configure()
        self._adopt(wait=False)
        return self._take()

    def settle(self, *, must_fit: bool = True) -> list[Outputs]:
        """Wait until no reconcile is running. With `must_fit`, the last must not have failed."""
        self.wait(must_fit=must_fit)
        return self._take()

    def give(self, given: Input) -> None:
        """Like `step`, but the outputs stay held."""
        self.configure()
        self._step(given)

    def wait(self, *, must_fit: bool) -> None:
        """Like `settle`, but the outputs stay held."""
        self._adopt(wait=True)
        if must_fit and self._last_failed:
            raise UserError("the last reconcile failed, so the labels would be out of date")

    def configure(self) -> None:
        """Before any other input, give the engine the audiences that its settings now have."""
        if not self._is_configured:
            if define := self.service.engine.configured_audiences():
                self._step(define)
            self._is_configured = True

    def _take(self) -> list[Outputs]:
        outputs, self._held = self._held, []
        return outputs

    def _adopt(self, wait: bool) -> None:
        learner = self.service.engine.learner
        while self._running and (wait or learner.must_wait or self._running.done()):
            ended, self._running = self._running.result(), None
            self._last_failed = ended.result is None or ended.result.fitted.failed
            self._step(ended)

    def _step(self, given: Input) -> None:
        outputs = self.service.step(given)
        self._start(outputs.job)
        # The job holds every retained session, and outputs may be kept for a while.
        outputs.job = None
        self._held.append(outputs)

    def _start(self, job: ReconcileJob | None) -> None:
        if job is not None:
            seconds = self.service.status.reconcile_seconds
            is_awaited = isinstance(self.service.engine.learner, PacedLearner)
            self._running = start_reconcile(job, seconds, is_awaited=is_awaited)
