"""Cutting bytes into records, without reading their fields."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Bytes, Ints
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.packed import Packed
from streamclust.columns.scan import (
    BACKSLASH,
    CLOSE_BRACE,
    CLOSE_BRACKET,
    COLON,
    COMMA,
    NEWLINE,
    OPEN_BRACE,
    OPEN_BRACKET,
    QUOTE,
    RETURN,
    SPACE,
    find,
    find_either,
    peek,
    skip_space,
    trim_space,
)
from streamclust.columns.strings import Strings

MAX_RECORD_BYTES = 1 << 20
TOO_LONG = f"over {MAX_RECORD_BYTES >> 20} MiB long"
MAX_DEPTH = 128  # Of nested JSON.

_UNFINISHED = -1


class RawRecords(NamedTuple):
    """Record `i` is `data[start[i]:end[i]]`, which may be any bytes at all."""

    data: Bytes
    start: Ints
    end: Ints
    number: Ints  # As in `Events.record`.

    @staticmethod
    def of(values: Packed | Sequence[bytes | None]) -> RawRecords:
        packed = values if isinstance(values, Packed) else Packed.of(values)
        return RawRecords(*Strings.packed(packed.data, packed.offsets), np.arange(len(packed)))

    @property
    def size(self) -> int:
        return len(self.start)

    @property
    def text(self) -> Strings:
        """The records as a column, which need not be UTF-8."""
        return Strings(self.data, self.start, self.end)

    def take(self, rows: NDArray[Any] | slice) -> RawRecords:
        return RawRecords(self.data, self.start[rows], self.end[rows], self.number[rows])

    def as_text(self) -> RawRecords:
        return self

    def to_list(self) -> list[bytes]:
        content = self.data.tobytes()
        spans = zip(self.start.tolist(), self.end.tolist(), strict=True)
        return [content[start:end] for start, end in spans]


class LineCutter:
    """Cuts a stream, block by block, into numbered lines, and skips the blank ones.

    With a `separator` the lines are rows of a table: a quoted cell may hold line ends, and a row
    that has only separators is blank.
    """

    def __init__(self, newline: str = "\n", separator: str = "\0") -> None:
        self._marks = np.uint8(ord(newline)), np.uint8(ord(separator))
        self._capacity = 1 << 14  # Of lines in a block.
        self._line = 1
        self._skipping = False  # Whether the next block begins in a line that was too long.

    def cut(self, data: Bytes, final: bool) -> tuple[RawRecords, int]:
        """The whole records in `data`, and the bytes consumed. Pass the rest in again next time."""
        while True:
            found = np.empty((3, self._capacity), np.int64)
            count, done, line, skipping = _cut_lines(
                data, final, self._marks, self._line, self._skipping, found
            )
            if count < self._capacity:
                self._line, self._skipping = line, skipping
                return RawRecords(data, *found[:, :count]), done
            self._capacity *= 2


class ObjectCutter:
    """Finds and counts the objects of a JSON array, or of a series of pretty-printed objects."""

    def __init__(self) -> None:
        self._count = 0
        self._is_first = True  # Whether the next block begins the stream, and so begins a line.
        self._scan = np.zeros(4, np.int64)  # Within an object that was too long: see `_object_end`.

    def cut(self, data: Bytes, final: bool) -> tuple[RawRecords, int]:
        start, end, done = _cut_objects(data, self._is_first, final, self._scan)
        self._is_first &= done == 0
        self._count += len(start)
        return RawRecords(data, start, end, np.arange(-len(start), 0) + self._count + 1), done


@inlined
def quoted_cell_end(data: Bytes, start: int, end: int) -> int:
    """The position of the quote that closes a table's cell, in which quotes are doubled."""
    while True:
        start = find(data, start, end, QUOTE)
        if peek(data, start + 1, end) != QUOTE:
            return start
        start += 2


@inlined
def _row_end(data: Bytes, start: int, final: bool, newline: np.uint8, separator: np.uint8) -> int:
    """Where a table's row ends. A quote that is never properly closed spoils only its own line."""
    size = len(data)
    limit = min(size, start + MAX_RECORD_BYTES)
    at = find_either(data, start, size, newline, QUOTE)
    while peek(data, at, size) == QUOTE:
        before = at - 1
        while before >= start and data[before] == SPACE and separator != SPACE:
            before -= 1
        if before < start or data[before] == separator:
            close = quoted_cell_end(data, at + 1, limit)
            if close + 1 >= size and not final and size - start <= MAX_RECORD_BYTES:
                return size
            after = peek(data, close + 1, size)
            if close >= limit or not (after == separator or after <= SPACE):
                return find(data, at, size, newline)
            at = close
        at = find_either(data, at + 1, size, newline, QUOTE)
    return at


@inlined
def _count(data: Bytes, start: int, end: int, byte: np.uint8) -> int:
    count, at = 0, find(data, start, end, byte)
    while at < end:
        count, at = count + 1, find(data, at + 1, end, byte)
    return count


@kernel
def _cut_lines(
    data: Bytes,
    final: bool,
    marks: tuple[np.uint8, np.uint8],
    line: int,
    skipping: bool,
    found: Ints,
) -> tuple[int, int, int, bool]:
    """Fill `found` with starts, ends and line numbers, as far as it has room.

    Returns their count, the bytes consumed, and `line` and `skipping` for the next block.
    """
    size, (newline, separator) = len(data), marks
    start, end, number = found[0], found[1], found[2]
    at = count = 0
    while at < size and count < len(start):
        is_row = separator != 0 and not skipping
        if is_row:
            stop = _row_end(data, at, final, newline, separator)
        else:
            stop = find(data, at, size, newline)
        if stop == size and not (final or skipping) and size - at <= MAX_RECORD_BYTES + 1:
            break
        content = at
        while content < stop and (
            data[content] <= SPACE or (is_row and data[content] in (separator, QUOTE))
        ):
            content += 1
        if (content < stop or stop - at > MAX_RECORD_BYTES) and not skipping:
            start[count], number[count] = at, line
            end[count] = stop - (data[stop - 1] == RETURN)
            count += 1
        line += (stop < size) + (_count(data, at, stop, newline) if is_row else 0)
        skipping = stop == size
        at = min(stop + 1, size)
    return count, at, line, skipping


@inlined
def _object_end(data: Bytes, at: int, final: bool, scan: Ints) -> int:
    """Where the JSON object at `at` ends, or `_UNFINISHED` if the block ends first.

    `scan` carries the state from block to block: the depth, whether in a string, whether after a
    backslash, and the object's indent.

    A broken object must not swallow the following ones, so it ends before the next line that begins
    with a brace and is indented no further. Valid JSON may have such a line too, where a value is
    expected. There the scan goes on, and falls back on that line if the object never closes.
    """
    size, start = len(data), at
    depth, in_string, escaped, indent = scan[0], scan[1], scan[2], scan[3]
    limit = at + (MAX_RECORD_BYTES if depth == 0 else 0)
    arrays, broken_end = 0, _UNFINISHED
    while at < size:
        byte = data[np.uint64(at)]
        at += 1
        if byte == NEWLINE:
            first = skip_space(data, at, min(size, at + indent + 1))
            if first - at <= indent and peek(data, first, size) == OPEN_BRACE:
                broken_end = at - 1 if broken_end == _UNFINISHED else broken_end
                if in_string or at > limit or not 0 < depth < MAX_DEPTH:
                    return broken_end
                before = data[trim_space(data, start, at) - 1]
                if before != COLON and not (arrays > 0 and before in (COMMA, OPEN_BRACKET)):
                    return broken_end
            in_string = escaped = 0
        elif escaped:
            escaped = 0
        elif byte == QUOTE:
            in_string ^= 1
            if in_string:
                at = find(data, at, find_either(data, at, size, QUOTE, BACKSLASH), NEWLINE)
        elif in_string:
            escaped = byte == BACKSLASH
        elif byte == OPEN_BRACE:
            depth += 1
        elif byte == CLOSE_BRACE:
            depth -= 1
            if depth <= 0:
                return at if broken_end == _UNFINISHED or at <= limit else broken_end
        elif byte == OPEN_BRACKET:
            arrays += 1
        elif byte == CLOSE_BRACKET:
            arrays -= 1
        elif byte == COMMA and depth == 0:  # An element that is no object.
            return at - 1
    scan[0], scan[1], scan[2] = depth, in_string, escaped
    return broken_end if final or size > limit else _UNFINISHED


@inlined
def _skipped(data: Bytes, final: bool, indent: int) -> int:
    """How many bytes to consume of a block that ends inside an object that is too long.

    A trailing line end and indent are kept, since the next block may show that a new object begins
    there.
    """
    return len(data) if final else trim_space(data, max(len(data) - indent - 1, 0), len(data))


@kernel
def _cut_objects(data: Bytes, is_first: bool, final: bool, scan: Ints) -> tuple[Ints, Ints, int]:
    """The start and end of each object, and the number of bytes consumed."""
    size = len(data)
    start, end = np.empty(size, np.int64), np.empty(size, np.int64)
    done = count = 0
    if scan[0] > 0:
        done = _object_end(data, done, final, scan)
        if done == _UNFINISHED:
            return start[:0], end[:0], _skipped(data, final, scan[3])
    while True:
        scan[0] = scan[1] = scan[2] = 0
        at, line_start = done, 0 if is_first and done == 0 else -1
        while at < size and (data[at] <= SPACE or data[at] in (COMMA, OPEN_BRACKET, CLOSE_BRACKET)):
            line_start = at + 1 if data[at] == NEWLINE else line_start
            at += 1
        if at == size:
            done = size if final or size - done > MAX_RECORD_BYTES else done
            break
        scan[3] = at - line_start if line_start >= 0 else -1
        stop = _object_end(data, at, final, scan)
        if stop == _UNFINISHED and not final and size - at <= MAX_RECORD_BYTES:
            scan[0] = 0
            break
        done = _skipped(data, final, scan[3]) if stop == _UNFINISHED else stop
        start[count], end[count] = at, trim_space(data, at, done)
        count += 1
        if stop == _UNFINISHED:
            break
    return start[:count].copy(), end[:count].copy(), done
