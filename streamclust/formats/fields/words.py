"""Telling which of a few fixed words a field holds."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Hashes
from streamclust.columns.jit import kernel
from streamclust.columns.scan import LOWER_CASE
from streamclust.columns.strings import Strings, u64


class Words:
    """A short list of ASCII words, of under 64 bytes each, that are matched in any letter case.

    >>> Words(["get", "post"]).find(Strings.of(["POST", "poster", "", "Get"])).tolist()
    [2, 0, 0, 1]
    """

    def __init__(self, words: Sequence[str]) -> None:
        self._words = Strings.of(words)
        # By first byte, a bit for each length. Most other text fails this test, and costs no more.
        self._lengths = np.zeros(256, np.uint64)
        for word in words:
            self._lengths[[ord(word[0].lower()), ord(word[0].upper())]] |= u64(1 << len(word))

    def find(self, column: Strings) -> NDArray[np.int8]:
        """For each row the number of its word, counted from 1, or 0 if it is none of them."""
        return _find(column, self._words, self._lengths)


@kernel
def _find(column: Strings, words: Strings, lengths: Hashes) -> NDArray[np.int8]:
    data, start, end = column
    found = np.zeros(len(start), np.int8)
    for row in range(len(start)):
        first, length = u64(start[row]), u64(end[row] - start[row])
        if 0 < length < 64 and lengths[data[first]] >> length & u64(1):
            for word in range(len(words.start)):
                at = u64(words.start[word])
                if u64(words.end[word]) - at == length:
                    differs = 0
                    for index in range(length):
                        differs |= data[first + u64(index)] ^ words.data[at + u64(index)]
                    if differs | LOWER_CASE == LOWER_CASE:
                        found[row] = word + 1
                        break
    return found
