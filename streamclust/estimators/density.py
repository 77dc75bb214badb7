"""DBSCAN and OPTICS as scikit-learn estimators."""

from numbers import Real
from typing import Any, Literal, Self, get_args

import numpy as np
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from streamclust.cluster.density.dbscan import fit_dbscan
from streamclust.cluster.density.dbscan_sets import fit_set_dbscan
from streamclust.cluster.methods import Options
from streamclust.cluster.nearest import Nearest
from streamclust.cluster.points import NOISE
from streamclust.cluster.sets import distinct_sets
from streamclust.columns.arrays import Bools, Floats, Ints
from streamclust.estimators.base import Estimator
from streamclust.estimators.locking import locked
from streamclust.estimators.numeric import Clusterer, run_method
from streamclust.estimators.transactions import ItemCodes
from streamclust.estimators.validation import check_choice, check_points, check_weights

Metric = Literal["euclidean", "jaccard"]


def _check_density(eps: float | None, min_samples: float | None) -> None:
    for name, value in (("eps", eps), ("min_samples", min_samples)):
        if value is not None and not 0 < check_scalar(value, name, Real) < np.inf:
            raise ValueError(f"{name} must be a finite number above 0, not {value}")


class DBSCAN(Estimator):
    """Finds dense regions of any shape, with scikit-learn's labels but in linear memory.

    A new point takes the lowest-numbered cluster that has a core point within eps, or else -1.

    Parameters
    ----------
    eps : The radius of a neighbourhood. `None` takes the smallest that leaves at most 10% of the
        weight as noise and at most 8 clusters.
    min_samples : The weight within eps that makes a point core. `None` takes 1% of the total
        weight, and at least 10.
    metric : With "jaccard", `X` is an iterable of iterables of items or a matrix with a column
        for each item, and eps is below 1. A row without items is noise.

    Attributes
    ----------
    core_sample_indices_ : The core rows. Any other row is a border point, or noise if labelled -1.
    eps_, min_samples_ : The values in use.

    >>> DBSCAN(1.1, 2).fit_predict([[0], [1], [2], [3], [9]]).tolist()
    [0, 0, 0, 0, -1]
    >>> DBSCAN(0.5, 2, metric="jaccard").fit_predict([["a", "b"], ["z"], ["a"]]).tolist()
    [0, -1, 0]
    """

    def __init__(
        self,
        eps: float | None = None,
        min_samples: float | None = None,
        *,
        metric: Metric = "euclidean",
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric

    @locked
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        check_choice(self.metric, "metric", get_args(Metric))
        _check_density(self.eps, self.min_samples)
        self._fit: Any
        if self.metric == "jaccard":
            labels, core = self._fit_sets(X, sample_weight)
        else:
            points = check_points(self, X, reset=True)
            weights = check_weights(sample_weight, len(points))
            self._fit, labels, core = fit_dbscan(points, weights, self.eps, self.min_samples)
        self.labels_, self.core_sample_indices_ = labels, np.flatnonzero(core)
        self.eps_, self.min_samples_ = self._fit.eps, self._fit.min_samples
        self.n_clusters_ = int(labels.max()) + 1
        return self

    def predict(self, X: Any) -> Ints:
        check_is_fitted(self)
        if self.metric == "jaccard":
            sets, rows = distinct_sets(*self._codes.find(X))
            return np.append(self._fit.label(sets), NOISE)[rows]
        labels: Ints = self._fit.label(check_points(self, X, reset=False))
        return labels

    def _fit_sets(self, X: Any, sample_weight: Any) -> tuple[Ints, Bools]:
        self._codes = ItemCodes()
        sets, rows = distinct_sets(*self._codes.add(X))
        weights = np.bincount(rows + 1, check_weights(sample_weight, len(rows)))[1:]
        sets = sets._replace(weights=weights.astype(np.float64))
        self._fit, labels, core = fit_set_dbscan(sets, self.eps, self.min_samples)
        return np.append(labels, NOISE)[rows], np.append(core, False)[rows]


class OPTICS(Clusterer):
    """Orders the points so that DBSCAN's clusters at every eps are valleys of one curve.

    A new point takes the label of the nearest core point within eps, or else -1.

    Parameters
    ----------
    eps : The radius at which the ordering is cut to give `labels_`. `None` chooses as in `DBSCAN`.
    min_samples : As in `DBSCAN`.

    Attributes
    ----------
    ordering_ : Has the `order` of the rows, each row's `reachability` and `core_distances`, and
        `cut_at(eps)`, which gives the labels at another radius.
    eps_, min_samples_ : The values in use.

    >>> model = OPTICS(eps=3, min_samples=2).fit([[0], [1], [3], [4], [20]])
    >>> model.labels_.tolist(), model.ordering_.cut_at(1.5).tolist()
    ([0, 0, 0, 0, -1], [0, 0, 1, 1, -1])
    """

    def __init__(self, eps: float | None = None, min_samples: float | None = None) -> None:
        self.eps = eps
        self.min_samples = min_samples

    def _fit(self, points: Floats, weights: Floats) -> Ints:
        _check_density(self.eps, self.min_samples)
        options = Options(eps=self.eps, min_samples=self.min_samples)
        labels, detail = run_method("optics", points, weights, options)
        self.ordering_, self.eps_, self.min_samples_ = detail
        core = self.ordering_.core_distances <= self.eps_
        self._cores, self._clusters = points[core], labels[core]
        return labels

    def _label(self, points: Floats) -> Ints:
        if not len(self._cores):
            return np.full(len(points), NOISE)
        nearest = Nearest(self._cores).find(points)
        within = np.linalg.norm(points - self._cores[nearest], axis=1) <= self.eps_
        return np.where(within, self._clusters[nearest], NOISE)
