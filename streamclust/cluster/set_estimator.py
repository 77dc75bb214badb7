"""The base of the estimators that cluster sets."""

from typing import Any

from sklearn.base import BaseEstimator, ClusterMixin


class SetClusterer(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """`X` is an iterable of iterables of items, or a matrix with a column for each item."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False  # Its checks would pass coordinates.
        tags.input_tags.sparse = tags.input_tags.dict = True
        return tags
