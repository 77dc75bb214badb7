"""The published shape of sessions and assignments, the same in files, topics and Python."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from streamclust.columns.arrays import Bools, Ints
from streamclust.columns.strings import Strings
from streamclust.output.tables import as_frame
from streamclust.segments.labelling.labels import REASONS, UNASSIGNED, Labelled
from streamclust.sessions.batch import ENDINGS
from streamclust.sessions.clicks import CHANNELS, DEVICES

_FRACTIONAL_FEATURES = {"duration", "dwell"}
_ENDINGS, _DEVICES, _CHANNELS, _REASONS = map(Strings.of, (ENDINGS, DEVICES, CHANNELS, REASONS))


def labelled_table(labelled: Labelled, feature_names: Sequence[str]) -> pa.Table:
    """A row for each closed session."""
    sessions, labels, components = labelled
    rows = sessions.rows
    features = [
        _numbers(column if name in _FRACTIONAL_FEATURES else column.astype(np.int64))
        for name, column in zip(feature_names, sessions.features.T, strict=True)
    ]
    columns = {
        "session_id": sessions.ids.to_arrow(),
        "visitor_id": sessions.visitors.to_arrow(),
        "user_id": _text_or_null(sessions.users),
        "start": _times(rows["start"]),
        "end": _times(rows["end"]),
        "ended_by": _ENDINGS.take(rows["ending"]).to_arrow(),
        "events": _numbers(rows["events"]),
        "pages": _lists(sessions.page_offsets, sessions.page_names.take(sessions.pages).to_arrow()),
        "features": pa.StructArray.from_arrays(features, feature_names),
        "device": _DEVICES.take(rows["device"]).to_arrow(),
        "channel": _CHANNELS.take(rows["channel"]).to_arrow(),
        "converted": _flags(rows["converted"]),
        "value": _numbers(rows["value"]),
        "segment": _ids(labels["segment"]),
        "interest": _ids(labels["interest"]),
        "component": _ids(components),
        "model_version": _numbers(labels["model_version"]),
    }
    return pa.table(columns)


def labelled_frame(labelled: Labelled, feature_names: Sequence[str]) -> pl.DataFrame:
    return as_frame(labelled_table(labelled, feature_names))


def assignment_frame(labelled: Labelled) -> pl.DataFrame:
    """A row for each visitor's current labels. Those of an open session are provisional."""
    sessions, labels, components = labelled
    columns = {
        "visitor_id": sessions.visitors.to_arrow(),
        "user_id": _text_or_null(sessions.users),
        "session_id": sessions.ids.to_arrow(),
        "provisional": _flags(sessions.rows["ending"] == ENDINGS.index("open")),
        "last_event": _times(sessions.rows["end"]),
        "events": _numbers(sessions.rows["events"]),
        "segment": _ids(labels["segment"]),
        "confidence": _rounded(labels["confidence"]),
        "reason": _REASONS.take(labels["reason"]).to_arrow(),
        "interest": _ids(labels["interest"]),
        "interest_probability": _rounded(labels["interest_probability"]),
        "component": _ids(components),
        "model_version": _numbers(labels["model_version"]),
    }
    return as_frame(pa.table(columns))


# These are made from buffers: Polars would plan a query for each, and `pa.array` import pandas.


def _numbers(values: NDArray[Any], validity: pa.Buffer | None = None) -> pa.Array:
    buffers = [validity, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def _rounded(shares: NDArray[np.float32]) -> pa.Array:
    return _numbers(shares.astype(np.float64).round(3))


def _ids(ids: Ints) -> pa.Array:
    return _numbers(ids, _bits(ids != UNASSIGNED))


def _times(microseconds: Ints) -> pa.Array:
    return _numbers(microseconds).view(pa.timestamp("us", "UTC"))


def _flags(flags: Bools) -> pa.Array:
    return pa.Array.from_buffers(pa.bool_(), len(flags), [None, _bits(flags)])


def _text_or_null(strings: Strings) -> pa.Array:
    buffers = [_bits(strings.lengths > 0), *strings.to_arrow().buffers()[1:]]
    return pa.Array.from_buffers(pa.large_string(), strings.size, buffers)


def _lists(offsets: Ints, values: pa.Array) -> pa.Array:
    kind, buffers = pa.large_list(values.type), [None, pa.py_buffer(offsets)]
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers, children=[values])


def _bits(flags: Bools) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
