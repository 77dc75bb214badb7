"""Times from text: epoch numbers, RFC 3339, log stamps, and dates as people spell them."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamclust.columns.arrays import Bools, Bytes, Ints
from streamclust.columns.durations import DAY, HOUR, MINUTE, SECOND
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.scan import (
    COLON,
    COMMA,
    DASH,
    DOT,
    LETTER_E,
    LETTER_Z,
    LOWER_CASE,
    PLUS,
    SLASH,
    SPACE,
    fetch_ahead,
    i64,
    is_capital,
    is_digit,
    is_letter,
    peek,
    read_digits,
)
from streamclust.columns.strings import Strings, u64, word_at

# The outcomes of reading a time. `NAIVE` is a valid time that has no zone.
EXACT, NAIVE, INVALID, AMBIGUOUS = range(4)

DATE_ORDERS = ("dmy", "mdy", "ymd")
_DMY, _MDY, _YMD = range(3)

# The unit of an epoch number follows from its size, since it must fall between 1990 and 2200.
_FIRST_EPOCH, _LAST_EPOCH = 631_152_000 * SECOND, 7_258_118_400 * SECOND
_NONE = -(1 << 62)


# With these, one addition shows whether eight bytes are digits and colons in the right places.
_MIDNIGHT = u64(int.from_bytes(b"00:00:00", "little"))
_TO_OVERFLOW, _OVERFLOW = u64(0x76767F76767F7676), u64(0x8080808080808080)


def _packed(words: str) -> Ints:
    """Each word as one integer, as `_word` reads it, so that kernels can compare words."""
    return np.array([int.from_bytes(word.encode(), "big") for word in words.split()])


_MONTHS = _packed("jan feb mar apr may jun jul aug sep oct nov dec")
_WEEKDAYS = _packed("mon tue wed thu fri sat sun")
_AM, _PM, _T, _AT, _ST, _ND, _RD, _TH = _packed("am pm t at st nd rd th")
# CST, IST and BST are left out: each names several zones.
_ZONES = _packed("z ut utc gmt est edt mst mdt pst pdt cdt cet cest eet eest jst")
_ZONE_HOURS = np.array([0, 0, 0, 0, -5, -4, -7, -6, -8, -7, -5, 1, 2, 2, 3, 9])


class Times(NamedTuple):
    time: Ints
    outcome: NDArray[np.int8]


def parse_times(column: Strings, timezone: str = "UTC", date_order: str = "auto") -> Times:
    """Microseconds since 1970. Each outcome is `EXACT`, `INVALID` or `AMBIGUOUS`.

    >>> parse_times(Strings.of(["1767607200", "5 Jan 2026 11:00 +01:00"])).time.tolist()
    [1767607200000000, 1767607200000000]
    """
    time, outcome = _parse_standard(column)
    if not outcome.any():
        return Times(time, outcome)
    spelled = np.flatnonzero((outcome == INVALID) & (column.end > column.start))
    if len(spelled):
        time[spelled], outcome[spelled] = parse_spelled(column.take(spelled), date_order)
    naive = np.flatnonzero(outcome == NAIVE)
    outcome[naive] = EXACT
    if len(naive) and timezone != "UTC":
        local = pl.Series(time[naive]).cast(pl.Datetime("us"))
        zoned = local.dt.replace_time_zone(timezone, ambiguous="earliest", non_existent="null")
        time[naive] = zoned.dt.epoch("us").fill_null(0).to_numpy()
        outcome[naive[zoned.is_null().to_numpy()]] = INVALID
    return Times(time, outcome)


def parse_spelled(column: Strings, date_order: str) -> Times:
    """The slow path, which reads any spelling. A time without a zone comes out as `NAIVE`."""
    allowed = np.array([date_order in ("auto", order) for order in DATE_ORDERS])
    return Times(*_parse_spelled(column, allowed))


def is_clock(column: Strings) -> Bools:
    """Which rows begin with a time of day, and so lack a date."""
    if not len(column.data):
        return np.zeros(column.size, np.bool_)
    second, third = (column.data.take(column.start + at, mode="clip") for at in (1, 2))
    found: Bools = ((second == COLON) | (third == COLON)) & (column.lengths > 3)
    return found


@inlined
def _midnight(year: int, month: int, day: int) -> int:
    """The start of a day in microseconds since 1970, or `_NONE` if the date is not valid."""
    is_leap = year & 3 == 0 and year != 2100
    length = 28 + is_leap if month == 2 else 30 + ((month + (month >> 3)) & 1)
    if not (1970 <= year < 2200 and 1 <= month <= 12 and 1 <= day <= length):
        return _NONE
    # With years that begin in March, the leap day comes last.
    year, month = (year - 1, month + 9) if month <= 2 else (year, month - 3)
    days = year * 365 + (year >> 2) - (year >= 2100) + ((979 * month + 15) >> 5) + day
    return (days - 719_484) * DAY


@inlined
def _clock(hour: int, minute: int, second: int) -> int:
    if not (0 <= hour < 24 and 0 <= minute < 60 and 0 <= second <= 60):
        return _NONE
    return hour * HOUR + minute * MINUTE + second * SECOND


@inlined
def _two(data: Bytes, at: int) -> int:
    """The value of two digits, or -10,000, which makes even a year built from it negative."""
    tens, ones = peek(data, at, at + 2), peek(data, at + 1, at + 2)
    return tens * 10 + ones - 528 if is_digit(tens) & is_digit(ones) else -10_000


@inlined
def _fraction(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The microseconds after a decimal mark, if one is at `at`, and where they end."""
    mark = peek(data, at, end)
    if (mark != DOT and mark != COMMA) or not is_digit(peek(data, at + 1, end)):
        return 0, at
    micros, stop = read_digits(data, at + 1, min(end, at + 7))
    for _ in range(at + 7 - stop):
        micros *= 10
    return micros, read_digits(data, stop, end)[1]


@inlined
def _offset(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """An offset such as +01, -0330 or +05:30, and where it ends."""
    sign = peek(data, at, end)
    hours, stop = read_digits(data, at + 1, end)
    minutes, digits = 0, stop - at - 1
    if digits == 4:
        hours, minutes = _two(data, at + 1), _two(data, at + 3)
    elif peek(data, stop, end) == COLON:
        minutes, stop = _two(data, stop + 1) if stop + 3 <= end else -1, stop + 3
    length = _clock(hours, minutes, 0)
    if length == _NONE or (sign != PLUS and sign != DASH) or digits not in (1, 2, 4):
        return _NONE, stop
    return length if sign == PLUS else -length, stop


@inlined
def _word(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """A run of letters, packed in lower case, and where it ends."""
    word = 0
    while is_letter(peek(data, at, end)):
        word, at = word << 8 | peek(data, at, end) | LOWER_CASE, at + 1
    return word, at


@inlined
def _index(words: Ints, word: int) -> int:
    for index in range(len(words)):
        if words[index] == word:
            return index
    return -1


@inlined
def _epoch(data: Bytes, start: int, end: int) -> int:
    """An epoch number in seconds, ms, µs or ns as microseconds, or `_NONE` if it is none.

    The number of digits before the point tells the unit, so the first 16 digits are enough.
    """
    micros = digits = 0
    point = -1
    at = start
    while is_digit(peek(data, at, end)) or (peek(data, at, end) == DOT and point < 0):
        if data[at] == DOT:
            point = digits
        else:
            micros = micros * 10 + peek(data, at, end) - 48 if digits < 16 else micros
            digits += 1
        at += 1
    point = digits if point < 0 else point
    if peek(data, at, end) | LOWER_CASE == LETTER_E:
        signed = peek(data, at + 1, end) == PLUS
        if signed and is_capital(peek(data, at, end)) and digits <= 6:  # Rounded by a spreadsheet.
            return _NONE
        exponent, at = read_digits(data, at + 1 + signed, end)
        point += exponent
    if at != end or not 9 <= point <= 19 or point % 3 == 2:
        return _NONE
    for _ in range(16 - digits):
        micros *= 10
    micros = micros if point % 3 == 1 else micros // 10
    return micros if _FIRST_EPOCH <= micros < _LAST_EPOCH else _NONE


@inlined
def _standard_date(data: Bytes, at: int) -> tuple[int, int]:
    """Read `2026-01-05` or `05/Jan/2026`. Returns its midnight and the offset of the time."""
    if data[at + 4] == DASH and data[at + 7] == DASH:
        year = _two(data, at) * 100 + _two(data, at + 2)
        return _midnight(year, _two(data, at + 5), _two(data, at + 8)), 11
    if data[at + 2] == SLASH and data[at + 6] == SLASH:
        year = _two(data, at + 7) * 100 + _two(data, at + 9)
        month = _index(_MONTHS, _word(data, at + 3, at + 6)[0]) + 1
        return _midnight(year, month, _two(data, at)), 12
    return _NONE, 0


@inlined
def _standard_time(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Read `10:00:00`, with any fraction and zone, as the time since midnight in UTC."""
    digits = word_at(data, at) ^ _MIDNIGHT
    pairs = digits * u64(10) + (digits >> u64(8))
    hour, minute = i64(pairs & u64(0xFF)), i64(pairs >> u64(24) & u64(0xFF))
    time = _clock(hour, minute, i64(pairs >> u64(48) & u64(0xFF)))
    if (digits | digits + _TO_OVERFLOW) & _OVERFLOW or time == _NONE:
        return 0, INVALID
    micros, at = _fraction(data, at + 8, end)
    if at == end:
        return time + micros, NAIVE
    if at + 1 == end and peek(data, at, end) | LOWER_CASE == LETTER_Z:
        return time + micros, EXACT
    offset, at = _offset(data, at + (peek(data, at, end) == SPACE), end)
    return time + micros - offset, EXACT if offset != _NONE and at == end else INVALID


@kernel
def _parse_standard(column: Strings) -> tuple[Ints, NDArray[np.int8]]:
    """The fast path, for the spellings that programs write. A repeated date is parsed once."""
    data, start, end = column
    time, outcome = np.empty(len(start), np.int64), np.empty(len(start), np.int8)
    date, midnight, skip = (u64(0), u64(0)), _NONE, 0
    for row in range(len(start)):
        fetch_ahead(data, start, end, row)
        at, stop = start[row], end[row]
        if stop - at >= 19 and date != (word_at(data, at), word_at(data, at + 3)):
            date = word_at(data, at), word_at(data, at + 3)
            midnight, skip = _standard_date(data, at)
        if midnight != _NONE and stop - at >= skip + 8:
            clock, outcome[row] = _standard_time(data, at + skip, stop)
            time[row] = midnight + clock
        else:
            time[row] = _epoch(data, at, stop)
            outcome[row] = INVALID if time[row] == _NONE else EXACT
    return time, outcome


@kernel
def _parse_spelled(column: Strings, orders: Bools) -> tuple[Ints, NDArray[np.int8]]:
    data, start, end = column
    time, outcome = np.empty(len(start), np.int64), np.empty(len(start), np.int8)
    numbers = np.empty(3, np.int64)
    for row in range(len(start)):
        time[row], outcome[row] = _spelled(data, start[row], end[row], orders, numbers)
    return time, outcome


@inlined
def _spelled(data: Bytes, at: int, end: int, orders: Bools, numbers: Ints) -> tuple[int, int]:
    """Take a time apart into numbers, words, a time of day and a zone, in whatever sequence."""
    count = month = 0
    clock = offset = _NONE
    while at < end:
        byte = peek(data, at, end)
        if is_digit(byte):
            number, stop = read_digits(data, at, end)
            has_date = count + (month > 0) == 3
            if count == 0 and stop - at in (8, 12, 14):  # As in 20260105.
                numbers[0] = _two(data, at) * 100 + _two(data, at + 2)
                numbers[1], numbers[2] = _two(data, at + 4), _two(data, at + 6)
                count, stop = 3, at + 8
            elif clock == _NONE and (
                has_date or (stop - at <= 2 and peek(data, stop, end) == COLON)
            ):
                clock, stop = _time_of_day(data, at, end)
                if clock == _NONE:
                    return 0, INVALID
            elif has_date or stop - at > 4 or (stop - at > 2 and number < 1000):
                return 0, INVALID
            else:
                numbers[count], count = number, count + 1
        elif is_letter(byte):
            word, stop = _word(data, at, end)
            head = _word(data, at, min(end, at + 3))[0]
            if _index(_MONTHS, head) >= 0 and month == 0 and count < 3:
                month = _index(_MONTHS, head) + 1
            elif word in (_AM, _PM) and 0 <= clock < 13 * HOUR:
                clock = clock % (12 * HOUR) + (12 * HOUR if word == _PM else 0)
            elif _index(_ZONES, word) >= 0:
                offset = _ZONE_HOURS[_index(_ZONES, word)] * HOUR
            elif _index(_WEEKDAYS, head) < 0 and word not in (_T, _AT, _ST, _ND, _RD, _TH):
                return 0, INVALID
        elif clock != _NONE and (byte == PLUS or byte == DASH):  # noqa: SIM109
            offset, stop = _offset(data, at, end)
            if offset == _NONE:
                return 0, INVALID
            stop = end if count + (month > 0) == 3 else stop  # The zone's name may follow.
        elif byte < 0x80 or byte in (0xE2, 0x80, 0xAF, 0xC2, 0xA0):  # Or a no-break space.
            stop = at + 1
        else:
            return 0, INVALID
        at = stop
    midnight = _NONE
    for order in range(len(orders) if count + (month > 0) == 3 else 0):
        reading = _date(numbers, month, order) if orders[order] else _NONE
        if reading != _NONE and midnight not in (_NONE, reading):
            return 0, AMBIGUOUS
        midnight = max(midnight, reading)
    if midnight == _NONE:
        return 0, INVALID
    time = midnight + max(clock, 0)
    return (time, NAIVE) if offset == _NONE else (time - offset, EXACT)


@inlined
def _time_of_day(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Read `9:05`, `09:05:30.25`, `09.05.30` or `090530`, and say where it ends."""
    hour, stop = read_digits(data, at, end)
    minute = second = 0
    mark = peek(data, stop, end)
    if stop - at in (4, 6):
        hour, minute = _two(data, at), _two(data, at + 2)
        second = _two(data, at + 4) if stop - at == 6 else 0
    elif (mark == COLON or mark == DOT) and stop + 3 <= end:  # noqa: SIM109
        minute, stop = _two(data, stop + 1), stop + 3
        if peek(data, stop, end) == mark and stop + 3 <= end:
            second, stop = _two(data, stop + 1), stop + 3
    micros, stop = _fraction(data, stop, end)
    clock = _clock(hour, minute, second)
    return clock if clock == _NONE else clock + micros, stop


@inlined
def _date(numbers: Ints, named_month: int, order: int) -> int:
    """The midnight of the date that `numbers` give when read in `order`, or `_NONE`.

    A month's name or a leading year settles the order, whatever `order` says.
    """
    first, second, third = numbers[0], numbers[1], numbers[2]
    if named_month:
        month = named_month
        year, day = (first, second) if first > 31 else (second, first)
    elif first > 31 or (order == _YMD and third <= 31):
        year, month, day = first, second, third
    elif order == _YMD:
        return _NONE
    else:
        year, month, day = (third, second, first) if order == _DMY else (third, first, second)
    return _midnight(year + (0 if year > 99 else 2000 if year < 70 else 1900), month, day)
