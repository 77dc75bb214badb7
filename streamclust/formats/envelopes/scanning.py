"""Finds values in JSON without checking their syntax, so that a bad one spoils no other."""

import numpy as np

from streamclust.columns.arrays import Bools, Bytes, Ints
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.scan import (
    CLOSE_BRACE,
    COLON,
    COMMA,
    LOWER_CASE,
    NEWLINE,
    OPEN_BRACE,
    OPEN_BRACKET,
    QUOTE,
    RETURN,
    closing_quote,
    peek,
    skip_space,
    trim_space,
)
from streamclust.columns.strings import Strings, same_bytes
from streamclust.formats.records import MAX_RECORD_BYTES, RawRecords

NOTHING, ITSELF = -1, -2  # What `find_contents` gives in place of a key's index.

# Each element costs far more memory than `0,` does, so only a few such scraps are kept.
_SCRAP_BYTES, _MAX_SCRAPS = 24, 100


@kernel
def find_contents(records: RawRecords, keys: Strings, kinds: Bytes) -> tuple[Ints, Ints, Ints]:
    """For each record, the first of `keys` that it has, and that value's start and end.

    A key counts only if its value begins with its byte in `kinds`. A record that is an array or a
    string is its own contents.
    """
    data, start, end, _ = records
    choice = np.full(len(start), NOTHING)
    first, last = start.copy(), start.copy()
    for row in range(len(start)):
        if end[row] - start[row] > MAX_RECORD_BYTES:
            continue
        at = skip_space(data, start[row], end[row])
        stop, byte = trim_space(data, at, end[row]), peek(data, at, end[row])
        if byte == OPEN_BRACE:
            choice[row], first[row], last[row] = _best_member(data, at, stop, keys, kinds)
        elif byte == QUOTE or byte == OPEN_BRACKET:  # noqa: SIM109
            closing = closing_quote(data, at + 1, stop) if byte == QUOTE else stop - 1
            is_closed = byte == QUOTE or (data[closing] == byte + 2 and _is_whole(data, at, stop))
            if is_closed and closing == stop - 1:
                choice[row], first[row], last[row] = ITSELF, at, stop
    return choice, first, last


@inlined
def _is_whole(data: Bytes, at: int, end: int) -> bool:
    """Whether the array at `at` is closed by the last byte, and no sooner."""
    at = _value_end(data, at + 1, end)
    while peek(data, at, end) == COMMA:
        at = _value_end(data, at + 1, end)
    return at == end - 1


@inlined
def _best_member(
    data: Bytes, at: int, end: int, keys: Strings, kinds: Bytes
) -> tuple[int, int, int]:
    best, first, last = len(kinds), at, at
    while True:
        key = skip_space(data, at + 1, end)
        key_end = closing_quote(data, key + 1, end)
        colon = skip_space(data, key_end + 1, end)
        if peek(data, key, end) != QUOTE or peek(data, colon, end) != COLON:
            return NOTHING, first, first
        value = skip_space(data, colon + 1, end)
        at, length = _value_end(data, value, end), key_end - key - 1
        for index in range(best):
            is_alike = keys.end[index] - keys.start[index] == length
            if is_alike and kinds[index] == peek(data, value, end):  # noqa: SIM102
                if same_bytes(keys.data, keys.start[index], data, key + 1, length):
                    best, first, last = index, value, trim_space(data, value, at)
                    break
        if peek(data, at, end) != COMMA:
            is_found = best < len(kinds) and at == end - 1 and data[at] == CLOSE_BRACE
            return (best, first, last) if is_found else (NOTHING, first, first)


@inlined
def _value_end(data: Bytes, at: int, end: int) -> int:
    """The position of the comma or the closing bracket that follows a value, or `end`."""
    depth = 0
    while at < end:
        byte = peek(data, at, end)
        if byte == QUOTE:
            at = closing_quote(data, at + 1, end)
        elif byte | LOWER_CASE == OPEN_BRACE:  # A bracket is a brace but for that bit.
            depth += 1
        elif byte | LOWER_CASE == CLOSE_BRACE:
            if depth == 0:
                return at
            depth -= 1
        elif byte == COMMA and depth == 0:
            return at
        at += 1
    return end


@kernel
def split_arrays(arrays: Strings) -> tuple[Ints, Ints, Ints]:
    """The start, the end and the array's row for each element of the `arrays`."""
    data, start, end = arrays
    room = (end - start) // _SCRAP_BYTES + np.minimum(end - start, _MAX_SCRAPS)
    found, count = np.empty((3, room.sum()), np.int64), 0
    for row in range(len(start)):
        at, stop, scraps = start[row], end[row] - 1, 0
        while at < stop:
            first = skip_space(data, at + 1, stop)
            at = _value_end(data, first, stop)
            last = trim_space(data, first, at)
            scraps += last - first < _SCRAP_BYTES
            if last - first >= _SCRAP_BYTES or (last > first and scraps <= _MAX_SCRAPS):
                found[0, count], found[1, count], found[2, count] = first, last, row
                count += 1
    return found[0, :count].copy(), found[1, :count].copy(), found[2, :count].copy()


@kernel
def drop_line_ends(lines: Strings) -> None:
    """Move each end back over its line end. A tab stays, since it may separate empty fields."""
    data, start, end = lines
    for row in range(len(start)):
        while end[row] > start[row] and data[end[row] - 1] in (NEWLINE, RETURN):
            end[row] -= 1


@kernel
def before_closing_braces(objects: Strings, rows: Bools) -> Strings:
    """The valid JSON `objects`, of which those in `rows` now end before their closing brace."""
    data, start, end = objects
    end = end.copy()
    for row in np.flatnonzero(rows):
        end[row] = trim_space(data, start[row], end[row]) - 1
    return Strings(data, start, end)
