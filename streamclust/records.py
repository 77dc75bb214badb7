"""The published shape of sessions and assignments, the same in files, topics and Python."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from consumers.arrays import Bools, Ints
from consumers.strings import Strings
from streamclust.segments.labels import REASONS, UNASSIGNED, Labelled
from streamclust.sessions.batch import ENDINGS, Sessions
from streamclust.sessions.clicks import CHANNELS, DEVICES

_FRACTIONAL_FEATURES = {"duration", "dwell"}


def session_frame(sessions: Sessions, feature_names: Sequence[str]) -> pl.DataFrame:
    """A row for each session, without labels."""
    rows = sessions.rows
    pages = sessions.page_names.take(sessions.pages).to_arrow()
    features = pl.DataFrame(
        {
            name: column if name in _FRACTIONAL_FEATURES else column.astype(np.int64)
            for name, column in zip(feature_names, sessions.features.T, strict=True)
        }
    )
    return pl.DataFrame(
        {
            "session_id": sessions.ids.to_series(),
            "visitor_id": sessions.visitors.to_series(),
            "user_id": _text_or_null(sessions.users),
            "start": _times(rows["start"]),
            "end": _times(rows["end"]),
            "ended_by": _words(ENDINGS, rows["ending"]),
            "events": rows["events"],
            "pages": _lists(sessions.page_offsets, pages),
            "features": features.to_struct(),
            "device": _words(DEVICES, rows["device"]),
            "channel": _words(CHANNELS, rows["channel"]),
            "converted": rows["converted"],
            "value": rows["value"],
        }
    )


def labelled_frame(labelled: Labelled, feature_names: Sequence[str]) -> pl.DataFrame:
    """A row for each closed session."""
    sessions, labels, components = labelled
    return session_frame(sessions, feature_names).with_columns(
        segment=_ids(labels["segment"]),
        interest=_ids(labels["interest"]),
        component=_ids(components),
        model_version=pl.Series(labels["model_version"]),
    )


def assignment_frame(labelled: Labelled) -> pl.DataFrame:
    """A row for each visitor's current labels. Those of an open session are provisional."""
    sessions, labels, components = labelled
    return pl.DataFrame(
        {
            "visitor_id": sessions.visitors.to_series(),
            "user_id": _text_or_null(sessions.users),
            "session_id": sessions.ids.to_series(),
            "provisional": sessions.rows["ending"] == ENDINGS.index("open"),
            "last_event": _times(sessions.rows["end"]),
            "events": sessions.rows["events"],
            "segment": _ids(labels["segment"]),
            "confidence": labels["confidence"].astype(np.float64).round(3),
            "reason": _words(REASONS, labels["reason"]),
            "interest": _ids(labels["interest"]),
            "interest_probability": labels["interest_probability"].astype(np.float64).round(3),
            "component": _ids(components),
            "model_version": labels["model_version"],
        }
    )


def _times(microseconds: Ints) -> pl.Series:
    return pl.Series(microseconds).cast(pl.Datetime("us", "UTC"))


def _words(words: Sequence[str], indexes: Ints) -> pl.Series:
    return pl.Series(words).gather(np.ascontiguousarray(indexes))


# These are made from buffers: Polars would plan a query for each, and Arrow import pandas.


def _ids(ids: Ints) -> pl.Series:
    buffers = [_validity(ids != UNASSIGNED), pa.py_buffer(np.ascontiguousarray(ids))]
    return pl.Series(pa.Array.from_buffers(pa.from_numpy_dtype(ids.dtype), len(ids), buffers))


def _text_or_null(strings: Strings) -> pl.Series:
    buffers = [_validity(strings.lengths > 0), *strings.to_arrow().buffers()[1:]]
    return pl.Series(pa.Array.from_buffers(pa.large_string(), strings.size, buffers))


def _lists(offsets: Ints, values: pa.Array) -> pl.Series:
    kind, buffers = pa.large_list(values.type), [None, pa.py_buffer(offsets)]
    return pl.Series(pa.Array.from_buffers(kind, len(offsets) - 1, buffers, children=[values]))


def _validity(present: Bools) -> pa.Buffer:
    return pa.py_buffer(np.packbits(present, bitorder="little"))
