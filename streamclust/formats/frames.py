"""The rows of a data frame or a Parquet file, as records that stay in Arrow's columns."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from streamclust.columns.arrays import Ints, offsets_of
from streamclust.columns.arrow import is_list, is_valid, lists, numbers, numbers_of, to_arrow
from streamclust.columns.strings import Strings
from streamclust.formats.catalog.shippers import CONTENTS
from streamclust.formats.catalog.usual import USUAL, plain_name
from streamclust.formats.detect import path_tree
from streamclust.formats.mapping import configured_fields, wanted_fields
from streamclust.formats.readers.arrow_rows import leaf_fields, read_rows
from streamclust.formats.readers.cells import Cells
from streamclust.formats.readers.paths import ROOT
from streamclust.formats.records import LineCutter, RawRecords
from streamclust.settings.input import InputSettings

_CONTAINERS = frozenset(key for key, _ in CONTENTS)


@dataclass(frozen=True, slots=True)
class FrameRecords:
    """Records that decode as their JSON would, without being made into JSON."""

    batch: pa.RecordBatch
    number: Ints  # As in `Events.record`.

    @staticmethod
    def of(batch: pa.RecordBatch, settings: InputSettings, first: int = 0) -> FrameRecords:
        """The useful columns of `batch`, whose rows are numbered from `first`."""
        spellings, names = wanted_columns(batch.schema.names, settings), batch.schema.names
        columns = [
            _column(_plain(batch.column(names.index(old))), new, settings)
            for old, new in spellings.items()
        ]
        useful = pa.RecordBatch.from_arrays(columns, list(spellings.values()))
        return FrameRecords(useful if columns else batch.select([]), np.arange(len(batch)) + first)

    @property
    def size(self) -> int:
        return len(self.number)

    @property
    def may_be_envelopes(self) -> bool:
        return not _CONTAINERS.isdisjoint(self.batch.schema.names)

    def take(self, rows: NDArray[Any] | slice) -> FrameRecords:
        if isinstance(rows, slice) and rows.step is None:
            return FrameRecords(self.batch[rows], self.number[rows])
        chosen = np.arange(self.size)[rows]
        return FrameRecords(self.batch.take(numbers(chosen)), self.number[chosen])

    def cells(self, settings: InputSettings) -> Cells:
        """What the JSON reader for `settings` would find in `as_text`."""
        return read_rows(self.batch, path_tree(settings))

    def as_text(self) -> RawRecords:
        """Each row as a JSON object, to be sent on or opened as an envelope."""
        if not (self.size and self.batch.num_columns):
            return RawRecords.of([b"{}"] * self.size)._replace(number=self.number)
        lines = io.BytesIO()
        pl.DataFrame(self.batch).write_ndjson(lines)
        records, _ = LineCutter().cut(np.frombuffer(lines.getbuffer(), np.uint8), final=True)
        return records._replace(number=self.number)

    def to_list(self) -> list[bytes]:
        return self.as_text().to_list()


type AnyRecords = RawRecords | FrameRecords


def frame_records(frame: pl.DataFrame, settings: InputSettings) -> FrameRecords:
    """The rows of a frame, numbered from 0."""
    wanted = wanted_columns(frame.columns, settings)
    arrays = {"": pa.nulls(len(frame))}  # This keeps the length, even if no column is wanted.
    arrays |= {name: _in_arrow(frame[name]) for name in frame.columns if name in wanted}
    batch = pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays))
    return FrameRecords.of(batch, settings)


def _in_arrow(column: pl.Series) -> pa.Array:
    if column.dtype == pl.Object:  # Such as UUIDs. Arrow would be given their addresses.
        column = pl.Series([None if it is None else str(it) for it in column], dtype=pl.String)
    kind = _without_wide_integers(column.dtype)
    return (column if kind == column.dtype else column.cast(kind)).to_arrow()


def _without_wide_integers(kind: Any) -> Any:
    """A Polars type with text in place of the integers of 128 bits, which Arrow lacks."""
    if isinstance(kind, pl.Struct):
        return pl.Struct({name: _without_wide_integers(inner) for name, inner in kind})
    if isinstance(kind, pl.List | pl.Array):
        return pl.List(_without_wide_integers(kind.inner))
    return pl.String if kind in (pl.Int128, pl.UInt128) else kind


def wanted_columns(names: Sequence[str], settings: InputSettings) -> dict[str, str]:
    """The columns that are or contain wanted fields, each with its spelling in the catalog."""
    known = _known_columns(settings)
    chosen = {plain_name(name): name for name in reversed(names)}
    if chosen.keys().isdisjoint(map(plain_name, f"{USUAL['page']} {USUAL['event']}".split())):
        known = known | {plain_name(key): key for key in _CONTAINERS}  # The rows may be envelopes.
    wanted = {name: known[plain] for plain, name in chosen.items() if plain in known}
    return {name: wanted[name] for name in names if name in wanted}


@lru_cache(maxsize=32)
def _known_columns(settings: InputSettings) -> dict[str, str]:
    paths = wanted_fields(settings)[::-1]  # So that the first spelling of a name wins.
    return {plain_name(name): name for name in (*(path.split(".")[0] for path in paths), *paths)}


def wanted_leaves(schema: pa.Schema, settings: InputSettings) -> list[bool]:
    """For each leaf of the schema, depth first, whether it has to be read."""
    tree, spellings = path_tree(settings), wanted_columns(schema.names, settings)
    nodes = tree.children(ROOT, Strings.of(spellings.get(name, "") for name in schema.names))
    columns = [
        leaf_fields(it.type, {int(node)}, tree) for it, node in zip(schema, nodes, strict=True)
    ]
    fields = {field for leaves in columns for leaf in leaves for field in leaf if field >= 0}
    found = {plain_name(tree.names[field]) for field in fields}
    # An envelope holds anything, and a mistyped setting is answered with the names near it.
    whole = {*map(plain_name, _CONTAINERS)} | {
        plain_name(name.partition(".")[0])
        for role in USUAL
        for name in configured_fields(settings, role)
        if plain_name(name) not in found
    }
    wanted = []
    for name, leaves in zip(schema.names, columns, strict=True):
        chosen = [bool(leaf) or plain_name(name) in whole for leaf in leaves]
        chosen[0] |= not any(chosen)  # So that a message about a missing field can name the column.
        wanted += chosen if name in spellings else [False] * len(leaves)
    return wanted


def _column(array: pa.Array, name: str, settings: InputSettings) -> pa.Array:
    """A column with instants as microseconds since 1970, and floats as text."""
    if pa.types.is_timestamp(array.type) and name not in USUAL["day"].split():
        times = pl.Series(array).dt
        if not array.type.tz:
            zone = settings.timezone
            times = times.replace_time_zone(zone, ambiguous="earliest", non_existent="null").dt
        return times.epoch("us").to_arrow()
    if pa.types.is_floating(array.type) and array.null_count < len(array):
        # Integer ids become floats in a column that has had missing values.
        texts = pl.Series(array.drop_null()).cast(pl.String).str.strip_suffix(".0").to_arrow()
        if not array.null_count:
            return texts
        return texts.take(to_arrow(np.where(valid := is_valid(array), valid.cumsum() - 1, -1)))
    return array


def _plain(array: pa.Array) -> pa.Array:
    """The same values in the few types that both `read_rows` and Polars' JSON writer take.

    It is `array` itself if nothing had to change.
    """
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(array.storage)
    if pa.types.is_dictionary(kind):
        if kind.value_type in (pa.string(), pa.large_string()) and not array.dictionary.null_count:
            return array
        return _plain(array.dictionary_decode())
    if pa.types.is_nested(kind):
        return _plain_within(array)
    if pa.types.is_timestamp(kind) and kind.tz not in (None, "UTC"):
        # Polars refuses zones such as +05:30, which pandas writes. UTC names the same instants.
        return array.view(pa.timestamp(kind.unit, "UTC"))
    if pa.types.is_string_view(kind):
        return array.cast(pa.large_string())
    if "binary" in str(kind):  # As UTF-8 where it is valid, and otherwise, as ids are, in hex.
        try:
            return array.cast(pa.large_binary()).cast(pa.large_string())
        except pa.ArrowInvalid:
            return pl.Series(array).bin.encode("hex").to_arrow()
    return array


def _plain_within(array: pa.Array) -> pa.Array:
    kind = array.type
    if pa.types.is_struct(kind):
        members = array.flatten()
        plain = list(map(_plain, members))
        is_same = all(new is old for new, old in zip(plain, members, strict=True))
        return array if is_same else pa.StructArray.from_arrays(plain, kind.names)
    if pa.types.is_map(kind):
        keys, items = array.keys, array.items
        plain_keys, plain_items = _plain(keys), _plain(items)
        if pa.types.is_primitive(keys.type):  # In JSON a key can only be text.
            plain_keys = keys.cast(pa.large_string())
        if plain_keys is keys and plain_items is items:
            return array
        return pa.MapArray.from_arrays(array.offsets, plain_keys, plain_items)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        values = array.values
        plain_values = _plain(values)
        return (
            array
            if plain_values is values
            else type(array).from_arrays(array.offsets, plain_values)
        )
    if is_list(kind):
        lengths = numbers_of(array.value_lengths()) * is_valid(array)
        return lists(offsets_of(lengths), _plain(array.flatten()))
    return array
