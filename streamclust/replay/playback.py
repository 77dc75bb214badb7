"""Takes an engine through files, and gives their sessions with the labels that a replay writes."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from consumers.files.chunks import Chunk
from consumers.files.inputs import Inputs
from streamclust.engine.inputs import Define, EndOfInput, Outputs
from streamclust.engine.roles import ReplayEngine
from streamclust.output.schema import labelled_table
from streamclust.output.sinks import Sink, publish
from streamclust.output.summary import reported_measures
from streamclust.output.tables import Rows
from streamclust.replay.feeding import Feeder, Progress, no_progress
from streamclust.replay.pipeline import map_in_order, one_ahead
from streamclust.replay.scratch import Scratch
from streamclust.report.wording import counted
from streamclust.runner.driver import Driver
from streamclust.runner.rejections import Rejections
from streamclust.segments.labelling.labels import Labelled, Relabelled
from streamclust.segments.learner_kinds import FrozenLearner
from streamclust.segments.profiles.totals import Measures
from streamclust.segments.schedule import NEVER
from streamclust.sessions.batch import Sessions
from streamclust.state.encoding import State
from streamclust.visitors.audiences import Moves

log = logging.getLogger(__name__)

MEGABYTE = 1 << 20


class Batch(NamedTuple):
    """Closed sessions."""

    rows: Rows
    labelled: Labelled
    measures: Measures  # What to sum up for a report. They follow what reconciles choose.


class Playback:
    """One pass over some files, for the command `replay` or for `Segmenter.read`.

    What doesn't fit in memory goes to a nameless file in `scratch_folder`. The other options are
    the command's `--final`, `--as-recorded` and `--serve`. `on_moves` sees the entries into
    audiences and the exits, before they are made into rows.
    """

    def __init__(
        self,
        driver: Driver,
        scratch_folder: Path,
        on_moves: Callable[[list[Moves]], None],
        *,
        final: bool,
        as_recorded: bool = False,
        is_served: bool = False,
    ) -> None:
        self._driver, self._scratch_folder, self._on_moves = driver, scratch_folder, on_moves
        self._final, self._as_recorded, self._is_served = final, as_recorded, is_served
        self._service, self._engine = driver.service, driver.service.engine
        self._before, self._rejections = replace(self._engine.shard.counts), Rejections()

    @property
    def records_read(self) -> int:
        return self._engine.shard.counts.read - self._before.read

    def sessions(
        self, files: Inputs, sink: Sink, progress: Progress = no_progress
    ) -> Iterator[Batch]:
        """The closed sessions in at least one batch. Other rows go to `sink`."""
        learns = not isinstance(self._engine.learner, FrozenLearner)
        size = sum(path.stat().st_size for path in files.paths if path.is_file())
        chunks = _chunks(files, progress("Reading", size or None))
        if not self._as_recorded:
            self._service.replace(ReplayEngine(self._engine.shard, self._engine.learner), {})
        # This reads the shard's time, so it must come before another thread begins to move that.
        self._driver.configure()
        feeder = Feeder(self._driver, sink, self._rejections, is_served=self._is_served)
        if self._as_recorded:
            steps = feeder.as_recorded(chunks)
        else:
            stage = partial(progress, "Learning" if learns else "Sessionizing")
            steps = feeder.in_time_order(chunks, partial(self._scratch, share=1), stage)
        closed = self._closed(steps, sink)
        if learns and not self._as_recorded:
            yield from self._relabelled(closed, progress)
        else:
            yield from map_in_order(lambda pair: self._batch(*pair), one_ahead(closed))
        self._service.replace(self._engine, {})
        for outputs in self._driver.step(Define({})):  # A sorted replay is judged only now.
            self._publish(outputs, sink)

    def log_unchecked(self) -> None:
        """Warn of the events that came too late to be recognized as repeats."""
        if unchecked := self._engine.shard.counts.unchecked - self._before.unchecked:
            log.warning(
                "%s older than sessions.remembered_events reaches, so any that were sent before "
                "have now been counted twice",
                counted(unchecked, "late event") + (" is" if unchecked == 1 else " are"),
            )

    def rejection_warning(self) -> str | None:
        return self._rejections.warning(self.records_read)

    def _closed(self, steps: Iterator[Outputs], sink: Sink) -> Iterator[tuple[Labelled, Measures]]:
        """Publish all but the closed sessions, which are yielded: they may be labelled again."""
        learner = self._engine.learner
        earlier, measures = [learner.model, *learner.publisher.kept], reported_measures(learner)
        for outputs in self._to_the_end(steps):
            self._service.model = learner.model
            self._publish(outputs, sink)
            if outputs.models:  # The learner may be further on by now, and by how much varies.
                measures = reported_measures(learner, [outputs.models[-1], *earlier])
            yield from ((labelled, measures) for labelled in outputs.closed)
        # Even with no sessions, a file gets its header or schema.
        yield self._engine.shard.no_sessions(), measures

    def _publish(self, outputs: Outputs, sink: Sink) -> None:
        self._on_moves(outputs.moves)
        publish([replace(outputs, closed=[])], self._engine.shard.features.names, sink)

    def _to_the_end(self, steps: Iterator[Outputs]) -> Iterator[Outputs]:
        yield from steps
        ending = EndOfInput(close_sessions=self._final)
        yield from self._driver.step(ending) + self._driver.settle()

    def _relabelled(
        self, closed: Iterator[tuple[Labelled, Measures]], progress: Progress
    ) -> Iterator[Batch]:
        """Hold all the sessions back, then label them by the final Model."""
        learner = self._engine.learner
        first = serial = learner.daily.first_withheld = learner.learnt

        def relabel(measures: Measures, held: tuple[int, Callable[[], State]]) -> Batch:
            serial, ticket = held
            sessions = Sessions.from_state(ticket())
            components = self._service.read(lambda _: learner.components(serial, len(sessions)))
            labelled = Labelled(sessions, learner.model.label(sessions), components)
            return self._batch(labelled, measures)

        # These are read back only once, in order, so most of the memory is left to the learner.
        with self._scratch(share=1 / 8) as scratch:
            held = []
            for (sessions, _, _), _ in closed:
                held.append((serial, scratch.keep(sessions.to_state())))
                serial += len(sessions)
            advance = progress("Writing", serial - first)
            for batch in map_in_order(partial(relabel, reported_measures(learner)), held):
                advance(len(batch.rows))
                self._label_records(batch.labelled, first)
                first += len(batch.rows)
                yield batch
        learner.daily.first_withheld = NEVER

    def _label_records(self, labelled: Labelled, first_serial: int) -> None:
        """The last reconcile labelled the records and totals of only the retained sessions."""
        serials, count = self._engine.learner.retained.table.serials, len(labelled.labels)
        retained = serials[slice(*np.searchsorted(serials, [first_serial, first_serial + count]))]
        if len(expired := np.delete(np.arange(count), retained - first_serial)):
            self._driver.step(Relabelled.first(labelled.sessions, labelled.labels).take(expired))
            self._service.change(self._engine.learner.daily.add_expired, labelled.take(expired))

    def _batch(self, labelled: Labelled, measures: Measures) -> Batch:
        return Batch(
            labelled_table(labelled, self._engine.shard.features.names), labelled, measures
        )

    def _scratch(self, share: float) -> Scratch:
        memory_mb = self._engine.settings.replay.memory_mb
        return Scratch(self._scratch_folder, int(share * memory_mb * MEGABYTE))


def _chunks(files: Inputs, on_read: Callable[[int], None]) -> Iterator[Chunk]:
    """The chunks that have records. `on_read` is told how many bytes on disk each chunk took."""
    for chunk in files:
        on_read(chunk.disk_bytes)
        if len(chunk):
            yield chunk
