"""Knows an order that is reported again, so that it counts once.

A confirmation page that is reloaded, or opened again next week, sends its purchase once more. An
order is known by its visitor and its id together, so every role gives the same answer.
"""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from streamclust.columns.arrays import Bools, Hashes
from streamclust.formats.catalog.usual import Kind
from streamclust.sessions.clicks import Clicks

REMEMBERED_ORDERS = 250_000


class SeenOrders:
    """The newest orders of a shard's closed sessions, as hashes that can't be read back."""

    def __init__(self) -> None:
        self._keys: dict[int, None] = {}  # A set that keeps its order.

    def repeats(self, clicks: Clicks, *, remember: bool) -> Bools:
        """Which clicks report an order that an earlier one of them, or a closed session, did."""
        repeats = np.zeros(len(clicks), np.bool_)
        if len(rows := np.flatnonzero(clicks.rows["order"])):
            keys = _keys(clicks.select(rows))
            is_first = np.zeros(len(rows), np.bool_)
            is_first[np.unique(keys, return_index=True)[1]] = True
            repeats[rows] = ~is_first | [key in self._keys for key in keys.tolist()]
            if remember:
                self.add(keys.tolist())
        return repeats

    def add(self, keys: Iterable[int]) -> None:
        self._keys |= dict.fromkeys(keys)
        if (excess := len(self._keys) - REMEMBERED_ORDERS) > REMEMBERED_ORDERS // 10:
            self._keys = dict.fromkeys(islice(self._keys, excess, None))

    def to_state(self) -> Hashes:
        return np.fromiter(self._keys, np.uint64, len(self._keys))


def _keys(clicks: Clicks) -> Hashes:
    # The steps of a checkout carry the order's id too. They must not use it up, in case one of them
    # comes before the event that is the outcome.
    rows = clicks.rows
    steps = np.where(rows["kind"] == Kind.ORDER, 0, clicks.names.hashes(seed=4)[rows["event"]])
    keys: Hashes = clicks.names.hashes(seed=5)[rows["visitor"]] ^ steps ^ rows["order"]
    return keys
