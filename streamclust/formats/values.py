"""Events from values that come one by one, as from Kafka, and from data frames."""

import io
from collections.abc import Sequence

import numpy as np
import polars as pl
import polars.selectors as cs

from streamclust.columns.packed import Packed
from streamclust.formats.catalog.shippers import CONTENTS
from streamclust.formats.catalog.usual import USUAL, plain_name
from streamclust.formats.decoder import Decoder
from streamclust.formats.detect import named_reader
from streamclust.formats.envelopes.decoder import merge_events, named_decoder
from streamclust.formats.events import Events, Rejection
from streamclust.formats.mapping import wanted_fields
from streamclust.formats.records import LineCutter, RawRecords
from streamclust.formats.shapes import first_bytes, line_format, rows_by_format
from streamclust.settings.input import InputSettings

_NO_REGISTRY = "begins with a zero byte, as if it had a schema; for that, set input.schema_registry"


class ValueDecoder:
    """Decodes values that each hold one record. No value affects how another is decoded.

    >>> click = b'{"visitor_id": "v1", "timestamp": 1767607200, "url": "/p/1"}'
    >>> events = ValueDecoder(InputSettings()).decode([None, click])
    >>> events.url.to_list(), events.rejected
    (['/p/1'], [Rejection(record=0, reason='empty', detail='the value is null or empty')])
    """

    def __init__(self, settings: InputSettings) -> None:
        self._settings = settings
        self._registry = None
        if name := line_format(settings):
            named_reader(name, settings)  # Fails now if the settings don't fit it.
        if settings.schema_registry:
            from streamclust.formats.registry.framing import registry_at

            self._registry = registry_at(settings.schema_registry.get_secret_value())

    def decode(self, values: Packed | Sequence[bytes | None]) -> Events:
        """The events of `values`. `Events.record` is the index in `values`."""
        groups, rejected = self.group(values)
        return merge_events([decoder.decode(records) for decoder, records in groups], rejected)

    def group(
        self, values: Packed | Sequence[bytes | None]
    ) -> tuple[list[tuple[Decoder, RawRecords]], list[Rejection]]:
        """The values grouped by format, each group with its decoder, and the rejected ones."""
        records, rejected = self._unframed(RawRecords.of(values))
        found = rows_by_format(records.text, self._settings, or_else="json")
        if self._settings.format == "json" or not found:
            return [(named_decoder("json", self._settings), records)], rejected
        return [
            (named_decoder(name, self._settings), records.take(rows) if len(found) > 1 else records)
            for name, rows in found.items()
        ], rejected

    def _unframed(self, records: RawRecords) -> tuple[RawRecords, list[Rejection]]:
        """The records, with JSON in place of those that a schema registry's serializer wrote."""
        framed = np.flatnonzero(first_bytes(records.text) == 0).tolist()
        if not framed:
            return records, []
        values, rejected = records.to_list(), []
        for row in framed:
            if self._registry is None:
                rejected.append(Rejection(row, "malformed", _NO_REGISTRY))
            elif isinstance(outcome := self._registry.as_json(values[row], row), bytes):
                values[row] = outcome
            else:
                rejected.append(outcome)
        kept = np.delete(records.number, [each.record for each in rejected])
        return RawRecords.of(values).take(kept), rejected


def events_from_frame(frame: pl.DataFrame, settings: InputSettings) -> Events:
    """The events of a frame with a row for each. `Events.record` is the row's index."""
    return named_decoder("json", settings).decode(frame_records(frame, settings))


def wanted_columns(names: Sequence[str], settings: InputSettings) -> dict[str, str]:
    """The columns that are or contain wanted fields, each with its spelling in the catalog."""
    paths = wanted_fields(settings)[::-1]  # So that the first spelling of a name wins.
    known = {plain_name(name): name for name in (*(path.split(".")[0] for path in paths), *paths)}
    chosen = {plain_name(name): name for name in reversed(names)}
    if chosen.keys().isdisjoint(map(plain_name, f"{USUAL['page']} {USUAL['event']}".split())):
        known |= {plain_name(key): key for key, _ in CONTENTS}  # The rows may be envelopes.
    return {name: known[plain] for plain, name in chosen.items() if plain in known}


def wanted_members(column: str, members: Sequence[str], settings: InputSettings) -> list[str]:
    """The members of a struct column that are or contain wanted fields."""
    known = {plain_name(".".join(path.split(".")[:2])) for path in wanted_fields(settings)}
    return [member for member in members if plain_name(f"{column}.{member}") in known]


def frame_records(frame: pl.DataFrame, settings: InputSettings) -> RawRecords:
    """Each row's useful columns as a JSON record, so that the JSON reader handles any nesting."""
    spellings = wanted_columns(frame.columns, settings)
    if not spellings or frame.is_empty():
        return RawRecords.of([b"{}"] * len(frame))
    frame = frame.select(
        pl.nth(frame.columns.index(old)).alias(new) for old, new in spellings.items()
    )
    instants = cs.datetime() - cs.by_name(USUAL["day"].split(), require_all=False)
    naive = instants & cs.datetime(time_zone=None)
    frame = frame.with_columns(
        naive.dt.replace_time_zone(settings.timezone, ambiguous="earliest", non_existent="null")
    ).with_columns(
        instants.dt.epoch("us"),
        *map(_as_text, frame.select(cs.binary() | cs.struct())),
        # Integer ids become floats in a column that has had missing values.
        cs.float().cast(pl.String).str.strip_suffix(".0"),
    )
    lines = io.BytesIO()
    frame.write_ndjson(lines)
    records, _ = LineCutter().cut(np.frombuffer(lines.getbuffer(), np.uint8), final=True)
    return records._replace(number=records.number - 1)


def _as_text(column: pl.Series) -> pl.Series:
    """Binary columns as text: as UTF-8 where they are valid, and otherwise, as ids, in hex."""
    if column.dtype == pl.Struct and column.struct.fields:
        return pl.DataFrame(map(_as_text, column.struct.unnest())).to_struct(column.name)
    if column.dtype != pl.Binary:
        return column
    try:
        return column.cast(pl.String)
    except pl.exceptions.PolarsError:
        return column.bin.encode("hex")
