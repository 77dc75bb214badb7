"""Columns as Arrow arrays, and back.

Both ways go by buffers, since Polars would plan a query and pyarrow would import pandas.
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


def is_list(kind: pa.DataType) -> bool:
    """Whether it is any of Arrow's kinds of list. A map is one too."""
    return (pa.types.is_nested(kind) and hasattr(kind, "value_type")) or pa.types.is_map(kind)


def is_valid(array: pa.Array) -> Bools:
    """Which values are not null."""
    if array.null_count in (0, len(array)):
        return np.full(len(array), not array.null_count)
    return _unpacked(array, 0)


def flags_of(booleans: pa.Array) -> Bools:
    return _unpacked(booleans, 1)


def numbers_of(integers: pa.Array) -> NDArray[Any]:
    """A view of the values. Those in place of nulls are arbitrary."""
    dtype = np.dtype(str(integers.type))
    return _view(integers, dtype, len(integers))


def offsets_in(array: pa.Array) -> Ints:
    """Where each list or text begins, then where the last one ends."""
    dtype = np.dtype(np.int64 if str(array.type).startswith("large_") else np.int32)
    return _view(array, dtype, len(array) + 1).astype(np.int64) if len(array) else np.zeros(1, int)


def texts_of(array: pa.Array) -> Strings:
    """An array of text or bytes, in its own buffer. What stands in place of a null is arbitrary."""
    offsets, content = offsets_in(array), array.buffers()[2]
    data = np.frombuffer(content or bytearray(), np.uint8)[offsets[0] : offsets[-1]]
    return Strings.packed(np.require(data, requirements="W"), offsets - offsets[0])


def _unpacked(array: pa.Array, buffer: int) -> Bools:
    bits, end = np.frombuffer(array.buffers()[buffer], np.uint8), array.offset + len(array)
    return np.unpackbits(bits, count=end, bitorder="little")[array.offset :].view(np.bool_)


def _view(array: pa.Array, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
    return np.frombuffer(array.buffers()[1] or b"", dtype, count, array.offset * dtype.itemsize)


def _bits(flags: Bools) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
