"""Ids: those that stand for nobody, and those that a spreadsheet took for numbers."""

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Bools
from streamclust.columns.jit import kernel
from streamclust.columns.scan import DOT, PLUS, peek, read_digits
from streamclust.columns.strings import Strings, same_bytes
from streamclust.columns.text import only
from streamclust.formats.fields.words import Words

ID_ROLES = ("visitor", "distinct_id", "user_id", "event_id")

# What sites send for someone whom they don't know. Most are among the ids that PostHog forbids.
_PLACEHOLDERS = Words(
    (
        *("anonymous", "guest", "unknown", "not_authenticated", "false", "true"),
        *("distinct_id", "distinctid", "id", "email"),
    )
)


def without_placeholders(ids: Strings) -> Strings:
    """Empty the ids that many strangers share.

    >>> without_placeholders(Strings.of(["Guest", "guest7"])).to_list()
    ['', 'guest7']
    """
    found = _PLACEHOLDERS.find(ids)
    return only(ids, found == 0) if found.any() else ids


def without_zero(ids: Strings) -> Strings:
    """Empty the id 0, which many sites give to everyone who is not logged in."""
    if not len(ids.data) or not (is_short := ids.lengths == 1).any():
        return ids
    return only(ids, ~is_short | (ids.data.take(ids.start, mode="clip") != ord("0")))


@kernel
def is_same(left: Strings, right: Strings) -> Bools:
    """In which rows two columns have the same text."""
    same = np.empty(len(left.start), np.bool_)
    for row in range(len(same)):
        length = left.end[row] - left.start[row]
        same[row] = length == right.end[row] - right.start[row] and (
            length == 0
            or same_bytes(left.data, left.start[row], right.data, right.start[row], length)
        )
    return same


@kernel
def sequence_numbers(column: Strings) -> NDArray[np.int32]:
    """The low 31 bits of each whole number, which keep close ones in order. Other text gives 0."""
    data, start, end = column
    numbers = np.zeros(len(start), np.int32)
    for row in range(len(start)):
        number, stop = read_digits(data, start[row], end[row])
        if stop == end[row] or peek(data, stop, end[row]) == DOT:
            numbers[row] = number & 0x7FFFFFFF
    return numbers


def is_rounded(ids: Strings) -> Bools:
    """Which ids were rounded to scientific notation, so that several visitors would share them.

    >>> is_rounded(Strings.of(["1.23457E+15", "1,2E+12", "ann+15"])).tolist()
    [True, True, False]
    """
    return _matching(ids, r"^\d([.,]\d{1,9})?E\+\d\d$", PLUS, 3)


def without_zero_fraction(ids: Strings) -> Strings:
    """Strip the ".0" that integer ids get when missing values make their column one of floats.

    >>> without_zero_fraction(Strings.of(["12.0", "10.1.0.0"])).to_list()
    ['12', '10.1.0.0']
    """
    rows = _matching(ids, r"^\d+\.0$", DOT, 2)
    return Strings(ids.data, ids.start, ids.end - 2 * rows) if rows.any() else ids


def _matching(ids: Strings, pattern: str, mark: np.uint8, from_end: int) -> Bools:
    """Which ids match `pattern`.

    The pattern is slow, so it is tried only where the byte `from_end` before the end is `mark`.
    """
    if not len(ids.data):
        return np.zeros(ids.size, np.bool_)
    found: Bools = ids.data.take(ids.end - from_end, mode="clip") == mark
    if len(rows := np.flatnonzero(found)):
        found[rows] = ids.take(rows).to_series().str.contains(pattern).to_numpy()
    return found
