"""What every reader gives: where in each record its fields are."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumers.arrays import Ints
from consumers.jit import inlined
from consumers.records import RawRecords

# A reader's verdict on a record.
GOOD, MALFORMED, TOO_DEEP = range(3)


class Cells(NamedTuple):
    """A field takes a column only once a record has it, so absent fields cost nothing."""

    spans: Ints  # By column: the start in each record, then the end. Both are 0 where absent.
    column_of: Ints  # By field, -1 for none; then, in the last place, the number of columns.
    faults: NDArray[np.int8]  # By record.

    @property
    def fields(self) -> list[int]:
        """The field in each column."""
        found = np.flatnonzero(self.column_of[:-1] >= 0)
        fields: list[int] = found[self.column_of[found].argsort()].tolist()
        return fields


@inlined
def put(cells: Cells, field: int, row: int, start: int, end: int) -> None:
    """Note a field's place. Columns beyond those of `spans` are only counted."""
    spans, column_of, _ = cells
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


class Reader(ABC):
    """Finds the fields `names` in records of one syntax. It may be shared between threads."""

    description: str  # The syntax, for a person.
    names: tuple[str, ...]
    escapes: Literal["backslash", "quotes", "none"] = "backslash"
    is_log = False  # Logs hold the bytes that clients sent, which need not be text.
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
            cells = Cells(spans, column_of, np.zeros(records.size, np.int8))
            self._fill(records, cells)
            if column_of[-1] <= capacity:
                return cells
            self._capacity = int(column_of[-1])

    @abstractmethod
    def _fill(self, records: RawRecords, cells: Cells) -> None: ...
