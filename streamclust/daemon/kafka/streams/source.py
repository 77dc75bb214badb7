"""Reads the input topic, and keeps its partitions close to each other in event time."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

from consumers.kafka.client import Topic
from consumers.kafka.cursor import Cursor
from streamclust.columns.arrays import Bools, Ints
from streamclust.columns.durations import SECOND
from streamclust.daemon.kafka.inputs.merged import NO_END, UNREAD, MergingCluster
from streamclust.daemon.kafka.runtime import Runtime
from streamclust.daemon.kafka.wire.delivery import InputBatch
from streamclust.formats.values import ValueDecoder
from streamclust.runner.checks.fields import fields_of_json
from streamclust.runner.checks.observer import InputChecks
from streamclust.sessions.event_time.watermarks import BEGINNING
from streamclust.settings import Settings

# On a backlog a step reads this much, or for this long. Large steps spread a transaction's cost.
MAX_STEP_RECORDS = 200_000
MAX_STEP_READING = SECOND // 2
_LARGE_POLL = 1000  # Records.


class _Fetch(NamedTuple):
    delivery: InputBatch | None
    positions: dict[int, int]
    read_at: int
    busy: int


class InputTopic:
    """Reads the partitions in `offsets`. Its arrays have an entry for every partition.

    Those of a topic that was dropped or deleted stay where they are. They count as read to their
    end, so they become idle and hold nothing back.
    """

    def __init__(
        self,
        cluster: MergingCluster,
        topic: Topic,
        offsets: Mapping[int, int],
        settings: Settings,
        runtime: Runtime,
        checks: InputChecks,
    ) -> None:
        self.positions = dict(offsets)
        self.is_read = np.isin(np.arange(topic.partitions), list(offsets))
        self.read_at = runtime.monotonic()
        self.prefetch_time = 0  # The processor time that the last `read` used on another thread.
        self._cluster, self._settings, self._runtime = cluster, settings, runtime
        self._ends = cluster.end_offsets(topic)
        self._decoder, self._checks = ValueDecoder(settings.input), checks
        self._taken_ahead = np.zeros(topic.partitions, np.int64)
        self._next: Future[_Fetch] | None = None
        self._left_out: set[int] = (
            set()
        )  # The partitions that were not being read at the last check.
        self._open(topic)

    def _open(self, topic: Topic) -> None:
        self._live = [n for n in self.positions if self._ends[n] != NO_END]
        if new := [n for n in self._live if self.positions[n] == UNREAD]:
            first = self._cluster.first_offsets(topic)
            self.positions = self.positions | {n: first[n] for n in new}
        offsets = {n: self.positions[n] for n in self._live}
        self._cursor = Cursor(self._cluster, topic, offsets, self._settings.kafka.timeout / SECOND)

    @property
    def lag(self) -> dict[int, int]:
        return {n: max(self._ends[n] - self.positions[n], 0) for n in self._live}

    @property
    def is_caught_up(self) -> Bools:
        behind = [n for n, lag in self.lag.items() if lag]
        return self.is_read & ~np.isin(np.arange(len(self._ends)), behind)

    @property
    def is_far_behind(self) -> bool:
        return sum(self.lag.values()) >= MAX_STEP_RECORDS

    def has_reached(self, ends: Sequence[int]) -> bool:
        """Whether it has read up to what were once the input's end offsets."""
        known = (n for n in self._live if n < len(ends) and ends[n] != NO_END)
        return all(self.positions[n] >= ends[n] for n in known)

    def check(self) -> bool:
        """Ask the brokers where the partitions end now. Returns whether any has left the input."""
        topic = self._cursor.topic
        ends = self._cluster.end_offsets(topic)
        left_out = {n for n in self.positions if ends[n] == NO_END}
        if left_out == self.positions.keys() - self._live:
            self._ends = ends
        else:
            self.close()  # What was fetched ahead is fetched again.
            self._ends, self._next = ends, None
            self._open(topic)
        before, self._left_out = self._left_out, left_out
        return bool(left_out - before)

    def read(self, newest: Ints, inactive: Bools) -> InputBatch | None:
        """The records for the next step, or None if none came.

        `newest` is each partition's event time, and `inactive` marks those that are idle or
        lagging. Both may lack partitions that were added lately.
        """
        fetch = partial(self._fetch, self._ahead(newest, inactive))
        fetched = self._next.result() if self._next else fetch()
        delivery, self.positions, self.read_at, busy = fetched
        self.prefetch_time = busy if self._next else 0
        # On a backlog, fetch the next records during this step. The client needs the GIL, and the
        # kernels release it.
        is_backlog = delivery and sum(self.lag.values()) >= MAX_STEP_RECORDS // 4
        self._next = self._runtime.in_background(fetch) if is_backlog else None
        return delivery

    def close(self) -> None:
        if self._next:
            self._next.exception()
        self._cursor.close()

    def _fetch(self, ahead: Bools) -> _Fetch:
        busy_before = self._runtime.busy()
        self._taken_ahead[~ahead] = 0
        # A partition that is ahead is held back only after a number of records. Otherwise a quiet
        # partition would delay all the others.
        held = [n for n in self._live if self._taken_ahead[n] >= self._cursor.share]
        read_at = self._gather(held)
        # Partitions that were held back may have buffered more than one step should take.
        free = set(self._live).difference(held)
        share = MAX_STEP_RECORDS / max(sum(map(self._cursor.buffered, free)), MAX_STEP_RECORDS)
        taken = self._cursor.take(free, lambda _, fetched: ceil(share * len(fetched.values)))
        for partition, fetched in taken.items():
            self._taken_ahead[partition] += len(fetched.values)
        delivery = InputBatch.of(taken, self._runtime.wall(), self._decoder) if taken else None
        if delivery:
            self._checks.observe(delivery.arrivals.events)
            self._checks.note_fields(fields_of_json(v for it in taken.values() for v in it.values))
            self._checks.log_new()
        positions = self.positions | self._cursor.positions()
        return _Fetch(delivery, positions, read_at, self._runtime.busy() - busy_before)

    def _ahead(self, newest: Ints, inactive: Bools) -> Bools:
        """Which partitions are over a session gap ahead of the slowest active one.

        One that has reached the present is left out: it can get no further ahead, and holding it
        back would delay labels.
        """
        count, gap = len(self._ends), self._settings.sessions.gap
        newest = np.append(newest, np.full(count, BEGINNING))[:count]
        inactive = np.append(inactive, np.zeros(count, np.bool_))[:count]
        slowest = newest[~inactive].min(initial=newest.max())
        ahead: Bools = (slowest + gap < newest) & (newest < self._runtime.wall() - gap)
        return ahead

    def _gather(self, held: Sequence[int]) -> int:
        """Read until the commit interval is over, and on from there while there is a backlog."""
        started = now = self._runtime.monotonic()
        due = self.read_at + self._settings.kafka.commit_interval
        backlog = sum(lag for partition, lag in self.lag.items() if partition not in held)
        count = weight = sum(map(self._cursor.buffered, set(self._live).difference(held)))
        while weight < MAX_STEP_RECORDS and now < max(due, started + MAX_STEP_READING):
            behind = backlog > count + self._cursor.share // 10
            came = self._cursor.fill(max(due - now, 1000 + 20_000 * behind) / SECOND, held)
            polled = sum(len(fetched.values) for fetched in came.values())
            count += polled
            weight += sum(fetched.weight for fetched in came.values())
            now = self._runtime.monotonic()
            # The lag may be a second old, so only a large poll shows that more has come since.
            if now >= due and not (came and behind) and polled < _LARGE_POLL:
                break
        return now
