"""Reads a topic with a say in how far each partition goes."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from itertools import chain

import numpy as np

from consumers.arrays import Bools, Ints
from consumers.kafka.client import Cluster, Fetched, KafkaError, Topic

_BUFFERED_RECORDS = 600_000  # Shared among the partitions that are held back.
_POLL_SECONDS = 0.1


class Cursor:
    """A reader with a buffer for each partition.

    A partition is held back by not taking its records. Only when its buffer is full is it paused,
    which throws away what the client has fetched ahead.
    """

    def __init__(
        self, cluster: Cluster, topic: Topic, offsets: Sequence[int], timeout_seconds: float
    ) -> None:
        self.topic = topic
        self.share = max(_BUFFERED_RECORDS // len(offsets), 1000)  # One partition's, in records.
        self._reader = cluster.reader(topic.name, offsets)
        self._patience = timeout_seconds / _POLL_SECONDS
        self._buffers: list[list[Fetched]] = [[] for _ in offsets]

    @property
    def buffered(self) -> Ints:
        return np.array([sum(len(part.values) for part in parts) for parts in self._buffers])

    def positions(self) -> list[int]:
        """For each partition, the offset before which everything has been taken."""
        return [
            int(parts[0].offsets[0]) if parts else position
            for parts, position in zip(self._buffers, self._reader.positions(), strict=True)
        ]

    def fill(self, seconds: float, held: Bools) -> int:
        """Poll once, and return how many records came."""
        self._reader.pause(np.flatnonzero(held & (self.buffered >= self.share)).tolist())
        polled = self._reader.poll(seconds)
        for partition, fetched in polled.items():
            self._buffers[partition].append(fetched)
        return sum(len(fetched.values) for fetched in polled.values())

    def take(self, partitions: Iterable[int]) -> dict[int, Fetched]:
        """Empty these partitions' buffers."""
        taken = {n: join(self._buffers[n]) for n in partitions if self._buffers[n]}
        for partition in taken:
            self._buffers[partition] = []
        return taken

    def take_before(self, offsets: Sequence[int]) -> dict[int, Fetched]:
        """Every record before `offsets`, which must exist, however long it takes to read them."""
        while not (reached := np.array(self._reader.positions()) >= offsets).all():
            self.advance(held=reached)
        taken = {}
        for partition, fetched in self.take(range(len(offsets))).items():
            count = int(np.searchsorted(fetched.offsets, offsets[partition]))
            if count:
                taken[partition] = fetched.part(slice(count))
            if count < len(fetched.values):
                self._buffers[partition] = [fetched.part(slice(count, None))]
        return taken

    def advance(self, held: Bools) -> None:
        """Poll until the reader has moved, where there is known to be more."""
        before = self._reader.positions()
        for _ in range(int(self._patience)):
            self.fill(_POLL_SECONDS, held)
            if self._reader.positions() != before:
                return
        raise KafkaError(
            f"Kafka, while reading {self.topic.name}: nothing comes after the offsets {before}; "
            "if the brokers are up, a transaction is hanging there"
        )

    def close(self) -> None:
        self._reader.close()


def padded(offsets: Sequence[int], first_offsets: Sequence[int]) -> list[int]:
    """`offsets`, and the beginning of each partition that was added since."""
    return [*offsets, *first_offsets[len(offsets) :]]


def join(parts: Sequence[Fetched]) -> Fetched:
    if len(parts) == 1:
        return parts[0]
    offsets, timestamps, values = zip(*parts, strict=True)
    return Fetched(np.concatenate(offsets), np.concatenate(timestamps), list(chain(*values)))


def read_values(
    cluster: Cluster, topic: Topic, start: int, timeout_seconds: float
) -> Generator[bytes]:
    """The values of a topic with one partition, from `start` to the end, past open transactions."""
    [end] = cluster.end_offsets(topic)
    if start >= end:
        return
    with closing(Cursor(cluster, topic, [start], timeout_seconds)) as cursor:
        while cursor.positions()[0] < end:
            cursor.advance(held=np.zeros(1, np.bool_))
            for fetched in cursor.take([0]).values():
                yield from filter(None, fetched.values)
