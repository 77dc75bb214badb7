"""Rows of Arrow columns, which are read as `json_objects` would read each row's JSON."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from streamclust.columns.arrays import Bytes, Codes, Ints
from streamclust.columns.arrow import is_list, numbers, numbers_of, offsets_in, texts_of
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
    """Some values as text. That of place `i` is `texts[codes[slot[i]]]`.

    So a dictionary's codes are looked up only once, by the kernel that uses them.
    """

    places: _Places
    slot: Ints
    codes: Codes
    texts: Strings


def read_rows(batch: pa.RecordBatch, tree: PathTree) -> Cells:
    """The text of each field. The batch's types must be those that `formats.frames` leaves."""
    every = np.arange(len(batch))
    found = list(_walk(batch.to_struct_array(), _Places(every, every), ROOT, tree))
    # The first byte is left unused, since a field that ends at 0 is taken to be absent.
    buffers = {0: np.zeros(1, np.uint8)} | {_key(it): it.texts.data for _, it in found}
    bases = dict(zip(buffers, accumulate(map(len, buffers.values()), initial=0), strict=False))
    data = np.concatenate(list(buffers.values()))
    fields = list(dict.fromkeys(field for field, _ in found))
    cells = new_cells(data, len(batch), len(tree.names), len(fields), survey(data, QUOTE)[1])
    cells.spans.fill(0)
    cells.column_of[[*fields, -1]] = range(len(fields) + 1)
    longest = 0  # No row has more text than this.
    for field, values in found:
        texts, base = values.texts, bases[_key(values)]
        tidy(*(texts := Strings(data, texts.start + base, texts.end + base)))
        _store(values._replace(texts=texts), cells.spans[cells.column_of[field]])
        longest += int(texts.lengths.max())
    if longest > MAX_RECORD_BYTES:
        sizes = (cells.spans[:, 1] - cells.spans[:, 0]).sum(axis=0)
        cells.faults[sizes > MAX_RECORD_BYTES] = TOO_LARGE
    return cells


def _key(values: _Values) -> int:
    """What tells buffers apart. The fields in a list of keys and values all share one."""
    data = values.texts.data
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
    names = tuple(kind.names)
    members = [tree.members(node, names) for node in nodes]
    if named := [node for node, its in zip(nodes, members, strict=True) if _keys(its, tree)]:
        members += [tree.members(node, names) for node in tree.below(named)]
    return [
        fields
        for at, member in enumerate(kind)
        for fields in leaf_fields(member.type, {its[at] for its in members} - {UNWANTED}, tree)
    ]


def _keys(members: list[int], tree: PathTree) -> list[int]:
    """Which of a struct's members, given by their nodes, hold the struct's own name."""
    return [at for at, node in enumerate(members) if tree.paths.field_of[node] == NAMES_OBJECT]


def _walk(
    array: pa.Array, places: _Places, node: int, tree: PathTree
) -> Iterator[tuple[int, _Values]]:
    """The fields and their values within the `places` of an array at `node`. Later ones win."""
    places, kind = _not_null(array, places), array.type
    if not len(places.row):
        return
    if pa.types.is_struct(kind):
        members = tree.members(node, tuple(kind.names))
        for at in _keys(members, tree)[:1]:
            for named, part in _by_key(array.field(at), places, node, tree):
                yield from _walk(array, part, named, tree)
            return
        for at, member in enumerate(members):
            if member != UNWANTED:
                yield from _walk(array.field(at), places, member, tree)
    elif pa.types.is_map(kind):
        for named, part in _by_key(array.keys, _elements(array, places), node, tree):
            yield from _walk(array.items, part, named, tree)
    elif is_list(kind):
        yield from _walk(array.values, _elements(array, places), node, tree)
    elif (field := int(tree.paths.field_of[node])) >= 0:
        yield field, _as_text(array, places)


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
    values = _as_text(keys, places)
    at, row, ends = _by_node(values, tree.children(node, values.texts), len(tree.paths.field_of))
    for named in (np.flatnonzero(np.diff(ends)) + 1).tolist():
        its = slice(ends[named - 1], ends[named])
        yield named, _Places(at[its], row[its])


def _as_text(array: pa.Array, places: _Places) -> _Values:
    """The values at `places`, which must not be null, less any that JSON has null for."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        codes = np.require(numbers_of(array.indices), np.int32, "W")
        return _Values(places, places.at, codes, texts_of(array.dictionary))
    slot, codes = np.arange(len(places.at)), np.arange(len(places.at), dtype=np.int32)
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return _Values(places, slot, codes, texts_of(array).take(places.at))
    if pa.types.is_integer(kind) and kind != pa.uint64():
        whole = numbers_of(array).take(places.at).astype(np.int64, copy=False)
        return _Values(places, slot, codes, decimals(whole))
    # The rarer types are spelled by the writer that makes JSON of whole rows, for Kafka.
    values = pl.Series("", array.take(numbers(places.at)))
    data, start, end = Strings.from_series(values.to_frame().to_struct().struct.json_encode())
    start, end = start + len('{"":'), end - len("}")
    is_quoted, is_kept = data[start] == QUOTE, data[start] != ord("n")
    texts = Strings(data, start + is_quoted, end - is_quoted)
    return _Values(_Places(places.at[is_kept], places.row[is_kept]), slot[is_kept], codes, texts)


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
def _by_node(keys: _Values, node_of: Codes, nodes: int) -> tuple[Ints, Ints, Ints]:
    """The places of the wanted keys in order of their nodes, and where each node's end."""
    (at, row), slot, codes, _ = keys
    wanted, node_at = np.empty(len(at), np.int32), np.empty(len(at), np.int32)
    count = 0
    for place in range(len(at)):
        node = node_of[u64(codes[u64(slot[place])])]
        wanted[u64(count)], node_at[u64(count)] = place, node
        count += node != UNWANTED
    ends = np.zeros(nodes + 1, np.int64)
    for each in range(count):
        ends[u64(node_at[each] + 1)] += 1
    for each in range(nodes):
        ends[each + 1] += ends[each]
    sorted_at, sorted_row = np.empty(count, np.int64), np.empty(count, np.int64)
    for each in range(count):  # This moves each node's start on to its end.
        source, target = u64(wanted[each]), u64(ends[u64(node_at[each])])
        sorted_at[target], sorted_row[target] = at[source], row[source]
        ends[u64(node_at[each])] += 1
    return sorted_at, sorted_row, ends


@kernel
def _store(values: _Values, spans: Ints) -> None:
    (_, rows), slot, codes, (_, start, end) = values
    for place in range(len(rows)):
        row, code = u64(rows[place]), u64(codes[u64(slot[place])])
        spans[0, row], spans[1, row] = start[code], end[code]
