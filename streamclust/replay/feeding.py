"""Steps a replay's engine through the chunks of its input."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from consumers.files.chunks import Chunk
from streamclust.engine.inputs import Arrivals, CaughtUp, Closed, Ordered, Outputs
from streamclust.formats.events import Events, Rejection
from streamclust.output.sinks import REJECTED, Sink
from streamclust.output.summary import rejection_frame
from streamclust.replay.pipeline import map_in_order, one_ahead
from streamclust.replay.runs import Run
from streamclust.replay.scratch import Scratch
from streamclust.replay.sorting import ClickSorter
from streamclust.runner.checks.fields import fields_of_records
from streamclust.runner.delivery import Prepared, SortedDelivery, prepare
from streamclust.runner.driver import Driver
from streamclust.runner.rejections import Rejections
from streamclust.sessions.clicks import Clicks
from streamclust.sessions.event_time.watermarks import END

BATCH_CLICKS = 1 << 17

# Given a stage's name and size, returns the function to call with each amount that is done.
type Progress = Callable[[str, int | None], Callable[[int], None]]
type Stage = Callable[[int], Callable[[int], None]]  # The same, with the name given.


def no_progress(stage: str, total: int | None) -> Callable[[int], None]:
    return lambda amount: None


class Feeder:
    """Gives the engine its inputs. Rejected records go to `sink`, and are counted in `causes`."""

    def __init__(self, driver: Driver, sink: Sink, causes: Rejections, *, is_served: bool) -> None:
        self._driver, self._is_served = driver, is_served
        self._sink, self._causes = sink, causes
        self._service, self._engine = driver.service, driver.service.engine

    def in_time_order(
        self, chunks: Iterator[Chunk], new_scratch: Callable[[], Scratch], begin_stage: Stage
    ) -> Iterator[Outputs]:
        """Read and sort all the clicks first, and then step the engine through them."""

        def read(chunk: Chunk) -> tuple[Chunk, Events, Prepared, Run]:
            events = chunk.decode()
            prepared = prepare(events, self._engine)
            return chunk, events, prepared, Run.of(prepared.clicks)

        with new_scratch() as scratch:
            sorter, delivery = ClickSorter(scratch, BATCH_CLICKS), SortedDelivery(self._engine)
            for chunk, events, prepared, run in map_in_order(read, chunks):
                self._observe(chunk, events, prepared.clicks)
                sorter.add(run)
                self._service.change(delivery.add, prepared)
                self._reject(chunk.source, prepared.rejected)
            horizon = delivery.settle()
            advance = begin_stage(sorter.count)

            def sessionize(clicks: Clicks) -> Closed:
                last = int(clicks.rows["time"][-1])
                advance(len(clicks))
                step = partial(
                    self._engine.shard.sessionize, Ordered(clicks, min(last, horizon), last)
                )
                # The lock would keep the learner waiting, and only HTTP readers need it.
                [closed] = (self._service.change(step) if self._is_served else step()).closed
                return Closed(closed, now=self._engine.shard.now)

            for closed in one_ahead(map(sessionize, one_ahead(sorter.batches()))):
                yield from self._driver.step(closed)
        yield from self._driver.step(Ordered(Clicks.empty(), horizon, END))

    def as_recorded(self, chunks: Iterator[Chunk]) -> Iterator[Outputs]:
        """Step the engine through the records in the files' own order, as a daemon would."""
        for chunk, events in map_in_order(lambda chunk: (chunk, chunk.decode()), chunks):
            self._observe(chunk, events)
            arrivals = Arrivals(events, np.zeros(len(events), np.int32))
            for outputs in self._driver.step(arrivals):
                self._reject(chunk.source, outputs.rejected)
                yield outputs
        yield from self._driver.step(CaughtUp((True,), at=0))  # No wall time passes in a replay.

    def _observe(self, chunk: Chunk, events: Events, clicks: Clicks | None = None) -> None:
        self._service.checks.observe(events, clicks)
        self._service.checks.note_fields(fields_of_records(chunk.decoder, chunk.records))

    def _reject(self, source: str, rejections: list[Rejection]) -> None:
        if rejections:
            self._sink.write(REJECTED, [rejection_frame(source, rejections)])
            self._causes.add(rejections)
