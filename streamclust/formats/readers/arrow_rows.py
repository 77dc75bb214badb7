"""Rows of Arrow columns, which are read as `json_objects` would read each row's JSON."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from streamclust.columns.arrays import Bytes, Codes, Ints
from streamclust.columns.arrow import is_list, numbers, numbers_of, offsets_in, texts_of
from streamclust.columns.distinct import Distinct
from streamclust.columns.jit import kernel
from streamclust.columns.scan import QUOTE
from streamclust.columns.strings import Strings, u64
from streamclust.columns.text import decimals, survey
from streamclust.formats.readers.cells import TOO_LARGE, Cells, new_cells
from streamclust.formats.readers.missing import tidy
from streamclust.formats.readers.paths import NAMES_OBJECT, ROOT, UNWANTED, PathTree
from streamclust.formats.records import MAX_RECORD_BYTES


class _Places(NamedTuple):
    """Some of the values in an array, which may be nested in lists."""

    at: Ints  # Indexes into the array.
    row: Ints  # For each, the row of the table that the value belongs to.


class _Values(NamedTuple):
    """The values that one array gives to a field."""

    field: int
    row: Ints
    text: Distinct  # Its texts need not be distinct, nor all be in use.


def read_rows(batch: pa.RecordBatch, tree: PathTree) -> Cells:
    """The text of each field. The batch's types must be those that `formats.frames` leaves."""
    every = np.arange(len(batch))
    found = list(_walk(batch.to_struct_array(), _Places(every, every), ROOT, tree))
    # The first byte is left unused, since a field that ends at 0 is taken to be absent.
    buffers = {0: np.zeros(1, np.uint8)} | {_key(it): it.text.texts.data for it in found}
    bases = dict(zip(buffers, accumulate(map(len, buffers.values()), initial=0), strict=False))
    data = np.concatenate(list(buffers.values()))
    fields = list(dict.fromkeys(each.field for each in found))
    cells = new_cells(data, len(batch), len(tree.names), len(fields), survey(data, QUOTE)[1])
    cells.spans[:] = longest = 0
    cells.column_of[[*fields, -1]] = range(len(fields) + 1)
    for values in found:
        (codes, texts), base = values.text, bases[_key(values)]
        tidy(*(texts := Strings(data, texts.start + base, texts.end + base)))
        _store(texts, codes, values.row, cells.spans[cells.column_of[values.field]])
        longest += int(texts.lengths.max())
    if longest > MAX_RECORD_BYTES:
        sizes = (cells.spans[:, 1] - cells.spans[:, 0]).sum(axis=0)
        cells.faults[sizes > MAX_RECORD_BYTES] = TOO_LARGE
    return cells


def _key(values: _Values) -> int:
    """What tells buffers apart. The fields in a list of keys and values all share one."""
    data = values.text.texts.data
    return hash((data.ctypes.data, len(data)))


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
    if array.null_count in (0, len(array)):
        return _Places(places.at[:0], places.row[:0]) if array.null_count else places
    bits = np.frombuffer(array.buffers()[0], np.uint8).copy()
    return _Places(*_where_set(bits, array.offset, *places))


def _elements(lists: pa.Array, places: _Places) -> _Places:
    return _Places(*_within(offsets_in(lists), *places))


def _by_key(
    keys: pa.Array, places: _Places, node: int, tree: PathTree
) -> Iterator[tuple[int, _Places]]:
    """The places that have a wanted key, by the node that it leads to."""
    places = _not_null(keys, places)
    if pa.types.is_nested(keys.type) or not len(places.row):
        return
    places, (codes, texts) = _texts(keys, places)
    chosen, ends = _by_node(codes, tree.children(node, texts), len(tree.paths.field_of))
    for named in (np.flatnonzero(np.diff(ends)) + 1).tolist():
        its = chosen[ends[named - 1] : ends[named]]
        yield named, _Places(places.at.take(its), places.row.take(its))


def _texts(array: pa.Array, places: _Places) -> tuple[_Places, Distinct]:
    """The places, which must not be null, less any that JSON has null for, and their text."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        codes = numbers_of(array.indices).take(places.at).astype(np.int32, copy=False)
        return places, Distinct(codes, texts_of(array.dictionary))
    codes = np.arange(len(places.at), dtype=np.int32)
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return places, Distinct(codes, texts_of(array).take(places.at))
    if pa.types.is_integer(kind) and kind != pa.uint64():
        whole = numbers_of(array).take(places.at).astype(np.int64, copy=False)
        return places, Distinct(codes, decimals(whole))
    # The rarer types are spelled by the writer that makes JSON of whole rows, for Kafka.
    values = pl.Series("", array.take(numbers(places.at)))
    data, start, end = Strings.from_series(values.to_frame().to_struct().struct.json_encode())
    start, end = start + len('{"":'), end - len("}")
    is_quoted, is_kept = data[start] == QUOTE, data[start] != ord("n")
    texts = Strings(data, start + is_quoted, end - is_quoted)
    return _Places(places.at[is_kept], places.row[is_kept]), Distinct(codes[is_kept], texts)


@kernel
def _where_set(bits: Bytes, offset: int, at: Ints, row: Ints) -> tuple[Ints, Ints]:
    """The places whose bit is set."""
    kept_at, kept_row = np.empty(len(at), np.int64), np.empty(len(at), np.int64)
    count = u64(0)
    for place in range(len(at)):
        bit = u64(offset + at[place])
        kept_at[count], kept_row[count] = at[place], row[place]
        count += u64(bits[bit >> u64(3)]) >> (bit & u64(7)) & u64(1)
    return kept_at[:count], kept_row[:count]


@kernel
def _within(offsets: Ints, at: Ints, row: Ints) -> tuple[Ints, Ints]:
    """The places of the elements of some lists."""
    count = filled = 0
    for index in at:
        count += offsets[index + 1] - offsets[index]
    inner_at, inner_row = np.empty(count, np.int64), np.empty(count, np.int64)
    for place in range(len(at)):
        for element in range(offsets[at[place]], offsets[at[place] + 1]):
            inner_at[u64(filled)], inner_row[u64(filled)] = element, row[place]
            filled += 1
    return inner_at, inner_row


@kernel
def _by_node(codes: Codes, node_of: Codes, nodes: int) -> tuple[Ints, Ints]:
    """The indexes of the wanted `codes` in order of their nodes, and where each node's end."""
    wanted, count = np.empty(len(codes), np.int32), 0
    for index in range(len(codes)):
        wanted[u64(count)] = index
        count += node_of[u64(codes[index])] != UNWANTED
    ends, chosen = np.zeros(nodes + 1, np.int64), np.empty(count, np.int64)
    for index in wanted[:count]:
        ends[node_of[codes[index]] + 1] += 1
    for node in range(nodes):
        ends[node + 1] += ends[node]
    for index in wanted[:count]:  # This moves each node's start on to its end.
        node = node_of[codes[index]]
        chosen[ends[node]] = index
        ends[node] += 1
    return chosen, ends


@kernel
def _store(texts: Strings, codes: Codes, rows: Ints, spans: Ints) -> None:
    _, start, end = texts
    for at in range(len(rows)):
        row, code = u64(rows[at]), u64(codes[at])
        spans[0, row], spans[1, row] = start[code], end[code]
