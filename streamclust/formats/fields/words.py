"""Telling which of a few fixed words a field holds."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Bytes, Hashes
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.scan import ANY_CASE, LOWER_CASE, fetch_ahead
from streamclust.columns.strings import Strings, tail_word, u64, word_at


class Words:
    """A short list of ASCII words, of under 64 bytes each, that are matched in any letter case.

    >>> Words(["get", "post"]).find(Strings.of(["POST", "poster", "", "Get"])).tolist()
    [2, 0, 0, 1]
    """

    def __init__(self, words: Sequence[str]) -> None:
        self._words = Strings.of(words)
        heads = [int.from_bytes(word[:8].encode(), "little") for word in words]
        self._heads = np.array(heads, np.uint64) | ANY_CASE
        # By first byte, a bit for each length. Most other text fails this test, and costs no more.
        self._lengths = np.zeros(256, np.uint64)
        for word in words:
            self._lengths[[ord(word[0].lower()), ord(word[0].upper())]] |= u64(1 << len(word))

    def find(self, column: Strings) -> NDArray[np.int8]:
        """For each row the number of its word, counted from 1, or 0 if it is none of them."""
        return _find(column, self._words, self._heads, self._lengths)


@kernel
def _find(column: Strings, words: Strings, heads: Hashes, lengths: Hashes) -> NDArray[np.int8]:
    """`heads` has the first eight bytes of each word as a number."""
    data, start, end = column
    found = np.zeros(len(start), np.int8)
    for row in range(len(start)):
        fetch_ahead(data, start, end, row)
        at, length = start[row], end[row] - start[row]
        if 0 < length < 64 and lengths[data[u64(at)]] >> u64(length) & u64(1):
            head = tail_word(data, at, at + length) if length < 8 else word_at(data, at)
            for word in range(len(heads)):
                if heads[word] == head | ANY_CASE and _ends_alike(data, at, length, words, word):
                    found[row] = word + 1
                    break
    return found


@inlined
def _ends_alike(data: Bytes, at: int, length: int, words: Strings, word: int) -> bool:
    """Whether a text has the length of a word, and the same bytes after the first eight."""
    if words.end[word] - words.start[word] != length:
        return False
    for index in range(8, length):
        if data[at + index] | LOWER_CASE != words.data[words.start[word] + index] | LOWER_CASE:
            return False
    return True
