"""A sparse table of sums, which has a row only for the keys that occur."""

import numpy as np

from streamclust.columns.arrays import Bools, Codes, Floats, Ints
from streamclust.columns.jit import kernel
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import Vocabulary


class Cells:
    """Row `i` of `sums` belongs to row `i` of `keys`. Rows are in order of first use.

    >>> cells = Cells.empty(key_width=2)
    >>> cells.add(np.array([[7, 1], [7, 2], [7, 1]]), np.array([[1.0], [2], [4]]))
    >>> cells.keys.tolist(), cells.sums.tolist()
    ([[7, 1], [7, 2]], [[5.0], [2.0]])
    """

    def __init__(self, keys: Ints, sums: Floats) -> None:
        self.keys, self.sums = keys, sums
        self._index: Vocabulary | None = None  # Tables that are only read never need one.

    def __len__(self) -> int:
        return len(self.keys)

    @staticmethod
    def empty(key_width: int) -> Cells:
        return Cells(np.zeros((0, key_width), np.int64), np.zeros((0, 1)))

    @staticmethod
    def summed(keys: Ints, values: Floats) -> Cells:
        cells = Cells.empty(keys.shape[1])
        cells.add(keys, values)
        return cells

    def rows_of(self, keys: Ints, width: int = 1) -> Codes:
        """The row of each key. `sums` grows to have those rows, and at least `width` columns."""
        if self._index is None:
            self._index = Vocabulary(_as_strings(self.keys))
        rows = self._index.add(_as_strings(keys))
        if self._index.size > len(self) or width > self.sums.shape[1]:
            self.keys = self._index.names.data.view(np.int64).reshape(-1, keys.shape[1])
            old = self.sums
            self.sums = np.zeros((len(self), max(width, old.shape[1])))
            self.sums[: len(old), : old.shape[1]] = old
        return rows

    def add(self, keys: Ints, values: Floats) -> None:
        rows = self.rows_of(keys, values.shape[1])
        add_rows(self.sums, rows, np.ascontiguousarray(values))

    def where(self, chosen: Bools) -> Cells:
        """These rows, for reading: they may be shared with this table."""
        if chosen.all():
            return Cells(self.keys, self.sums)
        return Cells(self.keys.compress(chosen, axis=0), self.sums.compress(chosen, axis=0))


def _as_strings(keys: Ints) -> Strings:
    """Each row's bytes, so that a `Vocabulary` can number the rows."""
    data = np.require(keys, np.int64, ["C", "W"]).reshape(-1).view(np.uint8)
    return Strings.packed(data, np.arange(len(keys) + 1) * keys.shape[1] * 8)


@kernel
def add_rows(sums: Floats, rows: Codes, values: Floats) -> None:
    """Add each row of `values` to the row of `sums` that `rows` names, one after another."""
    for at in range(len(rows)):
        for column in range(values.shape[1]):
            sums[rows[at], column] += values[at, column]
