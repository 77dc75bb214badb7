"""Writes columns of times as RFC 3339 text, much faster than a general formatter does."""

import numpy as np

from streamclust.columns.arrays import Bytes, Ints
from streamclust.columns.durations import DAY, SECOND
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.strings import Strings

_TEMPLATE = np.frombuffer(b"0000-00-00T00:00:00.000000Z", np.uint8)
TIME_WIDTH = len(_TEMPLATE)
_ZERO, _ZULU = ord("0"), ord("Z")


def format_times(times: Ints) -> Strings:
    """RFC 3339 in UTC, with milliseconds or microseconds only where there are any.

    >>> format_times(np.array([0, 1_767_607_200_250_000])).to_list()
    ['1970-01-01T00:00:00Z', '2026-01-05T10:00:00.250Z']
    """
    text, start = np.empty(TIME_WIDTH * len(times), np.uint8), TIME_WIDTH * np.arange(len(times))
    return Strings(text, start, _fill(text, np.array(times, np.int64)))


@inlined
def _digits(text: Bytes, first: int, last: int, number: int) -> None:
    for position in range(last - 1, first - 1, -1):
        text[position] = _ZERO + number % 10
        number //= 10


@inlined
def _civil(days: int) -> tuple[int, int, int]:
    """The year, month and day of a count of days since 1970.

    It counts in years that begin in March, which puts the leap day last.
    """
    centuries, quarter_days = divmod(4 * (days + 719_468) + 3, 146_097)
    years, quarter_days = divmod(quarter_days | 3, 1461)
    months, fifths = divmod(5 * (quarter_days // 4) + 2, 153)
    return 100 * centuries + years + (months >= 10), (months + 2) % 12 + 1, fifths // 5 + 1


@inlined
def write_time(text: Bytes, at: int, time: int) -> int:
    """Write a time from `at`, where there must be room for `TIME_WIDTH`. Returns where it ends."""
    for place in range(TIME_WIDTH):
        text[at + place] = _TEMPLATE[place]
    seconds, fraction = time % DAY // SECOND, time % SECOND
    year, month, day = _civil(time // DAY)
    _digits(text, at, at + 4, year)
    _digits(text, at + 5, at + 7, month)
    _digits(text, at + 8, at + 10, day)
    _digits(text, at + 11, at + 13, seconds // 3600)
    _digits(text, at + 14, at + 16, seconds // 60 % 60)
    _digits(text, at + 17, at + 19, seconds % 60)
    _digits(text, at + 20, at + 26, fraction)
    end = at + (27 if fraction % 1000 else 24 if fraction else 20)
    text[end - 1] = _ZULU
    return end


@kernel
def _fill(text: Bytes, times: Ints) -> Ints:
    """Write each time in its own part of `text`, and return where it ends."""
    ends = np.empty_like(times)
    for row in range(len(times)):
        ends[row] = write_time(text, TIME_WIDTH * row, times[row])
    return ends
