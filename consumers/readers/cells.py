"""What every reader gives: where in each record its fields are."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumers.arrays import Bytes, Ints
from consumers.jit import inlined
from consumers.readers.nothing import is_suspect, tidy
from consumers.records import RawRecords
from consumers.scan import BACKSLASH
from consumers.strings import Strings

# A reader's verdict on a record.
GOOD, MALFORMED, TOO_DEEP = range(3)


class Cells(NamedTuple):
    """A field takes a column only once a record has it, so absent fields cost nothing."""

    data: Bytes
    spans: Ints  # By column: the start in each record, then the end. Both are 0 where absent.
    column_of: Ints  # By field, -1 for none; then, in the last place, the number of columns.
    suspect: Ints  # By column, whether it needs tidying.
    faults: NDArray[np.int8]  # By record.

    @property
    def fields(self) -> list[int]:
        """The field in each column."""
        found = np.flatnonzero(self.column_of[:-1] >= 0)
        fields: list[int] = found[self.column_of[found].argsort()].tolist()
        return fields

    def column(self, index: int) -> Strings:
        """Not yet unescaped, nor known to be UTF-8."""
        return Strings(self.data, self.spans[index, 0], self.spans[index, 1])


@inlined
def put(cells: Cells, field: int, row: int, start: int, end: int) -> None:
    """Note a field's place. Columns beyond those of `spans` are only counted."""
    data, spans, column_of, suspect, _ = cells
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
    is_log = False  # Logs hold the bytes that clients sent, which need not be text.
    is_local = False  # Whether it is what spreadsheets write where the comma marks decimals.
    is_keyed = False  # Whether each record names its own fields.
    stands_alone = True  # Whether a record can be read without its file's header.
    fallback: Reader | None = None  # For the records that this one finds malformed.
    _capacity = 12

    def read(self, records: RawRecords) -> Cells:
        while True:
            capacity = min(self._capacity, len(self.names))
            column_of = np.full(len(self.names) + 1, -1)
            column_of[-1] = 0
            spans = np.empty((capacity, 2, records.size), np.int64)
            faults = np.zeros(records.size, np.int8)
            cells = Cells(records.data, spans, column_of, np.zeros(capacity, np.int64), faults)
            self._fill(records, cells)
            if column_of[-1] <= capacity:
                for column in cells.suspect.nonzero()[0].tolist():
                    tidy(*cells.column(column))
                return cells
            self._capacity = int(column_of[-1])

    @abstractmethod
    def _fill(self, records: RawRecords, cells: Cells) -> None: ...
