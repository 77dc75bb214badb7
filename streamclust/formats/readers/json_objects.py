"""JSON objects. The syntax of the whole record is checked, but only wanted fields are kept."""

from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Bytes, Ints
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.scan import (
    BACKSLASH,
    CLOSE_BRACE,
    COLON,
    COMMA,
    DASH,
    DOT,
    LETTER_E,
    LOWER_CASE,
    OPEN_BRACE,
    PLUS,
    QUOTE,
    closing_quote,
    find,
    find_either,
    i64,
    peek,
    read_digits,
    skip_space,
)
from streamclust.columns.strings import same_bytes, tail_word, u64, word_at
from streamclust.columns.text import unescape_into
from streamclust.formats.readers.cells import GOOD, MALFORMED, TOO_DEEP, Cells, Reader, put
from streamclust.formats.readers.paths import NAMES_OBJECT, ROOT, UNWANTED, Paths, PathTree, child
from streamclust.formats.records import MAX_DEPTH, RawRecords

_SHAPE_VALUES = 1024
_ESCAPED_KEY_BYTES = 1024  # A longer key with escapes in it is taken to be unwanted.
_END = -3  # In a shape, it stands in place of a field.

_TRUE, _FALSE, _NULL, _NAN, _INFINITY = (
    u64(int.from_bytes(word, "little"))
    for word in (b"true", b"false", b"null", b"NaN", b"Infinity")
)


class _Scratch(NamedTuple):
    """Working memory for reading a batch.

    A record's shape is its text without the values. Most records have the same shape as the one
    before, and are then read by comparing bytes, without parsing their keys.
    """

    stack: Ints  # For each open container but the innermost: its closing byte, node and start.
    shape: Ints  # For each value: the start and length of the text before it, and its field.
    key: Bytes  # Room for a key without its escapes.


class JsonReader(Reader):
    """Finds the fields that are in a tree of paths.

    Where an array or a repeated key gives a field several values, the last that isn't null counts.
    """

    description = "JSON objects"
    is_keyed = True

    def __init__(self, tree: PathTree) -> None:
        self.names, self._paths = tree.names, tree.paths

    def _fill(self, records: RawRecords, cells: Cells) -> None:
        _read_objects(records, self._paths, cells)


@inlined
def _child_by_text(paths: Paths, node: int, data: Bytes, start: int, end: int, key: Bytes) -> int:
    """As `child`, for a key that may have escapes. It is written to `key` without them."""
    if end - start > len(key):
        return UNWANTED
    return child(paths, node, key, i64(0), unescape_into(data, start, end, BACKSLASH, key, i64(0)))


@kernel
def _read_objects(records: RawRecords, paths: Paths, cells: Cells) -> None:
    data, start, end, _ = records
    scratch = _Scratch(
        np.empty((MAX_DEPTH, 3), np.int64),
        np.empty((_SHAPE_VALUES, 3), np.int64),
        np.empty(_ESCAPED_KEY_BYTES, np.uint8),
    )
    has_shape = False
    for row in range(len(start)):
        if has_shape and _read_alike(data, start[row], end[row], scratch.shape, cells, row):
            continue
        fault, has_shape = _read_object(data, start[row], end[row], paths, scratch, cells, row)
        cells.faults[row] = fault


@inlined
def _read_alike(data: Bytes, at: int, end: int, shape: Ints, cells: Cells, row: int) -> bool:
    """Read a record on the guess that it has `shape`, and say whether it did.

    A wrong guess needs no undoing. Up to the first difference the record has the same keys, so
    `_read_object` stores the same values again.
    """
    index = u64(0)
    while True:
        text, length, field = shape[index, 0], shape[index, 1], shape[index, 2]
        if at + length > end or not same_bytes(data, text, data, at, length):
            return False
        if field == _END:
            return bool(at + length == end)
        at = _read_scalar(data, at + length, end, field, cells, row)
        index += u64(1)


@inlined
def _read_object(
    data: Bytes, start: int, end: int, paths: Paths, scratch: _Scratch, cells: Cells, row: int
) -> tuple[int, bool]:
    """Parse a record in full, one value in each round of the loop.

    Returns the verdict, and whether the record's whole shape is now in `scratch`.
    """
    stack, shape, key = scratch
    at, text, node = skip_space(data, start, end), start, ROOT
    depth = closer = parent = opening = values = 0
    if peek(data, at, end) != OPEN_BRACE:
        return MALFORMED, False
    while True:
        byte = peek(data, at, end)
        opened = byte | LOWER_CASE == OPEN_BRACE  # A bracket is a brace but for that bit.
        if opened:
            if depth == MAX_DEPTH:
                return TOO_DEEP, False
            stack[depth, 0], stack[depth, 1], stack[depth, 2] = closer, parent, opening
            depth, closer, parent, opening, stop = depth + 1, byte + 2, node, at, at + 1
        else:
            field = i64(paths.field_of[node])
            stop = _read_scalar(data, at, end, field, cells, row)
            if field == NAMES_OBJECT:
                first, last = at + 1, max(at + 1, stop - 1)
                if find(data, first, last, BACKSLASH) < last:
                    parent = _child_by_text(paths, parent, data, first, last, key)
                else:
                    parent = child(paths, parent, data, first, last)
                if parent != UNWANTED and find(data, opening, at, COMMA) < at:
                    # Other members came before the name, so the object is read again. The record
                    # gives no shape, in which a value's field must follow from the text before it.
                    opened, stop, values = True, opening + 1, len(shape)
            else:
                _note(shape, values, text, at, field)
                values, text = values + 1, stop
        at = skip_space(data, stop, end)

        while peek(data, at, end) == closer:
            depth, opened = depth - 1, False
            closer, parent, opening = stack[depth, 0], stack[depth, 1], stack[depth, 2]
            at = skip_space(data, at + 1, end)
            if depth == 0:
                _note(shape, values, text, end, _END)
                return (GOOD, values < len(shape)) if at == end else (MALFORMED, False)
        if not opened:
            if peek(data, at, end) != COMMA:
                return MALFORMED, False
            at = skip_space(data, at + 1, end)

        node = parent
        if closer == CLOSE_BRACE:
            stop = find_either(data, at + 1, end, QUOTE, BACKSLASH)
            if peek(data, stop, end) == BACKSLASH:
                stop = closing_quote(data, stop, end)
                node = _child_by_text(paths, parent, data, at + 1, stop, key)
            else:
                node = child(paths, parent, data, min(at + 1, stop), stop)
            colon = skip_space(data, stop + 1, end)
            if peek(data, at, end) != QUOTE or peek(data, colon, end) != COLON:
                return MALFORMED, False
            at = skip_space(data, colon + 1, end)


@inlined
def _note(shape: Ints, index: int, start: int, end: int, field: int) -> None:
    if index < len(shape):
        shape[index, 0], shape[index, 1], shape[index, 2] = start, end - start, field


@inlined
def _read_scalar(data: Bytes, at: int, end: int, field: int, cells: Cells, row: int) -> int:
    """Read a string, number or word. Returns where it ends, or `end` if there is none.

    No value reaches `end`, since the record's closing brace must follow it.
    """
    byte = peek(data, at, end)
    if byte == QUOTE:
        first, last = at + 1, closing_quote(data, at + 1, end)
        stop = last + 1 if last < end else end
    elif at + 4 < end and tail_word(data, at, at + 4) == _NULL:
        return at + 4
    else:
        first = at
        last = stop = _scalar_end(data, at, end)
    if field >= 0 and stop < end:
        put(cells, field, row, first, last)
    return stop


@inlined
def _scalar_end(data: Bytes, start: int, end: int) -> int:
    """Where a number or a word ends, or `end` if there is none. NaN and Infinity are words."""
    at = start + (peek(data, start, end) == DASH)
    _, stop = read_digits(data, at, end)
    if stop == at:
        if at + 8 <= end and word_at(data, at) == _INFINITY:
            return i64(at + 8)
        for word, length in ((_TRUE, 4), (_FALSE, 5), (_NAN, 3)):
            if start + length <= end and tail_word(data, start, start + length) == word:
                return start + length
        return end
    if peek(data, stop, end) == DOT:
        at = stop + 1
        _, stop = read_digits(data, at, end)
    if stop > at and peek(data, stop, end) | LOWER_CASE == LETTER_E:
        sign = peek(data, stop + 1, end)
        at = stop + 1 + (sign == PLUS or sign == DASH)  # noqa: SIM109
        _, stop = read_digits(data, at, end)
    return stop if stop > at else end
