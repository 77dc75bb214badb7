"""The sink that turns an engine's rows into records for the group's output topics."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from consumers.kafka.client import MAX_RECORD_BYTES, Batch
from streamclust.columns.arrays import Codes, Ints
from streamclust.columns.strings import Strings
from streamclust.daemon.kafka.wire.topics import Topics
from streamclust.formats.events import Rejection
from streamclust.output.sinks import MODELS, REJECTED, ROW_KINDS, SESSIONS, RowKind, compact_json
from streamclust.output.tables import Rows, as_frame, json_lines


class TopicSink:
    """Holds rows until a transaction takes them. They are encoded only as they are sent."""

    def __init__(self, topics: Topics, locate: Callable[[int], tuple[str, int]]) -> None:
        """`locate` gives the real topic and partition of one of the input's partitions.

        It may have to ask Kafka, so it is called only during a transaction, which may fail.
        """
        self._topics, self._locate = topics.outputs, locate
        self._held: list[tuple[RowKind, Iterable[Rows]]] = []

    def write(self, kind: RowKind, batches: Iterable[Rows]) -> None:
        self._held.append((kind, batches))

    def take(self) -> Iterator[Batch]:
        """The records of all that was written since the last call, in the order of `ROW_KINDS`."""
        held, self._held = sorted(self._held, key=lambda it: ROW_KINDS.index(it[0])), []
        return (self._encode(kind, as_frame(rows)) for kind, batches in held for rows in batches)

    def _encode(self, kind: RowKind, frame: pl.DataFrame) -> Batch:
        topic = self._topics[kind.name].name
        if kind is MODELS:  # They share one key, so that compaction keeps the latest.
            return Batch(topic, [frame["description"].item().encode()], Strings.of(["model"]))
        if kind is REJECTED:
            frame = self._with_real_places(frame)
        lines = json_lines(frame)
        if kind is SESSIONS and max(map(len, lines)) > MAX_RECORD_BYTES:
            lines = list(map(_shortened, lines))
        return Batch(topic, lines, Strings.from_series(frame[kind.key]) if kind.key else None)

    def _with_real_places(self, rejections: pl.DataFrame) -> pl.DataFrame:
        numbers, which = np.unique(rejections["partition"], return_inverse=True)
        places = list(map(self._locate, numbers.tolist()))
        real = pl.DataFrame(places, ["topic", "partition"], orient="row")[which]
        return real.hstack(rejections.drop("partition"))


def rejection_rows(
    rejected: Sequence[Rejection], partitions: Codes, offsets: Ints
) -> Iterator[Rows]:
    """Where each rejected record is, and what was wrong. Its `record` indexes the two arrays."""
    if rejected:
        records, reasons, details = map(list, zip(*rejected, strict=True))
        places = {"partition": partitions[records], "offset": offsets[records]}
        yield pl.DataFrame({**places, "reason": reasons, "detail": details})


def _shortened(line: bytes) -> bytes:
    """A session with only as many of its first pages as fit in a record."""
    if len(line) <= MAX_RECORD_BYTES:
        return line
    session = json.loads(line)
    pages = session["pages"]
    while session["pages"] and len(line) > MAX_RECORD_BYTES:
        kept = len(session["pages"]) // 2
        session |= {"pages": pages[:kept], "pages_cut": len(pages) - kept}
        line = compact_json(session).encode()
    return line
