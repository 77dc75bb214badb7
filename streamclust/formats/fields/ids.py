"""Ids that a spreadsheet or a data frame took for numbers."""

import numpy as np

from streamclust.columns.arrays import Bools
from streamclust.columns.scan import DOT, PLUS
from streamclust.columns.strings import Strings

ID_ROLES = ("visitor", "user_id", "event_id")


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
