"""Transactions as callers hold them, turned into sequences of item codes."""

import math
from collections.abc import Hashable, Iterable, Mapping
from itertools import chain, repeat
from typing import Any

import numpy as np

from streamclust.columns.arrays import Codes, Ints, offsets_of


class ItemCodes:
    """Numbers items of any hashable kind in order of first appearance.

    Transactions are an iterable of iterables of items, or a matrix with a column for each item:
    sparse, a numeric array or a data frame. A row of a matrix, or a mapping, has the items whose
    value is not zero.

    >>> offsets, items = ItemCodes().add([["/b", "/a"], [], {"/a": 1, "/c": 0}])
    >>> offsets.tolist(), items.tolist()
    ([0, 2, 2, 3], [0, 1, 1])
    """

    def __init__(self) -> None:
        self._codes: dict[Hashable, int] = {}

    @property
    def names(self) -> list[Hashable]:
        return list(self._codes)

    def add(self, transactions: Any) -> tuple[Ints, Codes]:
        """The offsets and codes of the transactions' items, new ones included."""
        offsets, names = _flatten(transactions)
        self._codes |= self._new_codes(offsets, names)
        return offsets, np.fromiter(map(self._codes.__getitem__, names), np.int32, len(names))

    def find(self, transactions: Any) -> tuple[Ints, Codes]:
        """As `add`, but the codes of new items hold for this call only."""
        offsets, names = _flatten(transactions)
        new = map(self._new_codes(offsets, names).get, names, repeat(0))
        return offsets, np.fromiter(
            map(self._codes.get, names, new, strict=False), np.int32, len(names)
        )

    def add_one(self, names: list[Any]) -> list[int]:
        """As `add`, for one transaction and without arrays."""
        try:
            return list(map(self._codes.__getitem__, names))
        except KeyError, TypeError:
            self._codes |= self._new_codes([0], names)
            return self.add_one(names)

    def find_one(self, names: list[Any]) -> list[int]:
        """As `find`, for one transaction and without arrays or repeats."""
        new = self._new_codes([0], names)
        return [new[name] if name in new else self._codes[name] for name in dict.fromkeys(names)]

    def _new_codes(self, offsets: Ints | list[int], names: list[Any]) -> dict[Hashable, int]:
        try:
            new = [name for name in dict.fromkeys(names) if name not in self._codes]
        except TypeError as error:
            raise ValueError(f"an item must be a name or a number: {error}") from None
        for name in new:
            if name is None or (isinstance(name, float) and math.isnan(name)):
                row = np.searchsorted(offsets, names.index(name), "right") - 1
                raise ValueError(f"row {row} has {name} as an item")
        return {name: code for code, name in enumerate(new, len(self._codes))}


def _flatten(transactions: Any) -> tuple[Ints, list[Any]]:
    is_array = isinstance(transactions, np.ndarray) and transactions.dtype.kind in "biuf"
    if is_array or hasattr(transactions, "tocsr") or hasattr(transactions, "columns"):
        offsets, names = _flatten_matrix(transactions)
    else:
        rows = [
            row if type(row) is list else items_of(row, f"row {number}")
            for number, row in enumerate(transactions)
        ]
        offsets = offsets_of(np.fromiter(map(len, rows), np.int64, len(rows)))
        names = list(chain.from_iterable(rows))
    if len(offsets) == 1:
        raise ValueError("there are no transactions")
    return offsets, names


def items_of(transaction: Any, place: str) -> list[Any]:
    """The items of one transaction."""
    if isinstance(transaction, Mapping):
        return [name for name, value in transaction.items() if value]
    if isinstance(transaction, set | frozenset):
        return sorted(transaction, key=repr)  # Their own order differs from run to run.
    if isinstance(transaction, str | bytes) or not isinstance(transaction, Iterable):
        raise ValueError(f"{place} is {transaction!r}, not a collection of items")
    return list(transaction)


def _flatten_matrix(matrix: Any) -> tuple[Ints, list[Any]]:
    from scipy.sparse import csr_array

    if len(matrix.shape) != 2:
        raise ValueError(f"a matrix of transactions has two dimensions, not {len(matrix.shape)}")
    names = np.arange(matrix.shape[1])
    if hasattr(matrix, "columns"):
        names = np.fromiter(matrix.columns, object)
        matrix = np.column_stack([_numbers(matrix[name], name) for name in names])
    rows = csr_array(matrix, dtype=np.float64, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    if (faulty := np.flatnonzero(~np.isfinite(rows.data))).size:
        row, column = np.searchsorted(rows.indptr, faulty[0], "right") - 1, rows.indices[faulty[0]]
        raise ValueError(f"row {row}, column {names.item(column)!r} is NaN or infinite")
    return rows.indptr.astype(np.int64), names[rows.indices].tolist()


def _numbers(column: Any, name: Any) -> Any:
    try:
        return np.asarray(column, np.float64)
    except TypeError, ValueError:
        raise ValueError(
            f"column {name!r} does not hold counts: pass a column of item lists on its own"
        ) from None
