"""JSON objects. The syntax of the whole record is checked, but only wanted fields are kept."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Bytes, Codes, Hashes, Ints
from streamclust.columns.distinct import SEED, quick_hash
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.scan import (
    ANY_CASE,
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
from streamclust.columns.strings import Strings, same_bytes, tail_word, u64, word_at
from streamclust.columns.text import unescape_into
from streamclust.formats.catalog.usual import NAMING_KEYS, plain_name
from streamclust.formats.readers.cells import GOOD, MALFORMED, TOO_DEEP, Cells, Reader, put
from streamclust.formats.records import MAX_DEPTH, RawRecords

_SHAPE_VALUES = 1024
_ESCAPED_KEY_BYTES = 1024  # A longer key with escapes in it is taken to be unwanted.
_UNWANTED, _ROOT = 0, 1  # Nodes of the tree of wanted paths.
_NO_FIELD, _NAMES_OBJECT, _END = -1, -2, -3

_TRUE, _FALSE, _NULL, _NAN, _INFINITY = (
    u64(int.from_bytes(word, "little"))
    for word in (b"true", b"false", b"null", b"NaN", b"Infinity")
)


class _Paths(NamedTuple):
    """The tree of wanted paths, as a hash table from a node and a key to the node below."""

    edges: Hashes  # Open addressing; 0 is free.
    nodes: Codes
    field_of: Codes  # By node.
    seed: np.uint64  # Random, so that nobody can write a key with the hash of a wanted one.


class _Scratch(NamedTuple):
    """Working memory for reading a batch.

    A record's shape is its text without the values. Most records have the same shape as the one
    before, and are then read by comparing bytes, without parsing their keys.
    """

    stack: Ints  # For each open container but the innermost: its closing byte, node and start.
    shape: Ints  # For each value: the start and length of the text before it, and its field.
    key: Bytes  # Room for a key without its escapes.


class JsonReader(Reader):
    """Finds dotted `paths`, nested or flat, in any letter case and with or without underscores.

    Where an array or a repeated key gives a field several values, the last that isn't null counts.
    """

    description = "JSON objects"
    is_keyed = True

    def __init__(self, paths: Iterable[str]) -> None:
        fields: dict[str, tuple[int, str]] = {}
        nodes = {"": _ROOT}
        field_of = {}
        edges: dict[tuple[int, str], int] = {}
        for path in (*paths, *NAMING_KEYS):
            field, _ = fields.setdefault(plain_name(path), (len(fields), path))
            forms = [path.split("."), [path], [path.replace(".", "_")]]
            if path in NAMING_KEYS:
                field, forms = _NAMES_OBJECT, forms[:1]
            for keys in forms:
                node, prefix = _ROOT, ""
                for key in keys:
                    prefix += "/" + plain_name(key)
                    parent, node = node, nodes.setdefault(prefix, len(nodes) + 1)
                    edges.update({(parent, spelling): node for spelling in _spellings(key)})
                field_of[node] = field
        self.names = tuple(path for _, path in fields.values())
        slots = 1 << (4 * len(edges)).bit_length()
        by_node = [field_of.get(node, _NO_FIELD) for node in range(len(nodes) + 1)]
        self._paths = _Paths(
            edges=np.zeros(slots, np.uint64),
            nodes=np.zeros(slots, np.int32),
            field_of=np.array(by_node, np.int32),
            seed=SEED,
        )
        links = np.array([(parent, node) for (parent, _), node in edges.items()])
        _add_edges(self._paths, Strings.of(key for _, key in edges), links)

    def _fill(self, records: RawRecords, cells: Cells) -> None:
        _read_objects(records, self._paths, cells)


def _spellings(key: str) -> set[str]:
    return {key[:1] + key[1:].replace("_", joint) for joint in ("_", "", "-", " ")}


@inlined
def _slot_of(
    paths: _Paths, node: int, data: Bytes, start: int, end: int
) -> tuple[np.uint64, np.uint64]:
    """The slot and hash of the edge that leaves `node` by a key. The slot is free if none does."""
    edge = quick_hash(data, start, end, paths.seed, ANY_CASE) + u64(node) * paths.seed
    mask = u64(len(paths.edges) - 1)
    slot = edge * u64(0x9E3779B97F4A7C15) >> u64(40) & mask
    while paths.edges[slot] != edge and paths.edges[slot] != 0:
        slot = (slot + u64(1)) & mask
    return slot, edge


@inlined
def _child(paths: _Paths, node: int, data: Bytes, start: int, end: int) -> int:
    if node == _UNWANTED:
        return _UNWANTED
    return int(paths.nodes[_slot_of(paths, node, data, start, end)[0]])


@inlined
def _child_by_text(paths: _Paths, node: int, data: Bytes, start: int, end: int, key: Bytes) -> int:
    """As `_child`, for a key that may have escapes. It is written to `key` without them."""
    if end - start > len(key):
        return _UNWANTED
    return _child(paths, node, key, i64(0), unescape_into(data, start, end, BACKSLASH, key, i64(0)))


@kernel
def _add_edges(paths: _Paths, keys: Strings, links: Ints) -> None:
    for row in range(len(links)):
        slot, edge = _slot_of(paths, links[row, 0], keys.data, keys.start[row], keys.end[row])
        paths.edges[slot], paths.nodes[slot] = edge, links[row, 1]


@kernel
def _read_objects(records: RawRecords, paths: _Paths, cells: Cells) -> None:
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
    data: Bytes, start: int, end: int, paths: _Paths, scratch: _Scratch, cells: Cells, row: int
) -> tuple[int, bool]:
    """Parse a record in full, one value in each round of the loop.

    Returns the verdict, and whether the record's whole shape is now in `scratch`.
    """
    stack, shape, key = scratch
    at, text, node = skip_space(data, start, end), start, _ROOT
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
            if field == _NAMES_OBJECT:
                first, last = at + 1, max(at + 1, stop - 1)
                if find(data, first, last, BACKSLASH) < last:
                    parent = _child_by_text(paths, parent, data, first, last, key)
                else:
                    parent = _child(paths, parent, data, first, last)
                if parent != _UNWANTED and find(data, opening, at, COMMA) < at:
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
                node = _child(paths, parent, data, min(at + 1, stop), stop)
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
