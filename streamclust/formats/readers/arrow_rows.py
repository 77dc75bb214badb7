"""Rows of Arrow columns, which are read as `json_objects` would read each row's JSON."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from streamclust.columns.arrays import Codes, Ints, ranges
from streamclust.columns.arrow import is_list, is_valid, numbers_of, offsets_in, texts_of
from streamclust.columns.jit import kernel
from streamclust.columns.scan import QUOTE
from streamclust.columns.strings import Strings
from streamclust.columns.text import decimals, survey
from streamclust.formats.readers.cells import TOO_LARGE, Cells, new_cells, put
from streamclust.formats.readers.missing import tidy
from streamclust.formats.readers.paths import NAMES_OBJECT, ROOT, UNWANTED, PathTree
from streamclust.formats.records import MAX_RECORD_BYTES


class _Places(NamedTuple):
    """Some of the values in an array, which may be nested in lists."""

    at: Ints  # Indexes into the array.
    row: Ints  # For each, the row of the table that the value belongs to.

    def take(self, chosen: Ints) -> _Places:
        return _Places(self.at.take(chosen), self.row.take(chosen))


class _Values(NamedTuple):
    """The values that one array gives to a field."""

    field: int
    row: Ints
    text: Strings


def read_rows(batch: pa.RecordBatch, tree: PathTree) -> Cells:
    """The text of each field. The batch's types must be those that `formats.frames` leaves."""
    every = np.arange(len(batch))
    found = list(_walk(batch.to_struct_array(), _Places(every, every), ROOT, tree))
    # The first byte is left unused, since a field that ends at 0 is taken to be absent.
    buffers = {0: np.zeros(1, np.uint8)} | {_key(each.text): each.text.data for each in found}
    bases = dict(zip(buffers, np.cumsum([0, *map(len, buffers.values())]).tolist(), strict=False))
    data = np.concatenate(list(buffers.values()))
    capacity = len({each.field for each in found})
    cells = new_cells(data, len(batch), len(tree.names), capacity, survey(data, QUOTE)[1])
    sizes = np.zeros(len(batch), np.int64)
    for field, rows, text in found:
        _store(cells, field, rows, text.start, text.end, bases[_key(text)], sizes)
    cells.faults[sizes > MAX_RECORD_BYTES] = TOO_LARGE
    for column in cells.suspect.nonzero()[0].tolist():
        tidy(*cells.column(column))
    return cells


def _key(text: Strings) -> int:
    """What tells buffers apart. The fields in a list of keys and values all share one."""
    return hash((text.data.ctypes.data, len(text.data)))


def leaf_fields(kind: pa.DataType, nodes: set[int], tree: PathTree) -> list[set[int]]:
    """For each leaf of a type that is at any of `nodes`, the fields that it may give a value to.

    A leaf whose values are keys has `NAMES_OBJECT`.
    """
    if isinstance(kind, pa.BaseExtensionType):
        return leaf_fields(kind.storage_type, nodes, tree)
    if pa.types.is_map(kind):
        keys, values = leaf_fields(kind.key_type, set(), tree), tree.below(nodes)
        wanted = [{NAMES_OBJECT} if values else set() for _ in keys]
        return wanted + leaf_fields(kind.item_type, values, tree)
    if is_list(kind):
        return leaf_fields(kind.value_type, nodes, tree)
    if not pa.types.is_struct(kind):
        fields = tree.paths.field_of[list(nodes)].tolist()
        return [{field for field in fields if field >= 0 or field == NAMES_OBJECT}]
    names = Strings.of(kind.names)
    members = [tree.children(node, names) for node in nodes]
    if named := [node for node, its in zip(nodes, members, strict=True) if _keys(its, tree)]:
        members += [tree.children(node, names) for node in tree.below(named)]
    return [
        fields
        for at, member in enumerate(kind)
        for fields in leaf_fields(member.type, {int(its[at]) for its in members} - {UNWANTED}, tree)
    ]


def _keys(members: Codes, tree: PathTree) -> list[int]:
    """Which of a struct's members, given by their nodes, hold the struct's own name."""
    found: list[int] = np.flatnonzero(tree.paths.field_of[members] == NAMES_OBJECT).tolist()
    return found


def _walk(array: pa.Array, places: _Places, node: int, tree: PathTree) -> Iterator[_Values]:
    """The wanted values within the `places` of an array that is at `node`. Later ones win."""
    places, kind = _not_null(array, places), array.type
    if not len(places.row):
        return
    if pa.types.is_struct(kind):
        members = tree.children(node, Strings.of(kind.names))
        for at in _keys(members, tree)[:1]:
            for named, part in _by_key(array.field(at), places, node, tree):
                yield from _walk(array, part, named, tree)
            return
        for at in np.flatnonzero(members != UNWANTED).tolist():
            yield from _walk(array.field(at), places, int(members[at]), tree)
    elif pa.types.is_map(kind):
        for named, part in _by_key(array.keys, _elements(array, places), node, tree):
            yield from _walk(array.items, part, named, tree)
    elif is_list(kind):
        yield from _walk(array.values, _elements(array, places), node, tree)
    elif (field := int(tree.paths.field_of[node])) >= 0:
        places, text = _texts(array, places)
        yield _Values(field, places.row, text)


def _not_null(array: pa.Array, places: _Places) -> _Places:
    if not array.null_count:
        return places
    return places.take(np.flatnonzero(is_valid(array).take(places.at)))


def _elements(lists: pa.Array, places: _Places) -> _Places:
    offsets = offsets_in(lists)
    start, end = offsets.take(places.at), offsets[1:].take(places.at)
    return _Places(ranges(start, end), places.row.repeat(end - start))


def _by_key(
    keys: pa.Array, places: _Places, node: int, tree: PathTree
) -> Iterator[tuple[int, _Places]]:
    """The places that have a wanted key, by the node that it leads to."""
    places = _not_null(keys, places)
    if pa.types.is_dictionary(keys.type):
        codes = numbers_of(keys.indices).take(places.at)
        nodes = tree.children(node, texts_of(keys.dictionary)).take(codes)
    elif pa.types.is_nested(keys.type):
        return
    else:
        places, text = _texts(keys, places)
        nodes = tree.children(node, text)
    wanted = np.flatnonzero(nodes != UNWANTED)
    places, nodes = places.take(wanted), nodes.take(wanted)
    for named in np.flatnonzero(np.bincount(nodes)).tolist():
        yield named, places.take(np.flatnonzero(nodes == named))


def _texts(array: pa.Array, places: _Places) -> tuple[_Places, Strings]:
    """The places, which must not be null, less any that JSON has null for, and their text."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        return places, texts_of(array.dictionary).take(numbers_of(array.indices).take(places.at))
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return places, texts_of(array).take(places.at)
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return places, decimals(numbers_of(array).take(places.at).astype(np.int64, copy=False))
    # The rarer types are spelled by the writer that makes JSON of whole rows, for Kafka.
    values = pl.Series("", array).gather(places.at)
    data, start, end = Strings.from_series(values.to_frame().to_struct().struct.json_encode())
    start, end = start + len('{"":'), end - len("}")
    is_quoted, kept = data[start] == QUOTE, np.flatnonzero(data[start] != ord("n"))
    return places.take(kept), Strings(data, start + is_quoted, end - is_quoted).take(kept)


@kernel
def _store(
    cells: Cells, field: int, rows: Ints, start: Ints, end: Ints, base: int, sizes: Ints
) -> None:
    """Put values that lie `base` bytes into the cells' buffer, and add to their rows' `sizes`."""
    for at in range(len(rows)):
        put(cells, field, rows[at], base + start[at], base + end[at])
        sizes[rows[at]] += end[at] - start[at]
