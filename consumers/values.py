"""Events from values that come one by one, as from Kafka, and from data frames."""

import io
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import polars as pl
import polars.selectors as cs

from consumers.decoder import Decoder
from consumers.detect import LINE_SHAPES, named_reader
from consumers.errors import UserError
from consumers.events import Events
from consumers.formats import plain_name
from consumers.mapping import wanted_fields
from consumers.records import LineCutter, RawRecords
from consumers.scan import OPEN_BRACE
from consumers.settings import InputSettings


class ValueDecoder:
    """Decodes values that each hold one record. What a value gives depends on nothing but itself.

    >>> click = b'{"visitor_id": "v1", "timestamp": 1767607200, "url": "/p/1"}'
    >>> events = ValueDecoder(InputSettings()).decode([None, click])
    >>> events.url.to_list(), events.rejected
    (['/p/1'], [Rejection(record=0, reason='empty', detail='the value is null or empty')])
    """

    def __init__(self, settings: InputSettings) -> None:
        self._settings = settings
        self._decoders: dict[str, Decoder] = {}
        # Rows of a file with a header travel as JSON, so such a format says nothing about values.
        self._format = "auto" if settings.format in ("csv", "tsv", "w3c") else settings.format
        if self._format != "auto":
            self._decoders[self._format] = Decoder(named_reader(self._format, settings), settings)

    def decode(self, values: Sequence[bytes | None]) -> Events:
        """`Events.record` is the index in `values`."""
        present: Sequence[bytes] = values if all(values) else [value or b"" for value in values]  # type: ignore[assignment]
        records = RawRecords.of(present)
        groups = self.group(records)
        batches = [decoder.decode(part) for decoder, part in groups]
        return batches[0] if len(batches) == 1 else Events.merge(batches)

    def group(self, records: RawRecords) -> list[tuple[Decoder, RawRecords]]:
        """The records by format, each with its decoder."""
        if self._format != "auto":
            return [(self._decoder(self._format), records)]
        if not len(records.data):
            return [(self._decoder("json"), records)]
        is_json = records.data.take(records.start, mode="clip") == OPEN_BRACE
        if is_json.all():
            return [(self._decoder("json"), records)]
        rows = defaultdict(list, json=np.flatnonzero(is_json).tolist())
        others = np.flatnonzero(~is_json)
        for row, value in zip(others.tolist(), records.take(others).to_list(), strict=True):
            rows[_format_of(value)].append(row)
        return [
            (self._decoder(name), records.take(np.sort(chosen)))
            for name, chosen in rows.items()
            if chosen
        ]

    def _decoder(self, name: str) -> Decoder:
        if name not in self._decoders:
            try:
                reader = named_reader(name, self._settings)
            except UserError:  # The settings name fields that this format lacks: reject its values.
                reader = named_reader("json", self._settings)
            self._decoders[name] = Decoder(reader, self._settings)
        return self._decoders[name]


def _format_of(value: bytes) -> str:
    for name, shape in LINE_SHAPES.items():
        if shape.match(value):
            return name
    return "json"


def events_from_frame(frame: pl.DataFrame, settings: InputSettings) -> Events:
    """The events of a frame with a row for each. `Events.record` is the row's index."""
    records = frame_records(frame, settings)
    return Decoder(named_reader("json", settings), settings).decode(records)


def useful_columns(names: Sequence[str], settings: InputSettings) -> dict[str, str]:
    """The columns that hold or lead to wanted fields, each with its known spelling."""
    paths = wanted_fields(settings)
    known = {plain_name(name): name for name in (*(path.split(".")[0] for path in paths), *paths)}
    chosen = {plain_name(name): name for name in reversed(names)}
    return {name: known[plain] for plain, name in chosen.items() if plain in known}


def frame_records(frame: pl.DataFrame, settings: InputSettings) -> RawRecords:
    """The useful columns as a JSON object for each row, so that nested ones are read alike."""
    spellings = useful_columns(frame.columns, settings)
    if not spellings or frame.is_empty():
        return RawRecords.of([b"{}"] * len(frame))
    frame = frame.select(
        pl.nth(frame.columns.index(old)).alias(new) for old, new in spellings.items()
    )
    frame = frame.with_columns(
        cs.datetime(time_zone="*").dt.epoch("us"),
        cs.binary().bin.encode("hex"),
        # Whole ids are floats in a column that once had gaps.
        cs.float().cast(pl.String).str.strip_suffix(".0"),
    )
    lines = io.BytesIO()
    frame.write_ndjson(lines)
    records, _ = LineCutter().cut(np.frombuffer(lines.getbuffer(), np.uint8), final=True)
    return records._replace(number=records.number - 1)
