"""Events from values that come one by one, as from Kafka, and from data frames."""

import io
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np
import polars as pl
import polars.selectors as cs

from streamclust.columns.packed import Packed
from streamclust.columns.scan import OPEN_BRACE
from streamclust.errors import UserError
from streamclust.formats.catalog.usual import USUAL, plain_name
from streamclust.formats.decoder import Decoder
from streamclust.formats.detect import LINE_SHAPES, named_reader
from streamclust.formats.events import Events, Rejection
from streamclust.formats.mapping import wanted_fields
from streamclust.formats.records import LineCutter, RawRecords
from streamclust.settings.input import InputSettings

_NO_REGISTRY = "begins with a zero byte, like Avro; for that, set input.schema_registry"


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
        # Rows that need a header are sent to Kafka as JSON, so those formats don't apply here.
        self._format = "auto" if settings.format in ("csv", "tsv", "w3c") else settings.format
        if self._format != "auto":
            named_reader(self._format, settings)  # Fails now if the settings don't fit it.
        if settings.schema_registry:
            from streamclust.formats.avro import registry_at

            self._registry = registry_at(settings.schema_registry.get_secret_value())

    def decode(self, values: Packed | Sequence[bytes | None]) -> Events:
        """The events of `values`. `Events.record` is the index in `values`."""
        groups, rejected = self.group(values)
        batches = [decoder.decode(records) for decoder, records in groups]
        events = batches[0] if len(batches) == 1 else Events.merge(batches)
        events.rejected[:] = sorted(events.rejected + rejected)
        return events

    def group(
        self, values: Packed | Sequence[bytes | None]
    ) -> tuple[list[tuple[Decoder, RawRecords]], list[Rejection]]:
        """The values grouped by format, each group with its decoder, and the rejected ones."""
        records = RawRecords.of(values)
        data = records.data
        if not len(data) or (data.take(records.start, mode="clip") == OPEN_BRACE).all():
            return [(_decoder(self._format_of(b"{"), self._settings), records)], []
        rows: dict[str, list[int]] = defaultdict(list)
        readable, rejected = records.to_list(), []
        for row, value in enumerate(readable):
            if value[:1] == b"\0":
                outcome = self._registry.as_json(value) if self._registry else _NO_REGISTRY
                if isinstance(outcome, str):
                    rejected.append(Rejection(row, "malformed", outcome))
                    continue
                readable[row] = outcome
            rows[self._format_of(readable[row])].append(row)
        records = RawRecords.of(readable) if self._registry else records
        return [
            (_decoder(name, self._settings), records.take(np.array(chosen, np.int64)))
            for name, chosen in (rows or {"json": []}).items()
        ], rejected

    def _format_of(self, value: bytes) -> str:
        if value[:1] == b"{" and not self._format.startswith("{"):
            return "json"
        if self._format != "auto":
            return self._format
        for name, shape in LINE_SHAPES.items():
            if shape.match(value):
                return name
        return "json"


@lru_cache(maxsize=64)
def _decoder(name: str, settings: InputSettings) -> Decoder:
    with suppress(UserError):  # If the format lacks a configured field, reject its values as JSON.
        return Decoder(named_reader(name, settings), settings)
    return Decoder(named_reader("json", settings), settings)


def events_from_frame(frame: pl.DataFrame, settings: InputSettings) -> Events:
    """The events of a frame with a row for each. `Events.record` is the row's index."""
    return _decoder("json", settings).decode(frame_records(frame, settings))


def wanted_columns(names: Sequence[str], settings: InputSettings) -> dict[str, str]:
    """The columns that are or contain wanted fields, each with its spelling in the catalog."""
    paths = wanted_fields(settings)[::-1]  # So that the first spelling of a name wins.
    known = {plain_name(name): name for name in (*(path.split(".")[0] for path in paths), *paths)}
    chosen = {plain_name(name): name for name in reversed(names)}
    return {name: known[plain] for plain, name in chosen.items() if plain in known}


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
