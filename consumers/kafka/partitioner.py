"""The Java client's choice of a partition for a key, for a whole column at once."""

import numpy as np

from streamclust.columns.arrays import Bytes, Ints
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.strings import Strings

_WORD = 0xFFFFFFFF
_FACTOR = 0x5BD1E995
_SEED = 0x9747B28C


@inlined
def _little_endian(data: Bytes, start: int, end: int) -> int:
    word = 0
    for position in range(start, end):
        word |= int(np.int64(data[position])) << 8 * (position - start)
    return word


@inlined
def _murmur2(data: Bytes, start: int, end: int) -> int:
    state = _SEED ^ (end - start)
    while start + 4 <= end:
        word = _little_endian(data, start, start + 4) * _FACTOR & _WORD
        state = (state * _FACTOR ^ (word ^ word >> 24) * _FACTOR) & _WORD
        start += 4
    if start < end:
        state = (state ^ _little_endian(data, start, end)) * _FACTOR & _WORD
    state = (state ^ state >> 13) * _FACTOR & _WORD
    return state ^ state >> 15


@kernel
def partitions_of(keys: Strings, partitions: int) -> Ints:
    chosen = np.empty(len(keys.start), np.int64)
    for row in range(len(chosen)):
        chosen[row] = (
            _murmur2(keys.data, keys.start[row], keys.end[row]) & _WORD >> 1
        ) % partitions
    return chosen
