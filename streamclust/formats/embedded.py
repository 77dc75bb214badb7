"""JSON that a record holds as the text of a field, as PostHog's exports hold their properties."""

from typing import NamedTuple

import numpy as np

from streamclust.columns.strings import Strings
from streamclust.columns.text import has_text, joined
from streamclust.formats.catalog.trackers import EMBEDDED
from streamclust.formats.catalog.usual import plain_name
from streamclust.formats.conditions import parse_candidates
from streamclust.formats.detect import named_reader
from streamclust.formats.readers.cells import Cells, Reader
from streamclust.formats.records import RawRecords
from streamclust.settings.input import InputSettings


class Found(NamedTuple):
    """The fields of a batch of records, by their plain names. They share one buffer."""

    fields: dict[str, Strings]  # A start and an end of 0 mean that the record lacks the field.
    spellings: dict[str, str]  # As the file or the catalog writes each name.
    is_ascii: bool


def find_fields(reader: Reader, cells: Cells, settings: InputSettings) -> Found:
    """The fields of `cells`, and those of any embedded JSON, as if it had been nested."""
    found = _named(reader, cells)
    for listed, key in EMBEDDED.items():
        for holder in parse_candidates(listed):
            if holder.key in found.fields and has_text(text := holder.text(found.fields)):
                rows = np.flatnonzero(text.end > text.start)
                objects = _under(key, text.take(rows)) if key else text.take(rows).compact()
                json = named_reader("json", settings)
                records = RawRecords(*objects, rows)
                found = _merged(found, json, json.read(records), records)
    return found


def _named(reader: Reader, cells: Cells) -> Found:
    fields, spellings = {}, {}
    for column, field in enumerate(cells.fields):
        if (key := plain_name(reader.names[field])) not in fields:
            fields[key], spellings[key] = cells.column(column), reader.names[field]
    return Found(fields, spellings, cells.is_ascii)


def _under(key: str, values: Strings) -> Strings:
    """Each value as the only member of an object."""
    opening, closing = (
        Strings.of([text]).take(np.zeros(values.size, np.int64)) for text in (f'{{"{key}":', "}")
    )
    return joined(joined(opening, "", values), "", closing)


def _merged(outer: Found, reader: Reader, cells: Cells, records: RawRecords) -> Found:
    """Add the fields of embedded `records`, which are numbered by row. An outer value wins."""
    inner, (before, spans, _) = _named(reader, cells), next(iter(outer.fields.values()))
    data, absent = np.concatenate([before, cells.data]), np.zeros_like(spans)
    fields = {key: column._replace(data=data) for key, column in outer.fields.items()}
    for key, column in inner.fields.items():
        _, start, end = fields.get(key, (data, absent, absent))
        start, end = start.copy(), end.copy()
        is_new = (cells.faults == 0) & (column.end > 0) & (start == end)[records.number]
        rows = records.number[is_new]
        start[rows], end[rows] = (
            column.start[is_new] + len(before),
            column.end[is_new] + len(before),
        )
        fields[key] = Strings(data, start, end)
    return Found(fields, inner.spellings | outer.spellings, outer.is_ascii and inner.is_ascii)
