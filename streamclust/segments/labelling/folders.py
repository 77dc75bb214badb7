"""Reads the name of a page or a category as a path of folders, whatever its spelling."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Bools, Bytes, Hashes, first_at_least
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.scan import i64
from streamclust.columns.strings import Strings, mix, u64
from streamclust.segments.labelling import page_words

MAX_DEPTH = 5  # Deeper folders are taken as part of the one at this depth.

_TOPIC, _COMMON, _ENTRANCE, _HOME, _FILLER, _LOCALE = range(6)
_SLASH, _DOT, _BRACE, _HYPHEN, _UNDERSCORE = b"/.{-_"
_DIGIT, _LETTER, _PAGE_BREAK, _CATEGORY_BREAK = 1, 2, 4, 8

# What each byte is. Those of other alphabets count as letters, though their case is not ignored.
_CLASSES = np.zeros(256, np.uint8)
_CLASSES[list(b"0123456789")] = _DIGIT
_CLASSES[[*range(65, 91), *range(97, 123), *range(128, 256)]] = _LETTER
_CLASSES[list(b"/?&=#")] |= _PAGE_BREAK
_CLASSES[list(b"/.>|")] |= _CATEGORY_BREAK


class Folders(NamedTuple):
    """For each name, the folders that say what it is about. The page itself is the last of them.

    Letter case, punctuation and file extensions are ignored. Locales, numbers, dates, ids and
    words such as "product" are passed over.

    >>> names = ["/en-GB/Green+Tea/2026/01/sencha.html", "/green-tea", "/de/", "/my-account/7"]
    >>> folders = Folders.of(Strings.of(names))
    >>> folders.depths.tolist(), folders.is_common.tolist()
    ([2, 1, 0, 0], [False, False, True, True])
    >>> bool(folders.keys[0, 0] == folders.keys[1, 0]), folders.spelling(0, 0)
    (True, 'Green+Tea')
    """

    names: Strings
    keys: Hashes  # [name, depth]: a hash of the path so far, or 0. Models store these.
    spans: NDArray[np.int32]  # [name, depth]: where in the name that folder starts and ends.
    is_common: Bools  # Whether everyone passes it, as they do a home page or a checkout.
    is_file: Bools  # Whether its last folder had an extension.

    @staticmethod
    def of(names: Strings, *, are_categories: bool = False) -> Folders:
        keys = np.zeros((names.size, MAX_DEPTH), np.uint64)
        spans = np.zeros((names.size, MAX_DEPTH, 2), np.int32)
        folders = Folders(names, keys, spans, *np.zeros((2, names.size), np.bool_))
        _read(folders, _words(), are_categories)
        return folders

    @property
    def depths(self) -> NDArray[np.intp]:
        depths: NDArray[np.intp] = np.count_nonzero(self.keys, axis=1)
        return depths

    def spelling(self, row: int, depth: int) -> str:
        start, end = self.names.start[row] + self.spans[row, depth]
        return self.names.data[start:end].tobytes().decode(errors="replace")


class _Words(NamedTuple):
    hashes: Hashes  # Sorted.
    roles: Bytes


@cache
def _words() -> _Words:
    texts = {
        _COMMON: page_words.COMMON,
        _ENTRANCE: page_words.ENTRANCES,
        _HOME: page_words.HOMES,
        _FILLER: page_words.FILLERS,
        _LOCALE: page_words.LOCALES,
    }
    lists = {role: text.split() for role, text in texts.items()}
    roles = np.repeat([*lists], [*map(len, lists.values())]).astype(np.uint8)
    hashes = _word_hashes(Strings.of(word for words in lists.values() for word in words))
    order = np.argsort(hashes, kind="stable")
    return _Words(hashes[order], roles[order])


@inlined
def _word(data: Bytes, start: int, end: int) -> tuple[np.uint64, int, int]:
    """The FNV-1a hash of the letters and digits in lower case, and how many there are of each."""
    word, letters, digits = np.uint64(0xCBF29CE484222325), 0, 0
    for at in range(start, end):
        kind = _CLASSES[data[at]]
        if kind & (_LETTER | _DIGIT):
            byte = data[at] | 32 if data[at] < 128 else data[at] | 0
            word = (word ^ u64(byte)) * u64(0x100000001B3)
            letters, digits = letters + (kind == _LETTER), digits + (kind == _DIGIT)
    return word, letters, digits


@kernel
def _word_hashes(words: Strings) -> Hashes:
    hashes = np.empty(len(words.start), np.uint64)
    for row in range(len(hashes)):
        hashes[row] = _word(words.data, words.start[row], words.end[row])[0]
    return hashes


@inlined
def _listed_role(words: _Words, word: np.uint64) -> int:
    at = min(first_at_least(words.hashes, word), len(words.hashes) - 1)
    return int(words.roles[at]) if words.hashes[at] == word else _TOPIC


@inlined
def _before_extension(data: Bytes, start: int, end: int) -> int:
    for dot in range(end - 3, max(start, end - 7), -1):
        if data[dot] == _DOT and _CLASSES[data[dot + 1]] == _LETTER:
            return dot
    return end


@kernel
def _page_role(words: _Words, data: Bytes, start: int, end: int, depth: int, is_last: bool) -> int:
    """What one part of a page's path is, when `depth` folders have come before it."""
    word, letters, digits = _word(data, start, end)
    if not letters or data[start] == _BRACE or (digits >= 4 and 2 * digits >= letters):
        return _FILLER
    has_region = end - start == 5 and data[start + 2] in (_HYPHEN, _UNDERSCORE)
    if has_region and _listed_role(words, _word(data, start, start + 2)[0]) == _LOCALE:
        return _TOPIC if depth else _LOCALE
    role = _listed_role(words, word)
    if role == _HOME:
        return _ENTRANCE if is_last else _TOPIC
    return _TOPIC if role == _LOCALE and depth else role


@kernel
def _read(folders: Folders, words: _Words, are_categories: bool) -> None:
    """Fill the arrays of `folders`, which are all zeros, from its names."""
    data, breaks = folders.names.data, _CATEGORY_BREAK if are_categories else _PAGE_BREAK
    for row in range(len(folders.keys)):
        first, last = folders.names.start[row], folders.names.end[row]
        start, depth, key, is_home = first, i64(0), np.uint64(0), True
        while start < last:
            after = start
            while after < last and not _CLASSES[data[after]] & breaks:
                after += 1
            end = after if are_categories else _before_extension(data, start, after)
            word, letters, digits = _word(data, start, end)
            if letters + digits:
                if are_categories:
                    role = _COMMON if _listed_role(words, word) == _COMMON else _TOPIC
                else:
                    role = _page_role(words, data, start, end, depth, after + 1 >= last)
                if role == _COMMON:
                    folders.keys[row], is_home = 0, True
                    break
                is_host = start == first and end < after < last and data[after] == _SLASH
                is_home = is_home and (is_host or role in (_ENTRANCE, _LOCALE))
                if role == _TOPIC and depth < MAX_DEPTH:
                    key = mix(key + word) | u64(1)
                    folders.keys[row, depth], folders.is_file[row] = key, end < after
                    folders.spans[row, depth, 0] = start - first
                    folders.spans[row, depth, 1] = end - first
                    depth += 1
            start = after + 1
        if is_home:
            folders.keys[row], folders.is_common[row] = 0, True
