"""The input topic, as the engine's inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from consumers.arrays import Bools, Codes, Ints
from consumers.kafka.client import Fetched
from consumers.kafka.cursor import Cursor, join
from consumers.section import SECOND
from consumers.values import ValueDecoder
from streamclust.daemon.idleness import Idleness
from streamclust.daemon.kafka.runtime import Runtime
from streamclust.engine import Arrivals, Engine, Tick
from streamclust.sessions.watermarks import BEGINNING

# On a backlog a step reads this much, or for this long. Large steps spread a transaction's cost.
MAX_STEP_RECORDS = 200_000
MAX_STEP_READING = SECOND // 2


class Delivery(NamedTuple):
    """The records of one step. The same records and `received` give the same `arrivals`."""

    arrivals: Arrivals
    received: int  # By the wall clock.
    partitions: Codes  # This and `offsets` place each record, by `Events.record`.
    offsets: Ints

    @staticmethod
    def of(taken: Mapping[int, Fetched], received: int, decoder: ValueDecoder) -> Delivery:
        numbers = sorted(taken)
        records = join([taken[number] for number in numbers])
        partitions = np.repeat(np.array(numbers, np.int32), [len(taken[n].values) for n in numbers])
        events = decoder.decode(records.values)
        stamped = 1000 * records.timestamps_ms[events.record].clip(max=received // 1000)
        receipt = np.where(stamped > 0, stamped, received)
        arrivals = Arrivals(events, partitions[events.record], receipt)
        return Delivery(arrivals, received, partitions, records.offsets)


class Source:
    """Reads the partitions abreast in event time, and notes which are idle."""

    def __init__(
        self, cursor: Cursor, ends: list[int], engine: Engine, idle_after: int, runtime: Runtime
    ) -> None:
        self.cursor = cursor
        self.positions = cursor.positions()
        self._ends = np.array(ends)
        self._watermarks, self._settings = engine.watermarks, engine.settings
        self._runtime = runtime
        self._decoder = ValueDecoder(engine.settings.input)
        self._read_at = runtime.monotonic()
        self._taken_ahead = np.zeros(len(ends), np.int64)
        # A restart in the night keeps the closing clock. Otherwise all begin as active.
        asleep = engine.watermarks.idle.all() and not self.lag.any()
        self._idleness = Idleness(np.full(len(ends), asleep), idle_after, self._read_at)

    @property
    def lag(self) -> Ints:
        lag: Ints = (self._ends - self.positions).clip(min=0)
        return lag

    def check(self, ends: list[int], asked_at: int) -> None:
        """Note the topic's end offsets, as they were no earlier than `asked_at`."""
        self._ends = np.array(ends)
        self._idleness.check(asked_at)

    def read(self) -> tuple[Tick | None, Delivery | None]:
        """The engine's next inputs, in order."""
        ahead = self._ahead()
        self._taken_ahead[~ahead] = 0
        # A partition may run a bounded way ahead, or a quiet one would delay all the others.
        held = self._taken_ahead >= self.cursor.share
        self._gather(held)
        self._taken_ahead += self.cursor.buffered * ~held
        taken = self.cursor.take(np.flatnonzero(~held).tolist())
        self.positions = self.cursor.positions()

        delivery = Delivery.of(taken, self._runtime.wall(), self._decoder) if taken else None
        heard = np.zeros(len(held), np.bool_)
        if delivery:
            heard[delivery.arrivals.partition] = True
        tick = self._idleness.tick(heard, self.lag == 0, self._read_at)
        # The group may once have read a topic with more partitions.
        vanished = (True,) * (len(self._watermarks.idle) - len(held))
        return tick and tick._replace(idle=tick.idle + vanished), delivery

    def _ahead(self) -> Bools:
        """Which partitions are more than a gap ahead of the slowest active one."""
        newest = np.full(len(self._ends), BEGINNING)
        known = self._watermarks.newest[: len(newest)]
        newest[: len(known)] = known
        slowest = newest[~self._idleness.idle].min(initial=newest.max())
        ahead: Bools = newest > slowest + self._settings.sessions.gap
        return ahead

    def _gather(self, held: Bools) -> None:
        """Read until the commit interval is over, and on from there while there is a backlog."""
        started = now = self._runtime.monotonic()
        due = self._read_at + self._settings.kafka.commit_interval
        count = 0
        while count < MAX_STEP_RECORDS and now < max(due, started + MAX_STEP_READING):
            behind = self.lag[~held].sum() > count + self.cursor.share // 10
            came = self.cursor.fill(max(due - now, 1000 + 20_000 * behind) / SECOND, held)
            count, now = count + came, self._runtime.monotonic()
            if now >= due and not (came and behind):
                break
        self._read_at = now
