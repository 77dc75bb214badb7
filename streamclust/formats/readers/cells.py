"""What every reader gives: where in each record its fields are."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Bytes, Ints
from streamclust.columns.jit import inlined
from streamclust.columns.scan import BACKSLASH, QUOTE
from streamclust.columns.strings import Strings
from streamclust.columns.text import holds, survey, unescape_rows
from streamclust.formats.readers.missing import is_suspect, tidy
from streamclust.formats.records import RawRecords

# A reader's verdict on a record.
GOOD, MALFORMED, TOO_DEEP, TOO_LARGE = range(4)


class Cells(NamedTuple):
    """Where each field is in each record of a batch.

    A field is an index into the reader's `names`. It is given a column only once some record has
    it, so absent fields cost nothing.
    """

    data: Bytes
    spans: Ints  # By column: the start in each record, then the end. Both are 0 where absent.
    column_of: Ints  # By field, -1 for none; then, in the last place, the number of columns.
    suspect: Ints  # By column, whether it may hold padding or missing values: see `tidy`.
    faults: NDArray[np.int8]  # By record.
    is_ascii: bool  # If so, no column needs to be checked for UTF-8.

    @property
    def fields(self) -> list[int]:
        """The field in each column."""
        found = np.flatnonzero(self.column_of[:-1] >= 0)
        fields: list[int] = found[self.column_of[found].argsort()].tolist()
        return fields

    def column(self, index: int) -> Strings:
        """The text of a column, which has not yet been checked to be UTF-8."""
        return Strings(self.data, self.spans[index, 0], self.spans[index, 1])


def new_cells(data: Bytes, size: int, fields: int, capacity: int, is_ascii: bool) -> Cells:
    """Empty cells for `size` records, with room for `capacity` of so many `fields`."""
    column_of = np.full(fields + 1, -1)
    column_of[-1] = 0
    spans = np.empty((capacity, 2, size), np.int64)
    suspect, faults = np.zeros(capacity, np.int64), np.zeros(size, np.int8)
    return Cells(data, spans, column_of, suspect, faults, is_ascii)


@inlined
def put(cells: Cells, field: int, row: int, start: int, end: int) -> None:
    """Record where a field is in record `row`.

    If `spans` has no room for the field's column, the column is only counted. The reader then tries
    again with more room.
    """
    data, spans, column_of, suspect, _, _ = cells
    if column_of[field] < 0:
        column_of[field] = column_of[-1]
        column_of[-1] += 1
        if column_of[field] < len(spans):
            for other in range(spans.shape[2]):
                spans[column_of[field], 0, other] = spans[column_of[field], 1, other] = 0
    column = np.uint64(column_of[np.uint64(field)])
    if column < np.uint64(len(spans)):
        spans[column, 0, np.uint64(row)] = start
        spans[column, 1, np.uint64(row)] = end
        if start < end and is_suspect(data, start, end):
            suspect[column] = 1


class Reader(ABC):
    """Finds the fields `names` in records of one syntax. It may be shared between threads."""

    description: str  # The syntax, for a person.
    names: tuple[str, ...]
    escape: np.uint8 | None = BACKSLASH  # The byte that escapes begin with.
    doubles_quotes = False  # Whether two quotes stand for one, within a field that is quoted.
    is_log = False  # Logs hold the bytes that clients sent, which need not be text.
    is_local = False  # Whether numbers may have a decimal comma, as in tables with semicolons.
    is_keyed = False  # Whether each record names its own fields.
    stands_alone = True  # Whether a record can be read without its file's header.
    fallback: Reader | None = None  # For the records that this one finds malformed.
    _capacity = 12

    def read(self, records: RawRecords) -> Cells:
        """The text of each field, without its escapes and the space around it."""
        escape = QUOTE if self.doubles_quotes else self.escape
        has_escape, is_ascii = survey(records.data, escape or BACKSLASH)
        cells = self._locate(records, is_ascii)
        if escape and has_escape:
            cells = self._unescape(records, cells, escape)
        for column in cells.suspect.nonzero()[0].tolist():
            tidy(*cells.column(column))
        return cells

    def _locate(self, records: RawRecords, is_ascii: bool) -> Cells:
        while True:
            capacity = min(self._capacity, len(self.names))
            cells = new_cells(records.data, records.size, len(self.names), capacity, is_ascii)
            self._fill(records, cells)
            if cells.column_of[-1] <= capacity:
                return cells
            self._capacity = int(cells.column_of[-1])

    def _unescape(self, records: RawRecords, cells: Cells, escape: np.uint8) -> Cells:
        """Undo escapes in a copy of the buffer, as the records may be read again or sent on."""
        for column in range(cells.column_of[-1]):
            rows = np.flatnonzero(holds(cells.column(column), escape))
            if self.doubles_quotes:
                ends = cells.column(column).end[rows]
                is_quoted = records.data.take(ends, mode="clip") == QUOTE
                rows = rows[is_quoted & (ends < records.end[rows])]
            if len(rows):
                if cells.data is records.data:
                    cells = cells._replace(data=records.data.copy())
                unescape_rows(cells.column(column), rows, escape)
                cells.suspect[column] = 1
                if cells.is_ascii:
                    text = cells.column(column).take(rows).compact()
                    cells = cells._replace(is_ascii=survey(text.data, escape)[1])
        return cells

    @abstractmethod
    def _fill(self, records: RawRecords, cells: Cells) -> None: ...
