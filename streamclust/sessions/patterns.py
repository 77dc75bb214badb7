"""Patterns in which `*` stands for any text. Unlike a regex engine, they cost nothing to start."""

from functools import cache

import numpy as np

from streamclust.columns.arrays import Bools, Bytes
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.strings import Strings

_STAR = ord("*")


def fits(names: Strings, patterns: tuple[str, ...]) -> Bools:
    """Which names fit one of the patterns.

    >>> fits(Strings.of(["/p/1", "/p", "/cart"]), ("/p/*", "/cart")).tolist()
    [True, False, True]
    """
    return _fit_any(names, _encoded(patterns))


def page_spellings(patterns: tuple[str, ...]) -> tuple[str, ...]:
    """Patterns for pages, also in lower case, since some servers' paths are named that way."""
    return tuple(dict.fromkeys((*patterns, *map(str.lower, patterns))))


_encoded = cache(Strings.of)


@inlined
def _fits(text: Bytes, at: int, end: int, pattern: Bytes, place: int, last: int) -> bool:
    """Whether `text[at:end]` fits `pattern[place:last]`.

    After a mismatch, the latest star takes one more byte. Earlier stars never need another try.
    """
    after_star = star_end = -1
    while at < end:
        if place < last and pattern[place] == _STAR:
            place += 1
            if place == last:
                return True
            after_star, star_end = place, at
        elif place < last and pattern[place] == text[at]:
            at, place = at + 1, place + 1
        elif after_star >= 0:
            star_end += 1
            at, place = star_end, after_star
        else:
            return False
    while place < last and pattern[place] == _STAR:
        place += 1
    return place == last


@kernel
def _fit_any(names: Strings, patterns: Strings) -> Bools:
    text, start, end = names
    pattern, first, last = patterns
    found = np.zeros(len(start), np.bool_)
    fits_empty = False
    for choice in range(len(first)):
        fits_empty |= _fits(text, 0, 0, pattern, first[choice], last[choice])
    for row in range(len(start)):
        if start[row] == end[row]:
            found[row] = fits_empty
            continue
        for choice in range(len(first)):
            if first[choice] == last[choice]:
                continue
            # The last byte rules out most names, which a leading star would search right through.
            ending = pattern[last[choice] - 1]
            may_fit = ending == _STAR or ending == text[end[row] - 1]
            if may_fit and _fits(text, start[row], end[row], pattern, first[choice], last[choice]):
                found[row] = True
                break
    return found
