"""Sends the records of files to a topic, keyed by visitor."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from consumers.files.chunks import Chunk
from consumers.kafka.client import MAX_RECORD_BYTES, Batch, Cluster, Writer
from consumers.kafka.connect import await_topics
from streamclust.columns.arrays import Ints
from streamclust.columns.durations import SECOND

_PACING_SECONDS = 0.01


def ensure_topic(cluster: Cluster, name: str, partitions: int) -> None:
    if not cluster.describe([name]):
        cluster.create(name, partitions, {})
        await_topics(cluster, [name])


def send_chunks(
    writer: Writer, topic: str, chunks: Iterable[Chunk], speed: float | None
) -> Counter[str]:
    """Send the records, and return the counts of "sent", "malformed" and "too_large" ones.

    Malformed records are sent too, with no key, so they count as "sent" as well. Those that are too
    large are not sent. A batch is sent whole, with the key and at the time of its first event.
    """
    counts: Counter[str] = Counter()
    pace = Pace(speed)
    for chunk in filter(len, chunks):
        events, values = chunk.decode(), np.array(chunk.values(), object)
        fits = np.fromiter(map(len, values), np.int64, len(values)) <= MAX_RECORD_BYTES
        numbers, firsts = np.unique(events.record, return_index=True)
        rows = np.searchsorted(chunk.numbers, numbers)
        malformed = np.delete(values, np.union1d(rows, np.flatnonzero(~fits)))
        counts.update(sent=int(fits.sum()), too_large=int((~fits).sum()), malformed=len(malformed))
        good = firsts[fits[rows]]
        values, keys = values[rows[fits[rows]]], events.visitor.take(good)
        for due in pace.slices(events.time[good]):
            writer.send(Batch(topic, values[due].tolist(), keys.take(due)))
            writer.flush()
        writer.send(Batch(topic, malformed.tolist()))
        writer.flush()
    return counts


class Pace:
    """Releases events at `speed` times the rate at which they happened, or at once with None."""

    def __init__(self, speed: float | None) -> None:
        self._speed = speed
        # The first event's time, and the clock when it was sent.
        self._origin: tuple[int, float] | None = None

    def slices(self, times: Ints) -> Iterator[slice]:
        if self._speed is None or not len(times):
            yield slice(None)
            return
        # The median keeps one stray time from stalling the stream, or from rushing it.
        window = pl.Series(np.pad(times, 2, "reflect")).rolling_median(5)[4:]
        due = window.cum_max().to_numpy()
        first, started = self._origin = self._origin or (due[0], time.monotonic())
        sent = 0
        while sent < len(due):
            reached = first + (time.monotonic() - started) * self._speed * SECOND
            if (end := int(np.searchsorted(due, reached, "right"))) > sent:
                yield slice(sent, end)
                sent = end
            time.sleep(_PACING_SECONDS)
