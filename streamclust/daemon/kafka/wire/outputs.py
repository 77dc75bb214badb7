"""The engine's outputs as Kafka records."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from consumers.kafka.client import MAX_RECORD_BYTES, Batch
from streamclust.columns.arrays import Codes, Ints
from streamclust.columns.strings import Strings
from streamclust.daemon.kafka.wire.topics import Topics
from streamclust.engine.inputs import Outputs
from streamclust.formats.events import Rejection
from streamclust.output.schema import assignment_frame, labelled_frame
from streamclust.output.tables import with_text_times
from streamclust.segments.labelling.labels import Labelled
from streamclust.sessions.batch import PART, Sessions, parts


def model_batches(outputs: Sequence[Outputs], topics: Topics) -> Iterator[Batch]:
    for model in (model for each in outputs for model in each.models):
        yield Batch(topics.models.name, [_json(model.describe())], Strings.of(["model"]))


def session_batches(
    outputs: Sequence[Outputs], topics: Topics, feature_names: Sequence[str]
) -> Iterator[Batch]:
    for labelled in _in_parts([batch for each in outputs for batch in each.closed]):
        lines = _json_lines(labelled_frame(labelled, feature_names))
        if max(map(len, lines)) > MAX_RECORD_BYTES:
            lines = list(map(_shortened, lines))
        yield Batch(topics.sessions.name, lines, labelled.sessions.visitors)


def assignment_batches(outputs: Sequence[Outputs], topics: Topics) -> Iterator[Batch]:
    for labelled in _in_parts([batch for each in outputs for batch in each.changes]):
        lines = _json_lines(assignment_frame(labelled))
        yield Batch(topics.assignments.name, lines, labelled.sessions.visitors)


def rejected_batches(
    rejected: Sequence[Rejection], partitions: Codes, offsets: Ints, topics: Topics
) -> Iterator[Batch]:
    """`partitions` and `offsets` place each record."""
    if not rejected:
        return
    records, reasons, details = zip(*rejected, strict=True)
    frame = pl.DataFrame(
        {
            "topic": topics.input.name,
            "partition": partitions[list(records)],
            "offset": offsets[list(records)],
            "reason": reasons,
            "detail": details,
        }
    )
    yield Batch(topics.rejected.name, _json_lines(frame))


def _in_parts(batches: Sequence[Labelled]) -> Iterator[Labelled]:
    """Large batches cut up, and small ones joined: a frame has a cost of its own."""
    run: list[Labelled] = []
    for sessions, labels, components in (batch for batch in batches if len(batch.labels)):
        for rows in parts(len(sessions)):
            run.append(Labelled(sessions.take(rows), labels[rows], components[rows]))
            if sum(len(part.labels) for part in run) >= PART:
                yield _joined(run)
                run = []
    if run:
        yield _joined(run)


def _joined(run: Sequence[Labelled]) -> Labelled:
    sessions, labels, components = zip(*run, strict=True)
    return Labelled(Sessions.concat(sessions), np.concatenate(labels), np.concatenate(components))


def _json_lines(frame: pl.DataFrame) -> list[bytes]:
    return with_text_times(frame).to_struct().struct.json_encode().cast(pl.Binary).to_list()


def _json(document: object) -> bytes:
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()


def _shortened(line: bytes) -> bytes:
    """A session with only as many of its first pages as fit in a record."""
    if len(line) <= MAX_RECORD_BYTES:
        return line
    session = json.loads(line)
    pages = session["pages"]
    while session["pages"] and len(line) > MAX_RECORD_BYTES:
        kept = len(session["pages"]) // 2
        line = _json(session := session | {"pages": pages[:kept], "pages_cut": len(pages) - kept})
    return line
