"""scikit-learn estimators for points. All take `sample_weight`, and label noise -1."""

from typing import Any, Literal, Self, get_args

import numpy as np

from streamclust.cluster.hierarchy import Linkage
from streamclust.cluster.methods import METHODS, Options
from streamclust.cluster.nearest import Nearest
from streamclust.cluster.projected import Distance, ProjectedFit, ProjectedRules, fit_projected
from streamclust.columns.arrays import Floats, Ints
from streamclust.estimators.base import Estimator
from streamclust.estimators.locking import locked
from streamclust.estimators.validation import (
    check_choice,
    check_count,
    check_points,
    check_range,
    check_seed,
    check_weights,
)

Count = int | Literal["auto"] | None

MAX_QUADRATIC_ROWS = 15_000  # Their distances take 1.8 GB.


class Clusterer(Estimator):
    """The base of the estimators for points. A subclass gives `_fit` and `_label`.

    Rows of zero weight take no part in a fit, and are labelled as new ones would be.
    """

    _only_reads_points = False  # If so, `_fit` may be given the caller's own array, to save a copy.

    @locked
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        points = check_points(self, X, reset=True)
        weights = check_weights(sample_weight, len(points))
        used = weights > 0
        if self._only_reads_points and used.all():
            self.labels_ = self._fit(points, weights)
        else:
            self.labels_ = np.empty(len(points), np.int64)
            self.labels_[used] = self._fit(points[used], weights[used])
            self.labels_[~used] = self._label(points[~used])
        self.n_clusters_ = int(self.labels_.max()) + 1
        return self

    def predict(self, X: Any) -> Ints:
        return self._label(check_points(self, X, reset=False))

    def _fit(self, points: Floats, weights: Floats) -> Ints:
        raise NotImplementedError

    def _label(self, points: Floats) -> Ints:
        raise NotImplementedError


def check_quadratic(rows: int, method: str) -> None:
    if METHODS[method].quadratic and rows > MAX_QUADRATIC_ROWS:
        raise ValueError(
            f"{method} compares every pair, so it takes {MAX_QUADRATIC_ROWS:,} rows at most, not "
            f"{rows:,}: run it on a CF-tree's leaves with Birch(method={method!r})"
        )


def run_method(method: str, points: Floats, weights: Floats, options: Options) -> tuple[Ints, Any]:
    check_quadratic(len(points), method)
    found = METHODS[method].run(points, weights, options)
    return found.labels, found.detail


class ProjectedClustering(Clusterer):
    """Finds clusters that are each tight in their own few features, whatever their units.

    Parameters
    ----------
    n_clusters : How many to start from; one may lose all its points. "auto" picks by silhouette.
    distance : "likelihood" compares a cluster's normal density in its subspace with that of all
        the points. "euclidean" is the plain distance there, which favours small subspaces.
    min_relevance : A feature is in a cluster's subspace if its relevance, which is
        `1 - cluster variance / overall variance`, is at least this.
    variance_floor : The least variance that the likelihood assumes, as a share of the overall one.
    prior : Whether the likelihood favours large clusters.
    min_share : A cluster with less of the weight is noise.
    init : A label for each row to start from, instead of k-means.

    Attributes
    ----------
    relevance_, subspaces_, cluster_centers_ : A row for each cluster, a column for each feature.

    >>> sessions = [[2, 40, 0, 0], [1, 30, 0, 0], [10, 420, 6, 1], [12, 600, 8, 1], [9, 300, 3, 0]]
    >>> model = ProjectedClustering(distance="euclidean", init=[0, 0, 1, 1, 1]).fit(sessions)
    >>> model.relevance_.round(3).tolist()
    [[0.987, 0.999, 1.0, 1.0], [0.921, 0.687, 0.588, 0.074]]
    """

    def __init__(
        self,
        n_clusters: Count = "auto",
        *,
        distance: Distance = "likelihood",
        min_relevance: float = 0.5,
        variance_floor: float = 0.02,
        prior: bool = True,
        min_share: float = 0.0,
        init: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.distance = distance
        self.min_relevance = min_relevance
        self.variance_floor = variance_floor
        self.prior = prior
        self.min_share = min_share
        self.init = init
        self.random_state = random_state

    def _fit(self, points: Floats, weights: Floats) -> Ints:
        rules, seed = self._rules(), check_seed(self.random_state)
        if self.init is None:
            options = Options(check_count(self.n_clusters, len(points)), rules=rules, seed=seed)
            labels, fit = run_method("projected", points, weights, options)
        else:
            start = np.asarray(self.init)
            if start.shape != weights.shape:
                raise ValueError(f"init needs {len(points)} labels: one for each row with weight")
            start = np.unique(start, return_inverse=True)[1]
            fit, labels = fit_projected(points, weights, start, rules, seed)
        self._projection: ProjectedFit = fit
        self.relevance_, self.subspaces_ = fit.relevance[: fit.count], fit.subspaces[: fit.count]
        self.cluster_centers_ = fit.means[: fit.count]
        return labels

    def _label(self, points: Floats) -> Ints:
        return self._projection.label(points)

    def scores(self, X: Any) -> Floats:
        """Each row's log-likelihood ratio, or minus its squared distance, in each cluster."""
        points = check_points(self, X, reset=False)
        return self._projection.scores(points)[:, : self._projection.count]

    def _rules(self) -> ProjectedRules:
        check_choice(self.distance, "distance", get_args(Distance))
        check_range(self.min_relevance, "min_relevance", 0, 1)
        check_range(self.variance_floor, "variance_floor", 1e-12, 1)
        check_range(self.min_share, "min_share", 0, 1)
        return ProjectedRules(
            self.distance, self.min_relevance, self.variance_floor, self.prior, self.min_share
        )


class _AroundCenters(Clusterer):
    _method: str

    def __init__(self, n_clusters: Count = "auto", *, random_state: Any = 0) -> None:
        self.n_clusters = n_clusters
        self.random_state = random_state

    def _fit(self, points: Floats, weights: Floats) -> Ints:
        count = check_count(self.n_clusters, len(points))
        options = Options(count, seed=check_seed(self.random_state))
        labels, (self.cluster_centers_,) = run_method(self._method, points, weights, options)
        return labels

    def _label(self, points: Floats) -> Ints:
        return Nearest(self.cluster_centers_).find(points).astype(np.int64)


class KMeans(_AroundCenters):
    """The best of ten runs of scikit-learn's k-means. "auto" picks the count by silhouette.

    >>> KMeans(2).fit([[1, 1], [2, 1], [4, 3], [5, 4]]).cluster_centers_.tolist()
    [[1.5, 1.0], [4.5, 3.5]]
    """

    _method = "kmeans"


class KMedoids(_AroundCenters):
    """Partitioning around medoids (PAM), by the `kmedoids` package. Each centre is a real row.

    >>> KMedoids(2).fit([[1], [2], [3], [10], [11], [40]]).cluster_centers_.tolist()
    [[3.0], [40.0]]
    """

    _method = "kmedoids"


class _Hierarchical(Clusterer):
    n_clusters: Count
    height: float | None

    def _fit_tree(self, method: str, points: Floats, weights: Floats) -> Ints:
        count = check_count(self.n_clusters, len(points))
        if self.height is not None:
            check_range(self.height, "height", 0)
            if count is not None:
                raise ValueError("give n_clusters or height, not both")
        labels, self.dendrogram_ = run_method(method, points, weights, Options(count, self.height))
        self._points, self._labels = points, labels
        return labels

    def _label(self, points: Floats) -> Ints:
        return self._labels[Nearest(self._points).find(points)]


class Agglomerative(_Hierarchical):
    """Joins the two closest clusters again and again, and cuts the tree by count or by height.

    A new point takes the label of the nearest fitted one.

    Attributes
    ----------
    dendrogram_ : Has `heights`, SciPy's linkage matrix `merges`, `cut(count)` and `cut_at(height)`.

    >>> model = Agglomerative(height=1.5, linkage="single").fit([[0], [1], [5], [7]])
    >>> model.labels_.tolist(), model.dendrogram_.cut(2).tolist()
    ([0, 0, 1, 2], [0, 0, 1, 1])
    """

    def __init__(
        self,
        n_clusters: Count = "auto",
        *,
        linkage: Linkage = "average",
        height: float | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.linkage = linkage
        self.height = height

    def _fit(self, points: Floats, weights: Floats) -> Ints:
        check_choice(self.linkage, "linkage", get_args(Linkage))
        return self._fit_tree(self.linkage, points, weights)


class Diana(_Hierarchical):
    """Splits clusters from the top down. Otherwise it is like `Agglomerative`.

    >>> Diana(2).fit([[0], [1], [5], [7]]).dendrogram_.heights.tolist()
    [1.0, 2.0, 7.0]
    """

    def __init__(self, n_clusters: Count = "auto", *, height: float | None = None) -> None:
        self.n_clusters = n_clusters
        self.height = height

    def _fit(self, points: Floats, weights: Floats) -> Ints:
        return self._fit_tree("diana", points, weights)
