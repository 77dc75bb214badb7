"""Delimited tables, compared with Python's `csv`."""

import csv
import io

from streamclust.formats.catalog.usual import plain_name
from streamclust.formats.decoder import Decoder
from streamclust.formats.readers.delimited import DelimitedReader
from streamclust.formats.records import LineCutter, RawRecords
from streamclust.settings.input import InputSettings
from tests.formats.fuzz.checks import (
    check_any_batch,
    check_fields,
    cut_in_blocks,
    damaged,
    fields_of,
    some_damaged,
    some_text,
    tidied,
)
from tests.formats.reading import TEN

_USUAL_CELLS = {
    "user": ["ann", "12.0", "1.2E+15"],
    "time": [str(TEN), "2026-01-05 10:00:00", "10:00"],
    "url": ["/p?token=x", "/"],
    "date": ["2026-01-05", "13.01.2026"],
    "args": ["q=1"],
    "event": ["buy"],
    "value": ["1.234", "12,50 €"],
    "ip": ["10.0.0.1", "[::1]:80"],
    "xff": ["192.0.2.1, 10.0.0.2"],
    "properties": ['{"url": "", "$device_id": "d"}', "{}"],
    "note": ["x" * 40],
}
_TEXT = [*'ab,;|\t"\n é\\', '""', "\r\n", "NA", "x" * 31]


def _table(rng):
    """A reader, and rows that are much alike but for odd cells and early ends."""
    more = rng.sample(list(_USUAL_CELLS)[3:], rng.randint(0, 6))
    header = rng.sample(["user", "time", "url", *more], 3 + len(more))
    separator = rng.choice(",;\t|")
    rows = [
        [
            rng.choice(_USUAL_CELLS[name]) if rng.random() < 0.8 else some_text(rng, _TEXT)
            for name in header[: rng.choice([None, None, None, rng.randint(1, len(header))])]
        ]
        for _ in range(30)
    ]
    return DelimitedReader(header, separator, set(map(plain_name, header))), separator, rows


def _written(rows, separator, rng):
    text, ending = io.StringIO(), rng.choice(["\n", "\r\n"])
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting).writerows(rows)
    return text.getvalue().encode()


def _named(reader, cells, encoding):
    return {name: cell.encode(encoding) for name, cell in zip(reader.names, cells, strict=False)}


def _is_blank(row, separator):
    return all(mark <= " " or mark in (separator, '"') for mark in "".join(row))


def _decoder(reader):
    decoder = Decoder(reader, InputSettings())
    return lambda values: decoder.decode(RawRecords.of(values))


def written_tables(rng):
    reader, separator, rows = _table(rng)
    cut = cut_in_blocks(LineCutter("\n", separator), _written(rows, separator, rng), rng)
    values = [record for _, record in cut]
    expected = [_named(reader, row, "utf-8") for row in rows if not _is_blank(row, separator)]
    check_fields(reader, values, expected)
    check_any_batch(_decoder(reader), values, rng)
    return len(values)


def damaged_tables(rng):
    """Rows that were joined without quoting, or damaged. Those that `csv` reads are read alike."""
    reader, separator, rows = _table(rng)
    texts = [
        rng.choice([separator.join(row), _written([row], separator, rng).rstrip(b"\r\n")])
        for row in rows
    ]
    values = some_damaged(texts, rng)
    check_any_batch(_decoder(reader), values, rng)
    for value, found in zip(values, fields_of(reader, RawRecords.of(values)), strict=True):
        lines = io.StringIO(value.decode("latin-1"), newline="")
        try:
            [cells] = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        except csv.Error, ValueError:
            continue
        if not value.endswith((b"\r", b"\n")):  # The cutter leaves no line end on a record.
            is_too_wide = any(cells[len(reader.names) :])
            expected = None if is_too_wide else tidied(_named(reader, cells, "latin-1"))
            assert found == expected, (value, found, expected)
    content = damaged(b"\n".join(values), rng, 3)
    once, again = (cut_in_blocks(LineCutter("\n", separator), content, rng) for _ in range(2))
    assert once == again, content
    return len(values) + len(once)
