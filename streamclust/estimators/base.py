"""The bases of the scikit-learn estimators."""

from typing import Any

from sklearn.base import BaseEstimator, ClusterMixin

from streamclust.columns.arrays import Ints
from streamclust.estimators.locking import Lockable, locked


class Estimator(Lockable, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn clusterer that threads may share."""

    @locked
    def fit_predict(self, X: Any, y: Any = None, **kwargs: Any) -> Ints:
        """Fit, and return the labels of these rows even if another thread fits as well."""
        labels: Ints = super().fit_predict(X, y, **kwargs)
        return labels


class SetClusterer(Estimator):
    """A clusterer of transactions.

    `X` is an iterable of iterables of items, or a matrix with a column for each item.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False  # Or scikit-learn's checks would pass in points.
        tags.input_tags.sparse = tags.input_tags.dict = True
        return tags
