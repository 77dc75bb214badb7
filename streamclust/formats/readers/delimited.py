"""Rows of CSV, TSV and other tables with a separator."""

import codecs
from collections.abc import Collection, Sequence

import numpy as np

from streamclust.columns.arrays import Bytes, Ints
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.scan import QUOTE, SPACE, find, peek, skip_space
from streamclust.formats.catalog.usual import plain_name
from streamclust.formats.readers.cells import MALFORMED, Cells, Reader, put
from streamclust.formats.records import RawRecords, quoted_cell_end


class DelimitedReader(Reader):
    """Reads the columns of `header` whose plain name is `wanted`. A row may end early."""

    escape = None
    doubles_quotes = True
    stands_alone = False

    def __init__(self, header: Sequence[str], separator: str, wanted: Collection[str]) -> None:
        self.description = f"table of {len(header)} columns separated by {separator!r}"
        self.names, self.is_local = tuple(header), separator == ";"
        self._header = [name.encode().lower() for name in header]
        self._separator = np.uint8(ord(separator))
        self._fields = np.array(
            [at for at, name in enumerate(header) if plain_name(name) in wanted] + [-1]
        )

    def is_another_header(self, line: bytes) -> bool:
        """Whether `line` is a different header: it shares two names or more with this one."""
        cells = line.removeprefix(codecs.BOM_UTF8).split(bytes([self._separator]))
        names = [cell.strip(b'" ').lower() for cell in cells]
        return len(set(names) & set(self._header) - {b""}) > 1 and names != self._header

    def _fill(self, records: RawRecords, cells: Cells) -> None:
        _read_rows(records, self._separator, self._fields, cells)


@kernel
def _read_rows(records: RawRecords, separator: np.uint8, fields: Ints, cells: Cells) -> None:
    data, start, end, _ = records
    for row in range(len(start)):
        if not _read_row(data, start[row], end[row], separator, fields, cells, row):
            cells.faults[row] = MALFORMED


@inlined
def _read_row(
    data: Bytes, at: int, end: int, separator: np.uint8, fields: Ints, cells: Cells, row: int
) -> bool:
    """Read one row, and say if it is well formed. `fields` has the wanted columns, then -1."""
    width = len(cells.column_of) - 1
    column = wanted = 0
    while at <= end:
        while peek(data, at, end) == SPACE:
            at += 1
        if peek(data, at, end) == QUOTE:
            first, last = at + 1, quoted_cell_end(data, at + 1, end)
            at = find(data, last, end, separator)
            if last == end or skip_space(data, last + 1, at) < at:
                return False
        else:
            first = at
            at = last = at if peek(data, at, end) == separator else find(data, at, end, separator)
        if column == fields[wanted]:
            put(cells, column, row, first, last)
            wanted += 1
        elif column >= width and last > first:
            return False
        column += 1
        at += 1
    return True
