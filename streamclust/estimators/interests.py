"""The mixture of multinomials as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from streamclust.cluster.mixture.stream import MixtureStream
from streamclust.columns.arrays import Codes, Floats, Ints
from streamclust.estimators.base import SetClusterer
from streamclust.estimators.locking import locked
from streamclust.estimators.numeric import Count
from streamclust.estimators.transactions import ItemCodes
from streamclust.estimators.validation import check_count, check_seed


class InterestMixture(SetClusterer):
    """Groups transactions by what they are about: each interest has its own odds for each item.

    A transaction with no known item is labelled -1.

    Parameters
    ----------
    n_clusters : The number of interests. "auto" finds up to 30, and keeps those that raise the
        held-out likelihood enough. There are never more than there are distinct transactions.

    Attributes
    ----------
    labels_ : The labels of the transactions in the last call of `fit` or `partial_fit`.
    weights_ : Each interest's share of the transactions.
    items_ : The items that are modelled.
    components_ : A row for each interest, with the probability of each of `items_` in it.

    >>> model = InterestMixture().fit(50 * [["tent", "stove"]] + 50 * [["skis", "wax"]])
    >>> sorted(model.top_items(2)[model.predict([["wax"]])[0]])
    ['skis', 'wax']
    """

    def __init__(self, n_clusters: Count = "auto", *, random_state: Any = 0) -> None:
        self.n_clusters = n_clusters
        self.random_state = random_state

    @locked
    def fit(self, X: Any, y: Any = None) -> Self:
        codes = ItemCodes()
        offsets, items = codes.add(X)
        return self._start(codes, offsets, items, check_count(self.n_clusters, len(offsets) - 1))

    @locked
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Update the interests online. They are refitted whenever the input has grown by half."""
        if not hasattr(self, "labels_"):
            codes, count = ItemCodes(), check_count(self.n_clusters, np.iinfo(np.int64).max)
            return self._start(codes, *codes.add(X), count)
        offsets, items = self._codes.add(X)
        self._stream.learn(offsets, items)
        return self._publish(offsets, items)

    @locked
    def predict(self, X: Any) -> Ints:
        check_is_fitted(self)
        return self._mixture.assign(*self._codes.find(X))[0].astype(np.int64)

    @locked
    def predict_proba(self, X: Any) -> Floats:
        """The probability of each interest, which is its prior if no item is known."""
        check_is_fitted(self)
        return self._mixture.probabilities(*self._codes.find(X))

    @locked
    def top_items(self, count: int = 10) -> list[list[Any]]:
        """The commonest items of each interest."""
        check_is_fitted(self)
        ranked = np.argsort(-self.components_, axis=1, kind="stable")[:, :count]
        return [
            [self.items_[column] for column in columns if shares[column]]
            for shares, columns in zip(self.components_, ranked, strict=True)
        ]

    def _start(self, codes: ItemCodes, offsets: Ints, items: Codes, count: int | None) -> Self:
        self._codes, self._stream = codes, MixtureStream(count, check_seed(self.random_state))
        self._stream.refit(offsets, items)
        return self._publish(offsets, items)

    def _publish(self, offsets: Ints, items: Codes) -> Self:
        mixture, names = self._stream.online.mixture, self._codes.names
        self._mixture, self.n_clusters_ = mixture, mixture.count
        self.labels_ = mixture.assign(offsets, items)[0].astype(np.int64)
        self.weights_ = mixture.sizes / mixture.sizes.sum()
        self.items_ = [names[code] for code in mixture.items]
        counts = mixture.counts.T.astype(np.float64)
        self.components_ = counts / counts.sum(axis=1, keepdims=True).clip(min=1e-300)
        return self
