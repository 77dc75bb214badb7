"""Columns as Arrow arrays.

They are made from buffers, since Polars would plan a query and `pa.array` would import pandas.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamclust.columns.arrays import Bools, Ints
from streamclust.columns.strings import Strings

# The values of one published field. Empty text, the integer -1 and NaN are published as null.
type Column = NDArray[Any] | Strings


def to_arrow(column: Column) -> pa.Array:
    if isinstance(column, Strings):
        buffers = [_bits(column.lengths > 0), *column.to_arrow().buffers()[1:]]
        return pa.Array.from_buffers(pa.large_string(), column.size, buffers)
    match column.dtype.kind:
        case "M":
            return times(column.view(np.int64))
        case "b":
            return pa.Array.from_buffers(pa.bool_(), len(column), [None, _bits(column)])
        case kind:
            return numbers(column, _bits(~np.isnan(column) if kind == "f" else column != -1))


def numbers(values: NDArray[Any], validity: pa.Buffer | None = None) -> pa.Array:
    buffers = [validity, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def times(microseconds: Ints) -> pa.Array:
    return numbers(microseconds).view(pa.timestamp("us", "UTC"))


def lists(offsets: Ints, values: pa.Array) -> pa.Array:
    kind, buffers = pa.large_list(values.type), [None, pa.py_buffer(offsets)]
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers, children=[values])


def _bits(flags: Bools) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
