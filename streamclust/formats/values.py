"""Events from values that come one by one, as from Kafka, and from data frames."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from streamclust.columns.packed import Packed
from streamclust.formats.decoder import Decoder
from streamclust.formats.detect import named_reader
from streamclust.formats.envelopes.decoder import merge_events, named_decoder
from streamclust.formats.events import Events, Rejection
from streamclust.formats.frames import frame_records
from streamclust.formats.records import RawRecords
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
