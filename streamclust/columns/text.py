"""Operations on columns of text that decoding and page naming share."""

import numpy as np

from streamclust.columns.arrays import Bools, Bytes, Ints, offsets_of
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.scan import (
    BACKSLASH,
    DASH,
    EQUALS,
    LETTER_U,
    LETTER_X,
    PERCENT,
    PLUS,
    QUOTE,
    find,
    hex_pair,
    peek,
    skip_space,
)
from streamclust.columns.strings import Strings, copy_bytes, same_bytes, u64, word_at

_HIGH_BITS = u64(0x8080808080808080)
_REPLACEMENT = 0xFFFD
_HEX_DIGITS = np.frombuffer(b"0123456789ABCDEF", np.uint8)

# By the letter after a backslash, the byte that the two stand for, or 0.
_ESCAPED = np.zeros(256, np.int64)
_ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')


def has_text(column: Strings) -> bool:
    return len(column.data) > 0 and bool((column.end > column.start).any())


def only(column: Strings, rows: Bools) -> Strings:
    """`column` with every row emptied for which `rows` is false."""
    return Strings(column.data, column.start, np.where(rows, column.end, column.start))


def joined(left: Strings, joint: str, right: Strings) -> Strings:
    """Concatenate two columns row by row, with `joint` between them where neither is empty.

    >>> joined(Strings.of(["a", "b", ""]), "-", Strings.of(["x", "", "z"])).to_list()
    ['a-x', 'b', 'z']
    """
    between = np.frombuffer(bytearray(joint.encode()), np.uint8)
    both = (left.end > left.start) & (right.end > right.start)
    offsets = offsets_of(left.lengths + right.lengths + len(between) * both)
    return Strings.packed(_join(left, between, right, offsets), offsets)


def either(first: Strings, second: Strings) -> Strings:
    """Each row of `first`, or that of `second` where `first` is empty."""
    missing = first.end == first.start
    if not missing.any():
        return first
    if first.data is not second.data:
        return joined(first, "", only(second, missing))
    start = np.where(missing, second.start, first.start)
    end = np.where(missing, second.end, first.end)
    return Strings(first.data, start, end)


def parameter(pairs: Strings, name: str, separator: np.uint8) -> Strings:
    """The first value of `name` in each list of `name=value` pairs.

    >>> parameter(Strings.of(["ab=1&b=2", "b"]), "b", np.uint8(ord("&"))).to_list()
    ['2', '']
    """
    return Strings(pairs.data, *_find_values(pairs, Strings.of([name]).data, separator))


def unescaped(column: Strings, mark: np.uint8) -> Strings:
    """Undo the escapes that begin with the byte `mark`. The result need not be valid UTF-8.

    A backslash stands for the escapes of JSON and logs, a quote for the doubled quotes of CSV, and
    a percent sign for those of URLs, in which a plus is also a space.
    """
    copy = column.compact()
    copy = copy._replace(end=copy.end.copy())  # In a compact column, the ends are also the starts.
    unescape_rows(copy, np.arange(copy.size), mark)
    return copy


def percent_encoded(column: Strings, rows: Bools) -> Strings:
    """Write the bytes beyond ASCII in `rows` as %XX."""
    return Strings.packed(*_encode(column, rows))


def decimals(numbers: Ints) -> Strings:
    """Each number as text.

    >>> decimals(np.array([0, -12, 345])).to_list()
    ['0', '-12', '345']
    """
    return Strings(*_decimals(numbers))


@kernel
def _decimals(numbers: Ints) -> tuple[Bytes, Ints, Ints]:
    """The text is written from the last digit of the last number backwards."""
    data = np.empty(20 * len(numbers), np.uint8)
    start, end = np.empty(len(numbers), np.int64), np.empty(len(numbers), np.int64)
    at = len(data)
    for row in range(len(numbers) - 1, -1, -1):
        end[row], rest = at, u64(abs(numbers[row]))
        while rest or at == end[row]:
            at -= 1
            data[u64(at)], rest = u64(ord("0")) + rest % u64(10), rest // u64(10)
        if numbers[row] < 0:
            at -= 1
            data[at] = DASH
        start[row] = at
    return data[at:], start - at, end - at


@inlined
def is_utf8(data: Bytes, at: int, end: int) -> bool:
    while at < end:
        if at + 8 <= end and not word_at(data, at) & _HIGH_BITS:
            at += 8
            continue
        lead = peek(data, at, end)
        at += 1
        if lead < 0x80:
            continue
        low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
        high = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
        if not 0xC2 <= lead <= 0xF4:
            return False
        for _ in range(1 + (lead >= 0xE0) + (lead >= 0xF0)):
            if not low <= peek(data, at, end) <= high:
                return False
            at, low, high = at + 1, 0x80, 0xBF
    return True


@kernel
def survey(data: Bytes, mark: np.uint8) -> tuple[bool, bool]:
    """Whether `data` contains the byte `mark`, and whether all of it is ASCII."""
    marks = bits = np.uint8(0)
    for at in range(len(data)):
        marks, bits = np.uint8(marks | np.uint8(data[at] == mark)), np.uint8(bits | data[at])
    return bool(marks), bool(bits < 0x80)


@kernel
def invalid_rows(column: Strings) -> Bools:
    """Which rows are not UTF-8."""
    data, start, end = column
    invalid = np.empty(len(start), np.bool_)
    for row in range(len(start)):
        invalid[row] = not is_utf8(data, start[row], end[row])
    return invalid


@kernel
def _join(left: Strings, between: Bytes, right: Strings, offsets: Ints) -> Bytes:
    packed = np.empty(offsets[-1], np.uint8)
    for row in range(len(left.start)):
        left_end = offsets[row] + left.end[row] - left.start[row]
        right_start = offsets[row + 1] - (right.end[row] - right.start[row])
        copy_bytes(left.data, left.start[row], left.end[row], packed, offsets[row])
        for at in range(left_end, right_start):
            packed[at] = between[at - left_end]
        copy_bytes(right.data, right.start[row], right.end[row], packed, right_start)
    return packed


@kernel
def _find_values(pairs: Strings, name: Bytes, separator: np.uint8) -> tuple[Ints, Ints]:
    data, start, end = pairs
    first, last = np.zeros(len(start), np.int64), np.zeros(len(start), np.int64)
    for row in range(len(start)):
        at = start[row]
        while at < end[row]:
            stop = find(data, at, end[row], separator)
            at = skip_space(data, at, stop)
            is_as_long = peek(data, at + len(name), stop) == EQUALS
            if is_as_long and same_bytes(name, 0, data, at, len(name)):
                first[row], last[row] = at + len(name) + 1, stop
                break
            at = stop + 1
    return first, last


@kernel
def holds(column: Strings, byte: np.uint8) -> Bools:
    """Which rows have `byte` in them."""
    data, start, end = column
    found = np.empty(len(start), np.bool_)
    for row in range(len(start)):
        found[row] = find(data, start[row], end[row], byte) < end[row]
    return found


@kernel
def unescape_rows(column: Strings, rows: Ints, mark: np.uint8) -> None:
    """Undo the escapes of `rows` in place, which overwrites their bytes and moves their ends."""
    data, start, end = column
    for row in rows:
        end[row] = unescape_into(data, start[row], end[row], mark, data, start[row])


@inlined
def unescape_into(
    data: Bytes, at: int, end: int, mark: np.uint8, target: Bytes, filled: int
) -> int:
    """Write `data[at:end]` without its escapes to `target` at `filled`, and say where it ends.

    The text never grows, so it may be written over itself.
    """
    while at < end:
        byte, length, is_character = _next_byte(data, at, end, mark)
        extra = (byte >= 0x80) + (byte >= 0x800) + (byte >= 0x10000) if is_character else 0
        target[filled] = byte >> 6 * extra | (0xFF80 >> extra if extra else 0)
        for index in range(1, extra + 1):
            target[filled + index] = 0x80 | byte >> 6 * (extra - index) & 0x3F
        filled, at = filled + 1 + extra, at + length
    return filled


@inlined
def _next_byte(data: Bytes, at: int, end: int, mark: np.uint8) -> tuple[int, int, bool]:
    """Read the byte or escape at `at`.

    Returns its value, how many bytes it takes up, and whether the value is a Unicode code point
    rather than a byte.
    """
    byte, following = peek(data, at, end), peek(data, at + 1, end)
    if byte != mark:
        is_space = mark == PERCENT and byte == PLUS
        return 0x20 if is_space else byte, 1, False
    if mark == QUOTE:
        return byte, 1 + (following == QUOTE), False
    if mark == PERCENT or following == LETTER_X:
        digits = at + 1 + (mark == BACKSLASH)
        if hex_pair(data, digits, end) >= 0:
            return hex_pair(data, digits, end), digits + 2 - at, False
    elif _ESCAPED[following]:
        return _ESCAPED[following], 2, False
    elif _code_unit(data, at, end) >= 0:
        unit, low = _code_unit(data, at, end), _code_unit(data, at + 6, end)
        if unit >> 10 == 0x36 and low >> 10 == 0x37:
            return 0x10000 + ((unit & 0x3FF) << 10 | low & 0x3FF), 12, True
        return _REPLACEMENT if unit >> 11 == 0x1B else unit, 6, True
    return byte, 1, False


@inlined
def _code_unit(data: Bytes, at: int, end: int) -> int:
    r"""The value of `\uXXXX`, or a negative number."""
    if peek(data, at, end) != BACKSLASH or peek(data, at + 1, end) != LETTER_U:
        return -1
    return hex_pair(data, at + 2, end) << 8 | hex_pair(data, at + 4, end)


@kernel
def _encode(column: Strings, rows: Bools) -> tuple[Bytes, Ints]:
    data, start, end = column
    packed = np.empty(3 * (end - start).sum(), np.uint8)
    offsets = np.zeros(len(start) + 1, np.int64)
    filled = 0
    for row in range(len(start)):
        for at in range(start[row], end[row]):
            packed[filled] = data[at]
            if rows[row] and data[at] >= 0x80:
                packed[filled] = PERCENT
                packed[filled + 1] = _HEX_DIGITS[data[at] >> 4]
                packed[filled + 2] = _HEX_DIGITS[data[at] & 15]
                filled += 2
            filled += 1
        offsets[row + 1] = filled
    return packed, offsets
