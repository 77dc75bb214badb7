"""The whole engine in the caller's process."""

import json
import logging
import threading
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self

import polars as pl

from streamclust.engine import answers
from streamclust.engine.inputs import EndOfInput, Input, Ordered
from streamclust.engine.roles import Engine
from streamclust.engine.shard import Shard
from streamclust.errors import UserError
from streamclust.formats.events import Events, Rejection
from streamclust.formats.values import ValueDecoder, events_from_frame
from streamclust.output.schema import labelled_frame
from streamclust.runner.checks.fields import fields_of_json
from streamclust.runner.delivery import SortedDelivery, prepare
from streamclust.runner.driver import Driver
from streamclust.runner.rejections import Rejections
from streamclust.runner.service import Service
from streamclust.runner.state_folder import StateFolder, read_state
from streamclust.segments.commands import ReconcileNow
from streamclust.segments.learner_kinds import PacedLearner
from streamclust.settings.loader import load_settings

log = logging.getLogger(__name__)

type EventsLike = Iterable[Mapping[str, Any]] | pl.DataFrame  # Or a pandas frame.


class Segmenter:
    """Turns events into labelled sessions, with no broker or server.

    `settings` has the keys of the config file, dotted or nested. Events are dicts or the rows of a
    Polars or pandas frame, in any format that `replay` knows. Each call sorts its own events, and
    calls should come in time order. The same calls always give the same results. Threads
    may share a `Segmenter`: their calls take turns.

    >>> segmenter = Segmenter({"sessions.gap": "10m"})
    >>> click = {"visitor_id": "v1", "timestamp": "2026-01-05T10:00:00Z", "url": "/"}
    >>> segmenter.process([click, {**click, "url": "/sale"}]).height
    0
    >>> segmenter.visitor("v1")["provisional"]
    True
    >>> segmenter.finish()["pages"].to_list()
    [['/', '/sale']]
    """

    def __init__(self, settings: Mapping[str, Any] = {}) -> None:
        loaded = load_settings(base=settings)
        self._learner = PacedLearner(loaded)
        self._engine = Engine(Shard(loaded), self._learner)
        self._driver = Driver(Service(self._engine))
        self._lock = threading.Lock()
        self.rejected: list[Rejection] = []
        """The malformed and too late events of the last `process`, each with its index there."""

    def process(self, events: EventsLike) -> pl.DataFrame:
        """Learn from events. Returns the sessions that they closed, labelled as they closed."""
        decoded, fields = self._decode(events)
        if len(decoded.rejected) > 1 and not len(decoded):
            raise UserError(f"no event could be read; the first: {decoded.rejected[0].detail}")
        with self._lock:
            prepared, delivery = prepare(decoded, self._engine), SortedDelivery(self._engine)
            self.rejected = prepared.rejected
            delivery.add(prepared)
            closed = self._step(Ordered(prepared.clicks, delivery.settle()))
            # The learner puts a reconcile off while few sessions have come. Without this, a
            # small site that is fed once a day would not get its daily one.
            if self._learner.is_overdue:
                self._step(ReconcileNow())
            checks = self._driver.service.checks
            checks.observe(decoded, prepared.clicks)
            checks.note_fields(fields)
            checks.log_new()
        causes = Rejections()
        causes.add(prepared.rejected)
        if warning := causes.warning(prepared.counts.read):
            log.warning("%s", warning)
        return closed

    def finish(self) -> pl.DataFrame:
        """Close and return the open sessions, and reconcile over all that are retained."""
        with self._lock:
            self._driver.service.checks.log_new(is_complete=True)
            return self._step(EndOfInput(close_sessions=True))

    def visitor(self, visitor_id: str | int) -> answers.Visitor | None:
        """The answer of `GET /v1/visitors/{id}`, or `None` for an unknown visitor."""
        with self._lock:
            return answers.look_up(self._engine, self._learner.model, [str(visitor_id)])[0]

    def assign(self, events: EventsLike) -> answers.Assigned:
        """The answer of `POST /v1/assign`: labels for these events alone. It learns nothing."""
        decoded, _ = self._decode(events)
        with self._lock:
            return answers.assign(self._engine, self._learner.model, decoded)

    def describe(self) -> dict[str, Any]:
        """The segments and interests, as in `segments.json`."""
        return self._learner.model.describe()

    def summary(self) -> dict[str, Any]:
        """The counts of records and sessions, as in `summary.json`."""
        with self._lock:
            return self._engine.summary()

    def save(self, folder: str | PathLike[str]) -> None:
        """Write a state folder that `load` and the commands' `--state` can read."""
        with self._lock, StateFolder(Path(folder)) as state:
            state.save({**(state.load() or {}), "engine": self._engine.to_state()})

    @classmethod
    def load(cls, folder: str | PathLike[str], settings: Mapping[str, Any] = {}) -> Self:
        """Continue from a state folder, under the `settings` that it was made with."""
        segmenter = cls(settings)
        job = segmenter._engine.restore(read_state(Path(folder))["engine"])
        segmenter._driver = Driver(segmenter._driver.service, job)
        return segmenter

    def _decode(self, events: EventsLike) -> tuple[Events, Iterable[str]]:
        """The events, and the names of their fields."""
        settings = self._engine.settings.input
        if hasattr(events, "columns"):
            frame = pl.DataFrame(events)
            return events_from_frame(frame, settings), frame.columns
        values = [json.dumps(event, default=str).encode() for event in events]
        return ValueDecoder(settings).decode(values), fields_of_json(values)

    def _step(self, given: Input) -> pl.DataFrame:
        outputs = self._driver.step(given) + self._driver.settle(must_fit=False)
        closed, shard = [batch for each in outputs for batch in each.closed], self._engine.shard
        batches = closed or [shard.no_sessions()]
        return pl.concat(labelled_frame(batch, shard.features.names) for batch in batches)
