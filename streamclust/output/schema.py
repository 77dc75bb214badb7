"""Sessions, assignments and moves between audiences as tables, for files, topics and Python.

Their label columns are declared in `segments/labelling/labels.py`.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from streamclust.columns.arrow import lists, numbers, times, to_arrow
from streamclust.columns.strings import Strings
from streamclust.engine.answers import assignment_columns
from streamclust.output.tables import as_frame
from streamclust.segments.labelling.labels import LABELS, Labelled
from streamclust.sessions.batch import ENDINGS, session_ids
from streamclust.sessions.clicks import CHANNELS, DEVICES
from streamclust.sessions.features import feature_column
from streamclust.visitors.audiences import Moves

_SESSION_LABELS = [name for name, label in LABELS.items() if label.in_sessions]
_ENDINGS, _DEVICES, _CHANNELS = map(Strings.of, (ENDINGS, DEVICES, CHANNELS))
_MOVES = Strings.of(["Audience Exited", "Audience Entered"])
_SERIALS = 1_000_003  # Keeps a later move at an earlier time from getting the same id.


def labelled_table(labelled: Labelled, feature_names: Sequence[str]) -> pa.Table:
    """A row for each closed session."""
    sessions, rows = labelled.sessions, labelled.sessions.rows
    features = [
        numbers(feature_column(name, column))
        for name, column in zip(feature_names, sessions.features.T, strict=True)
    ]
    columns = {
        "session_id": sessions.ids.to_arrow(),
        "visitor_id": sessions.visitors.to_arrow(),
        "user_id": to_arrow(sessions.users),
        "start": times(rows["start"]),
        "end": times(rows["end"]),
        "ended_by": _ENDINGS.take(rows["ending"]).to_arrow(),
        "events": numbers(rows["events"]),
        "pages": lists(sessions.page_offsets, sessions.page_names.take(sessions.pages).to_arrow()),
        "features": pa.StructArray.from_arrays(features, feature_names),
        "device": _DEVICES.take(rows["device"]).to_arrow(),
        "channel": _CHANNELS.take(rows["channel"]).to_arrow(),
        "converted": to_arrow(rows["converted"]),
        "value": numbers(rows["value"]),
        **{name: to_arrow(labelled.column(name)) for name in _SESSION_LABELS},
    }
    return pa.table(columns)


def labelled_frame(labelled: Labelled, feature_names: Sequence[str]) -> pl.DataFrame:
    return as_frame(labelled_table(labelled, feature_names))


def assignment_frame(labelled: Labelled) -> pl.DataFrame:
    """A row for each session, open or closed, with the fields of a look-up less the names."""
    columns = assignment_columns(labelled)
    return as_frame(pa.table({name: to_arrow(column) for name, column in columns.items()}))


def plain_moves(batches: Iterable[Moves]) -> pl.DataFrame:
    """A row for each entry or exit, in order. Every audience has the same columns here."""
    nobody = Strings.of([])
    no_moves = Moves("", nobody, nobody, np.empty(0, np.bool_), np.empty(0, np.int64), 0)
    tables = (
        pa.table(
            {
                "audience": _repeated(moves.audience, len(moves.entered)),
                "visitor_id": moves.visitors.to_arrow(),
                "user_id": to_arrow(moves.users),
                "entered": to_arrow(moves.entered),
                "time": times(moves.times),
            }
        )
        for moves in (no_moves, *batches)
    )
    return as_frame(pa.concat_tables(tables))


def moves_frame(moves: Moves) -> pl.DataFrame:
    """A row for each entry or exit: the `track` call that an audience of Segment's Engage sends."""
    name, visitors, users, entered, when, serial = moves
    names = _repeated(name, len(entered))
    # Receivers drop a row whose id they have seen, so two jobs' audiences must never share one.
    salt = Strings.of([name]).hashes().view(np.int64)
    # Many of Segment's destinations for audiences refuse a call that lacks these two.
    personas = {"computation_class": _repeated("audience", len(entered)), "computation_key": names}
    columns = {
        "type": _repeated("track", len(entered)),
        "event": _MOVES.take(entered.view(np.int8)).to_arrow(),
        "messageId": session_ids(visitors, when * _SERIALS + serial + salt).to_arrow(),
        "anonymousId": visitors.to_arrow(),
        "userId": to_arrow(users),
        "timestamp": times(when),
        "properties": _struct({name: to_arrow(entered), "audience_key": names}),
        "context": _struct({"personas": _struct(personas)}),
    }
    return as_frame(pa.table(columns))


def _struct(fields: dict[str, pa.Array]) -> pa.Array:
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))


def _repeated(text: str, count: int) -> pa.Array:
    return Strings.of([text]).take(np.zeros(count, np.int8)).to_arrow()
