"""Reads a topic, and lets the caller decide how far each partition advances."""

from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from contextlib import closing

import numpy as np

from consumers.kafka.client import Cluster, Fetched, KafkaError, Topic
from streamclust.columns.packed import Packed

_BUFFERED_RECORDS = 600_000  # Shared among the partitions that are held back.
_POLL_SECONDS = 0.1


class Cursor:
    """A reader with a buffer for each partition.

    A partition is held back by not taking its records. Only when its buffer is full is it paused,
    which throws away what the client has fetched ahead.
    """

    def __init__(
        self,
        cluster: Cluster,
        topic: Topic,
        offsets: Mapping[int, int],
        timeout_seconds: float,
        *,
        verify: bool = True,
    ) -> None:
        self.topic = topic
        # How many records one partition may buffer.
        self.share = max(_BUFFERED_RECORDS // topic.partitions, 1000)
        self._reader = cluster.reader(topic.name, offsets, verify=verify)
        self._max_polls = timeout_seconds / _POLL_SECONDS
        self._buffers: dict[int, list[Fetched]] = {partition: [] for partition in offsets}

    def buffered(self, partition: int) -> int:
        return sum(part.weight for part in self._buffers[partition])

    def positions(self) -> dict[int, int]:
        """For each partition, the offset before which everything has been taken."""
        waiting = {n: int(parts[0].offsets[0]) for n, parts in self._buffers.items() if parts}
        return self._reader.positions() | waiting

    def fill(self, seconds: float, held: Iterable[int] = ()) -> dict[int, Fetched]:
        """Poll once, and return what came. A `held` partition is paused if its buffer is full."""
        self._reader.pause([n for n in held if self.buffered(n) >= self.share])
        polled = self._reader.poll(seconds)
        for partition, fetched in polled.items():
            self._buffers[partition].append(fetched)
        return polled

    def take(
        self, partitions: Iterable[int], limit: Callable[[int, Fetched], int] | None = None
    ) -> dict[int, Fetched]:
        """Empty these partitions' buffers, or take as many records of each as `limit` says."""
        taken = {}
        for partition in filter(self._buffers.get, partitions):
            fetched = join(self._buffers[partition])
            count = limit(partition, fetched) if limit else len(fetched.values)
            is_all = count == len(fetched.values)
            self._buffers[partition] = [] if is_all else [fetched.part(slice(count, None))]
            if count:
                taken[partition] = fetched if is_all else fetched.part(slice(count))
        return taken

    def take_before(self, offsets: Mapping[int, int]) -> dict[int, Fetched]:
        """Every record before `offsets`, which must exist, however long it takes to read them."""
        while True:
            reached = [n for n, at in self._reader.positions().items() if at >= offsets[n]]
            if len(reached) == len(self._buffers):
                return self.take(reached, lambda n, it: int(it.offsets.searchsorted(offsets[n])))
            self.advance(held=reached)

    def advance(self, held: Collection[int] = ()) -> None:
        """Poll until the reader has moved. Call it only when there is known to be more."""
        before = self._reader.positions()
        for _ in range(int(self._max_polls)):
            self.fill(_POLL_SECONDS, held)
            if self._reader.positions() != before:
                return
        raise KafkaError(
            f"Kafka, while reading {self.topic.name}: nothing comes after the offsets {before}; "
            "if the brokers are up, a transaction is hanging there"
        )

    def close(self) -> None:
        self._reader.close()


def join(parts: Sequence[Fetched]) -> Fetched:
    if len(parts) == 1:
        return parts[0]
    offsets, timestamps, values = zip(*parts, strict=True)
    return Fetched(np.concatenate(offsets), np.concatenate(timestamps), Packed.concat(values))


def read_values(
    cluster: Cluster, topic: Topic, partition: int, start: int, timeout_seconds: float
) -> Generator[bytes]:
    """The values of one partition from `start` to its end. It waits for open transactions.

    Kafka's checksums may go unchecked, so the values must have their own.
    """
    end = cluster.end_offsets(topic)[partition]
    if start >= end:
        return
    cursor = Cursor(cluster, topic, {partition: start}, timeout_seconds, verify=False)
    with closing(cursor):
        while cursor.positions()[partition] < end:
            cursor.advance()
            for fetched in cursor.take([partition]).values():
                yield from filter(None, fetched.values)
