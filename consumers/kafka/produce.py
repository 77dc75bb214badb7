"""Sends the records of files to a topic, keyed by visitor."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from consumers.files.chunks import Chunk
from consumers.kafka.client import MAX_RECORD_BYTES, Batch, Cluster, Writer
from consumers.kafka.connect import await_topics
from streamclust.columns.arrays import Ints
from streamclust.columns.durations import SECOND
from streamclust.columns.strings import Strings

_PACING_SECONDS = 0.01
_SORTED_BYTES = 1 << 29  # At most about this much of one file is sorted at a time.


def ensure_topic(cluster: Cluster, name: str, partitions: int) -> None:
    if not cluster.describe([name]):
        cluster.create(name, partitions, {})
        await_topics(cluster, [name])


class _Outgoing(NamedTuple):
    """Records that can be read, each with the visitor and the time of its first event."""

    values: NDArray[np.object_]
    keys: Strings
    times: Ints


def send_chunks(
    writer: Writer, topic: str, chunks: Iterable[Chunk], speed: float | None
) -> Counter[str]:
    """Send the records, and return the counts of "sent", "malformed" and "too_large" ones.

    Malformed records are sent too, with no key, so they count as "sent" as well. Those that are too
    large are not sent. A batch is sent whole. The rows of an export that has no order are sent in
    order of time, since most would otherwise come late.
    """
    counts: Counter[str] = Counter()
    pace = Pace(speed)

    def send(records: _Outgoing) -> None:
        for due in pace.slices(records.times):
            writer.send(Batch(topic, records.values[due].tolist(), records.keys.take(due)))
            writer.flush()

    for _, of_file in groupby(filter(len, chunks), attrgetter("source")):
        held, held_bytes = list[_Outgoing](), 0
        for chunk in of_file:
            records, malformed = _sifted(chunk, counts)
            if chunk.is_unordered:
                held.append(records)
                held_bytes += sum(map(len, records.values))
            else:
                send(records)
            if held_bytes > _SORTED_BYTES:
                send(_in_time_order(held))
                held, held_bytes = [], 0
            writer.send(Batch(topic, malformed))
            writer.flush()
        if held:
            send(_in_time_order(held))
    return counts


def _sifted(chunk: Chunk, counts: Counter[str]) -> tuple[_Outgoing, list[bytes]]:
    """The chunk's good records and its malformed ones. It adds them all to `counts`."""
    events, values = chunk.decode(), np.array(chunk.values(), object)
    fits = np.fromiter(map(len, values), np.int64, len(values)) <= MAX_RECORD_BYTES
    numbers, firsts = np.unique(events.record, return_index=True)
    rows = np.searchsorted(chunk.numbers, numbers)
    malformed = np.delete(values, np.union1d(rows, np.flatnonzero(~fits)))
    counts.update(sent=int(fits.sum()), too_large=int((~fits).sum()), malformed=len(malformed))
    good = firsts[fits[rows]]
    keys = events.visitor.take(good).compact()
    return _Outgoing(values[rows[fits[rows]]], keys, events.time[good]), malformed.tolist()


def _in_time_order(parts: list[_Outgoing]) -> _Outgoing:
    values, keys, times = zip(*parts, strict=True)
    all_times = np.concatenate(times)
    order = all_times.argsort(kind="stable")
    return _Outgoing(
        np.concatenate(values)[order], Strings.concat(keys).take(order), all_times[order]
    )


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
