"""A mixture that is updated online and refitted now and then, for callers of the library."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from streamclust.cluster.mixture.fit import Mixture, OnlineMixture, fit_mixture
from streamclust.cluster.sets import SetTable
from streamclust.columns.arrays import Codes, Floats, Ints

_REMEMBERED = 100_000  # Distinct sets, and the most sessions between fits.


class MixtureStream:
    """Refits whenever the sessions have grown by half. An interest keeps its number if it can."""

    def __init__(self, count: int | None, seed: int) -> None:
        self._count, self._seed = count, seed
        self._table = SetTable()
        self._seen, self._due = 0, 1
        self.online = OnlineMixture(fit_mixture(self._table.sets))

    def learn(self, offsets: Ints, items: Codes) -> None:
        """Take sessions one after another."""
        while len(offsets) > self._due - self._seen:
            cut = self._due - self._seen
            self.online.learn(offsets[: cut + 1], items)
            self.refit(offsets[: cut + 1], items)
            offsets = offsets[cut:]
        self._remember(offsets, items)
        self.online.learn(offsets, items)

    def refit(self, offsets: Ints, items: Codes) -> None:
        """Take sessions all at once, and fit them with the remembered ones."""
        self._remember(offsets, items)
        sets, old = self._table.sets, self.online.mixture
        new = fit_mixture(sets, self._count, old, self._seed)
        overlap = np.zeros((old.count + 1, new.count + 1))  # The last are for -1.
        labels = (mixture.assign(sets.offsets, sets.items)[0] for mixture in (old, new))
        np.add.at(overlap, tuple(labels), sets.weights)
        order = continuing_order(overlap[:-1, :-1])
        columns = new.counts[:, order], new.priors[order], new.sizes[order]
        self.online = OnlineMixture(Mixture(new.items, *columns))
        self._due = self._seen + min(1 + self._seen // 2, _REMEMBERED)
        if sets.size > _REMEMBERED:
            self._table = SetTable(sets.take(np.arange(sets.size - _REMEMBERED, sets.size)))

    def _remember(self, offsets: Ints, items: Codes) -> None:
        self._seen += len(self._table.add(offsets, items))


def continuing_order(likeness: Floats) -> Ints:
    """An order of the new clusters that gives each the number of a similar old one.

    `likeness` has a row for each old cluster and a column for each new one.
    """
    places = likeness.shape[1]
    square = np.pad(likeness[:places], ((0, max(places - len(likeness), 0)), (0, 0)))
    order: Ints = linear_sum_assignment(square, maximize=True)[1]
    return order
