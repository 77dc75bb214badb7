"""Sessions and assignments as tables, for files, topics and Python.

Their label columns are declared in `segments/labelling/labels.py`.
"""

from collections.abc import Sequence

import polars as pl
import pyarrow as pa

from streamclust.columns.arrow import lists, numbers, times, to_arrow
from streamclust.columns.strings import Strings
from streamclust.engine.answers import assignment_columns
from streamclust.output.tables import as_frame
from streamclust.segments.labelling.labels import LABELS, Labelled
from streamclust.sessions.batch import ENDINGS
from streamclust.sessions.clicks import CHANNELS, DEVICES
from streamclust.sessions.features import feature_column

_SESSION_LABELS = [name for name, label in LABELS.items() if label.in_sessions]
_ENDINGS, _DEVICES, _CHANNELS = map(Strings.of, (ENDINGS, DEVICES, CHANNELS))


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
