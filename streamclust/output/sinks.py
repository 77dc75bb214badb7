"""The kinds of row that an engine publishes, and the interface of whatever receives them.

To add a kind, give it a line in `ROW_KINDS`. It then has its topic and, if it has an `identity`,
its file in the output folders of `replay` and `run --follow`. To add a destination, write a `Sink`.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple, Protocol

import polars as pl

from streamclust.engine.inputs import Outputs
from streamclust.output.moves import track_calls
from streamclust.output.schema import assignment_frame, labelled_table
from streamclust.output.tables import Rows
from streamclust.segments.labelling.labels import Labelled
from streamclust.sessions.batch import parts


class RowKind(NamedTuple):
    """One kind of row. Its `name` is that of its file, and of its topic after `GROUP.`."""

    name: str
    # Makes the rows from an engine's outputs and the names of its features.
    rows: Callable[[Sequence[Outputs], Sequence[str]], Iterable[Rows]]
    # The column that picks a row's Kafka partition. Without one, the topic has one partition.
    key: str | None = None
    # The columns by which a repeated replay knows a row that its file has. Without any, it is not
    # one of the `row_files`.
    identity: tuple[str, ...] = ()


class Sink(Protocol):
    """A destination of rows. The run that owns it decides when they are committed."""

    def write(self, kind: RowKind, batches: Iterable[Rows]) -> None:
        """Take the rows. They are made as they are read, so it costs nothing to ignore a kind."""


def publish(outputs: Sequence[Outputs], feature_names: Sequence[str], sink: Sink) -> None:
    """Give `sink` the rows of every kind that are in `outputs`."""
    for kind in ROW_KINDS:
        sink.write(kind, kind.rows(outputs, feature_names))


def _models(outputs: Sequence[Outputs], _: Sequence[str]) -> Iterator[Rows]:
    for model in (model for each in outputs for model in each.models):
        yield pl.DataFrame({"description": [compact_json(model.describe())]})


def _sessions(outputs: Sequence[Outputs], feature_names: Sequence[str]) -> Iterator[Rows]:
    for part in _in_parts([batch for each in outputs for batch in each.closed]):
        yield labelled_table(part, feature_names)


def _assignments(outputs: Sequence[Outputs], _: Sequence[str]) -> Iterator[Rows]:
    return map(assignment_frame, _in_parts([batch for each in outputs for batch in each.changes]))


def move_rows(outputs: Sequence[Outputs], _: Sequence[str] = ()) -> Iterator[Rows]:
    return track_calls(moves for each in outputs for moves in each.moves)


MODELS = RowKind("models", _models)  # A folder has only the latest, as `segments.json`.
SESSIONS = RowKind("sessions", _sessions, key="visitor_id", identity=("session_id", "events"))
ASSIGNMENTS = RowKind("assignments", _assignments, key="visitor_id")
# A repeated run may make other moves than the killed one, so these reach their file by the outbox.
AUDIENCES = RowKind("audiences", move_rows, key="anonymousId")
# Only the reader of the input can say where a record was, so it writes these to the sink itself.
REJECTED = RowKind("rejected", lambda *_: (), identity=("file", "line", "reason", "detail"))

# In the order in which they are written: a Model comes before the labels that name it.
ROW_KINDS = (MODELS, SESSIONS, ASSIGNMENTS, AUDIENCES, REJECTED)
AUDIENCES_FILE = f"{AUDIENCES.name}.jsonl"


def row_files(sessions: Path) -> dict[RowKind, Path]:
    """The files that a run merges its rows into. Only the sessions may be other than JSON Lines."""
    files = {kind: sessions.with_name(f"{kind.name}.jsonl") for kind in ROW_KINDS if kind.identity}
    return files | {SESSIONS: sessions}


def compact_json(document: object) -> str:
    return json.dumps(document, ensure_ascii=False, separators=(",", ":"))


def _in_parts(batches: Sequence[Labelled]) -> Iterator[Labelled]:
    """The same sessions, end to end, cut as `parts` says.

    A large batch would take too much memory as text, and each small one has the cost of a table.
    """
    bounds = [0, *accumulate(len(batch.labels) for batch in batches)]
    for part in parts(bounds[-1]):
        pieces = [
            batch.take(slice(max(part.start - first, 0), part.stop - first))
            for batch, (first, end) in zip(batches, pairwise(bounds), strict=True)
            if max(first, part.start) < min(end, part.stop)
        ]
        if pieces:
            yield Labelled.concat(pieces)
