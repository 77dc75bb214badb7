"""Missing values that are written as text, such as "null", "-" or "(not set)"."""

import numpy as np

from streamclust.columns.arrays import Bytes, Ints
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.scan import ANY_CASE, SPACE, skip_space, trim_space
from streamclust.columns.strings import same_bytes, tail_word, u64, word_at

# What programs write for a missing value. Only the length and the first eight bytes are compared,
# in any letter case.
_MISSING_VALUES = (
    *("-", "null", "none", "nan", "n/a", "na", "<NA>", "\\N", "(null)", "(not set)"),
    *("undefined", "[object Object]"),
)
_LENGTHS = np.array([len(word) for word in _MISSING_VALUES])
_WORDS = np.array(
    [u64(int.from_bytes(word[:8].encode(), "little")) | ANY_CASE for word in _MISSING_VALUES]
)

# For each first byte, a bit for each length at which a field may be a missing value or padded.
_SUSPECT = np.array(
    [
        sum({1 << len(word) for word in _MISSING_VALUES if word[0] == chr(byte).lower()})
        for byte in range(256)
    ]
)
_SUSPECT[: SPACE + 1] = -1

# What a phone that limits tracking gives as its id.
_NIL_UUID = np.frombuffer(b"00000000-0000-0000-0000-000000000000", np.uint8)
_SUSPECT[_NIL_UUID[0]] |= 1 << len(_NIL_UUID)


@inlined
def is_suspect(data: Bytes, start: int, end: int) -> int:
    """1 if a field may be a missing value or have space around it. It must not be empty."""
    length = end - start if end - start < 63 else 63
    return int(_SUSPECT[data[u64(start)]] >> length & 1 | (data[u64(end - 1)] <= SPACE))


@kernel
def tidy(data: Bytes, starts: Ints, ends: Ints) -> None:
    """Trim the space around each field and empty the missing values, by moving starts and ends."""
    for row in range(len(starts)):
        if starts[row] < ends[row] and is_suspect(data, starts[row], ends[row]):
            start = skip_space(data, starts[row], ends[row])
            end = trim_space(data, start, ends[row])
            word = tail_word(data, start, end) if end - start < 8 else word_at(data, start)
            for index in range(len(_WORDS)):
                if word | ANY_CASE == _WORDS[index] and end - start == _LENGTHS[index]:
                    end = start
            if end - start == len(_NIL_UUID) and same_bytes(data, start, _NIL_UUID, 0, end - start):
                end = start
            starts[row], ends[row] = start, end
