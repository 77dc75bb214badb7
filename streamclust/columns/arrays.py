"""Array types, and the few operations on flat arrays that NumPy lacks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.jit import inlined, kernel

Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Codes = NDArray[np.int32]
Ints = NDArray[np.int64]
Hashes = NDArray[np.uint64]
Floats = NDArray[np.float64]
Records = NDArray[Any]  # A structured array.


def as_bytes(array: NDArray[Any]) -> Bytes:
    """The array's bytes, as a view if it is contiguous. Structured arrays copy faster as bytes."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def grown[Array: NDArray[Any]](array: Array, length: int, fill: int = 0) -> Array:
    """`array` if it has `length` rows already, else a longer copy with room to grow further."""
    if len(array) >= length:
        return array
    longer = np.zeros((max(length, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    as_bytes(longer[: len(array)])[:] = as_bytes(array)
    if fill:
        longer[len(array) :] = fill
    return longer  # type: ignore[return-value]


def offsets_of(lengths: NDArray[np.integer[Any]]) -> Ints:
    """Where each of a series of runs begins, then where the last one ends.

    >>> offsets_of(np.array([2, 0, 3])).tolist()
    [0, 2, 2, 5]
    """
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:])
    return offsets


@inlined
def first_at_least(rising: Hashes, value: np.uint64) -> int:
    """As `np.searchsorted`, which takes far longer to compile."""
    low, high = 0, len(rising)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if rising[middle] < value else (low, middle)
    return low


@kernel
def ranges(starts: Ints, ends: Ints) -> Ints:
    """The indexes from each start up to its end, one range after another."""
    count = filled = 0
    for run in range(len(starts)):
        count += ends[run] - starts[run]
    indexes = np.empty(count, np.int64)
    for run in range(len(starts)):
        for index in range(starts[run], ends[run]):
            indexes[filled] = index
            filled += 1
    return indexes
