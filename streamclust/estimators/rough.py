"""Rough agglomerative clustering (Kumar, Radha Krishna, De and Bapi Raju, 2005)."""

from collections.abc import Iterable
from functools import cached_property
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from streamclust.cluster.graph.jaccard import JaccardGraph, Nodes, as_fraction, component_roots
from streamclust.cluster.graph.thresholds import THRESHOLDS, SweepRow, sweep_row, threshold_for
from streamclust.cluster.sets import NO_SET, Sets, distinct_sets
from streamclust.columns.arrays import Bools, Codes, Floats, Ints, offsets_of, ranges
from streamclust.estimators.base import SetClusterer
from streamclust.estimators.locking import locked
from streamclust.estimators.transactions import ItemCodes
from streamclust.estimators.validation import check_count

_PAIRS_PER_BLOCK = 4_000_000


class Matches(NamedTuple):
    rows: Ints
    similarities: Floats


class RoughClustering(SetClusterer):
    """Joins transactions that are similar, directly or through others.

    Two transactions are similar if the items they share are at least `threshold` of the items in
    either. The upper approximation of a group is every transaction similar to one of its members.
    Taking it again and again until it stops growing gives a cluster.

    Parameters
    ----------
    threshold : The least Jaccard similarity, above 0 and at most 1.
    n_clusters : If given, the threshold is instead the highest that leaves at most this many.
    min_length, max_length : A transaction with fewer or more distinct items is labelled -1.

    Attributes
    ----------
    labels_ : The labels of every transaction since `fit`, and not only of the last batch, because
        `partial_fit` may merge earlier clusters.
    threshold_ : The threshold in use.

    >>> model = RoughClustering(0.5).fit([["a", "b"], ["x"], ["a", "b", "c", "d"], ["c", "d"]])
    >>> model.labels_.tolist()
    [0, 1, 0, 0]
    >>> [step.tolist() for step in model.upper_approximations(0)]
    [[0, 2], [0, 2, 3]]
    """

    def __init__(
        self,
        threshold: float = 0.8,
        *,
        n_clusters: int | None = None,
        min_length: int = 1,
        max_length: int | None = None,
    ) -> None:
        self.threshold = threshold
        self.n_clusters = n_clusters
        self.min_length = min_length
        self.max_length = max_length

    @locked
    def fit(self, X: Any, y: Any = None) -> Self:
        check_scalar(self.threshold, "threshold", Real)
        codes = ItemCodes()
        sets, nodes = self._filtered(*distinct_sets(*codes.add(X)))
        count = check_count(self.n_clusters, len(nodes))
        threshold = self.threshold if count is None else threshold_for(sets, count)
        roots = component_roots(sets, threshold)
        first_rows = np.flatnonzero(np.diff(np.maximum.accumulate(nodes), prepend=NO_SET))
        self._codes, self.threshold_ = codes, threshold
        self._store = _Store(threshold, Nodes(sets, first_rows, roots), nodes)
        self._publish()
        return self

    @locked
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add transactions under the threshold in use. The clusters are those of one `fit`."""
        if not hasattr(self, "labels_"):
            return self.fit(X)
        sets, rows = self._filtered(*distinct_sets(*self._codes.add(X)))
        self._store = self._store.extended(*_sequences(sets, rows))
        self._publish()
        return self

    @locked
    def predict(self, X: Any) -> Ints:
        """The lowest-numbered cluster that each transaction would join, or -1."""
        check_is_fitted(self)
        sets, rows = self._filtered(*distinct_sets(*self._codes.find(X)))
        first_rows = np.append(self._store.graph.look_up(sets), -1)[rows]
        return np.where(first_rows < 0, -1, self.labels_[first_rows])

    def similarity_class(self, row: int) -> Ints:
        """The transactions that are similar to this one, itself included."""
        return self.upper_approximation([row])

    @locked
    def upper_approximation(self, rows: Iterable[int]) -> Ints:
        """The transactions that are similar to any of `rows`."""
        return np.flatnonzero(self._store.similar_to_any(self._mask(rows)))

    @locked
    def upper_approximations(self, row: int) -> list[Ints]:
        """The successive upper approximations of a transaction. The last is its cluster."""
        newest, reached = self._mask([row]), self._mask([])
        steps = []
        while (newest := self._store.similar_to_any(newest) & ~reached).any():
            reached |= newest
            steps.append(np.flatnonzero(reached))
        return steps

    @locked
    def lower_approximation(self, rows: Iterable[int]) -> Ints:
        """The transactions whose whole similarity class is among `rows`."""
        inside = self._mask(rows) & (self.labels_ >= 0)
        outskirts = self._store.similar_to_any(inside) & ~inside
        return np.flatnonzero(inside & ~self._store.similar_to_any(outskirts))

    @locked
    def boundary(self, rows: Iterable[int]) -> Ints:
        """The upper approximation without the lower."""
        rows = list(rows)
        return np.setdiff1d(self.upper_approximation(rows), self.lower_approximation(rows))

    @locked
    def most_similar(self, transaction: Iterable[Any], count: int = 10) -> Matches:
        """Up to `count` stored transactions that share items with this one, most similar first."""
        check_is_fitted(self)
        check_scalar(count, "count", Integral, min_val=1)
        query, _ = distinct_sets(*self._codes.find([transaction]))
        by_node = np.zeros(self._store.sets.size + 1)  # The last is for rows without a node.
        nodes, shared, either = self._store.overlaps(query)
        by_node[nodes] = shared / either
        similarities = by_node[self._store.row_nodes]
        rows = np.flatnonzero(similarities)
        rows = rows[np.argsort(-similarities[rows], kind="stable")[:count]]
        return Matches(rows, similarities[rows])

    @locked
    def sweep(self, thresholds: Iterable[float] = THRESHOLDS) -> list[SweepRow]:
        """The number of clusters and the largest one's share at other thresholds."""
        check_is_fitted(self)
        return [sweep_row(self._store.sets, threshold) for threshold in thresholds]

    def _filtered(self, sets: Sets, rows: Codes) -> tuple[Sets, Codes]:
        check_scalar(self.min_length, "min_length", Integral, min_val=0)
        kept = sets.lengths >= self.min_length
        if self.max_length is not None:
            check_scalar(self.max_length, "max_length", Integral, min_val=max(self.min_length, 1))
            kept &= sets.lengths <= self.max_length
        numbers = np.append(np.where(kept, np.cumsum(kept) - 1, NO_SET), NO_SET).astype(np.int32)
        return sets if kept.all() else sets.take(np.flatnonzero(kept)), numbers[rows]

    def _publish(self) -> None:
        roots = self._store.nodes.roots
        is_root = roots == np.arange(len(roots))
        self.labels_: Ints = np.append(np.cumsum(is_root)[roots] - 1, -1)[self._store.row_nodes]
        self.n_clusters_ = int(is_root.sum())

    def _mask(self, rows: Iterable[int]) -> Bools:
        check_is_fitted(self)
        mask = np.zeros(len(self.labels_), bool)
        for row in rows:
            if isinstance(row, bool) or not isinstance(row, Integral) or not 0 <= row < len(mask):
                raise ValueError(f"{row!r} is not a row number from 0 to {len(mask) - 1}")
            mask[row] = True
        return mask


class _Store:
    """The fitted transactions. Their indexes are built on first use, and are not pickled."""

    def __init__(self, threshold: float, nodes: Nodes, row_nodes: Codes) -> None:
        self.threshold, self.nodes, self.row_nodes = threshold, nodes, row_nodes
        self.sets = nodes.sets

    def __reduce__(self) -> tuple[Any, ...]:
        return _Store, (self.threshold, self.nodes, self.row_nodes)

    @cached_property
    def graph(self) -> JaccardGraph:
        return JaccardGraph.of(self.threshold, self.nodes)

    def extended(self, offsets: Ints, items: Codes) -> _Store:
        """The store with more transactions. It takes over this one's graph."""
        graph = self.graph
        del self.graph
        added, _ = graph.add(offsets, items, len(self.row_nodes) + np.arange(len(offsets) - 1))
        store = _Store(self.threshold, graph.nodes, np.concatenate([self.row_nodes, added]))
        store.graph = graph
        return store

    def overlaps(self, queries: Sets) -> tuple[Ints, Ints, Ints]:
        """Each pair of a query and a node that share items.

        Returns the pairs' nodes, the sizes of their intersections, and the sizes of their unions.
        """
        width = self._by_item.shape[0]
        matrix = _matrix(queries)
        matrix.resize(queries.size, width)
        shared = (matrix @ self._by_item).tocoo()
        either = queries.lengths[shared.row] + self.sets.lengths[shared.col] - shared.data
        return shared.col, shared.data, either

    def similar_to_any(self, rows: Bools) -> Bools:
        above, below = as_fraction(self.threshold)
        reached = np.zeros(self.sets.size + 1, bool)  # The last is for rows without a node.
        queries = np.setdiff1d(self.row_nodes[rows], [NO_SET])
        size = 1 + _PAIRS_PER_BLOCK // (1 + self.sets.size)
        for at in range(0, len(queries), size):
            nodes, shared, either = self.overlaps(self.sets.take(queries[at : at + size]))
            reached[nodes[shared * below >= either * above]] = True
        return reached[self.row_nodes]

    @cached_property
    def _by_item(self) -> Any:
        return _matrix(self.sets).T.tocsr()


def _matrix(sets: Sets) -> Any:
    shape = sets.size, sets.items.max(initial=0) + 1
    ones = np.ones(len(sets.items), np.int64)
    return csr_array((ones, sets.items, sets.offsets), shape, copy=True)


def _sequences(sets: Sets, rows: Codes) -> tuple[Ints, Codes]:
    """The set of each row as a sequence, which is empty for `NO_SET`."""
    starts = sets.offsets[rows]
    ends = np.where(rows == NO_SET, starts, sets.offsets[rows + 1])
    return offsets_of(ends - starts), sets.items[ranges(starts, ends)]
