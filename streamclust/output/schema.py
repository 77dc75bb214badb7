"""Session rows and assignments as tables, which are the same in files, topics and Python.

Their label columns are declared in `segments/labelling/labels.py`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from streamclust.columns.arrays import Bools, Ints
from streamclust.columns.strings import Strings
from streamclust.engine.answers import assignment_columns
from streamclust.output.tables import as_frame
from streamclust.segments.labelling.labels import LABELS, UNASSIGNED, Column, Labelled
from streamclust.sessions.batch import ENDINGS
from streamclust.sessions.clicks import CHANNELS, DEVICES

_FRACTIONAL_FEATURES = {"duration", "dwell"}
_SESSION_LABELS = [name for name, label in LABELS.items() if label.in_sessions]
_ENDINGS, _DEVICES, _CHANNELS = map(Strings.of, (ENDINGS, DEVICES, CHANNELS))


def labelled_table(labelled: Labelled, feature_names: Sequence[str]) -> pa.Table:
    """A row for each closed session."""
    sessions, rows = labelled.sessions, labelled.sessions.rows
    features = [
        _numbers(column if name in _FRACTIONAL_FEATURES else column.astype(np.int64))
        for name, column in zip(feature_names, sessions.features.T, strict=True)
    ]
    columns = {
        "session_id": sessions.ids.to_arrow(),
        "visitor_id": sessions.visitors.to_arrow(),
        "user_id": _to_arrow(sessions.users),
        "start": _times(rows["start"]),
        "end": _times(rows["end"]),
        "ended_by": _ENDINGS.take(rows["ending"]).to_arrow(),
        "events": _numbers(rows["events"]),
        "pages": _lists(sessions.page_offsets, sessions.page_names.take(sessions.pages).to_arrow()),
        "features": pa.StructArray.from_arrays(features, feature_names),
        "device": _DEVICES.take(rows["device"]).to_arrow(),
        "channel": _CHANNELS.take(rows["channel"]).to_arrow(),
        "converted": _to_arrow(rows["converted"]),
        "value": _numbers(rows["value"]),
        **{name: _to_arrow(labelled.column(name)) for name in _SESSION_LABELS},
    }
    return pa.table(columns)


def labelled_frame(labelled: Labelled, feature_names: Sequence[str]) -> pl.DataFrame:
    return as_frame(labelled_table(labelled, feature_names))


def assignment_frame(labelled: Labelled) -> pl.DataFrame:
    """A row for each session, open or closed, with the fields of a look-up less the names."""
    columns = assignment_columns(labelled)
    return as_frame(pa.table({name: _to_arrow(column) for name, column in columns.items()}))


# Arrays are made from buffers, since Polars would plan a query and `pa.array` would import pandas.


def _to_arrow(column: Column) -> pa.Array:
    if isinstance(column, Strings):
        buffers = [_bits(column.lengths > 0), *column.to_arrow().buffers()[1:]]
        return pa.Array.from_buffers(pa.large_string(), column.size, buffers)
    if column.dtype.kind == "M":
        return _times(column.view(np.int64))
    if column.dtype.kind == "b":
        return pa.Array.from_buffers(pa.bool_(), len(column), [None, _bits(column)])
    return _numbers(column, _bits((column != UNASSIGNED) & ~np.isnan(column)))


def _numbers(values: NDArray[Any], validity: pa.Buffer | None = None) -> pa.Array:
    buffers = [validity, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def _times(microseconds: Ints) -> pa.Array:
    return _numbers(microseconds).view(pa.timestamp("us", "UTC"))


def _lists(offsets: Ints, values: pa.Array) -> pa.Array:
    kind, buffers = pa.large_list(values.type), [None, pa.py_buffer(offsets)]
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers, children=[values])


def _bits(flags: Bools) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
