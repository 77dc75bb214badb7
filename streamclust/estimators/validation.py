"""Checks of what callers give the estimators. Each error names the row or column at fault."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import check_array, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from streamclust.cluster.points import LARGEST, as_floats
from streamclust.columns.arrays import Floats


def check_points(estimator: Any, X: Any, reset: bool) -> Floats:
    """`X` as finite floats. With `reset` its columns are remembered; later they must match."""
    if not reset:
        check_is_fitted(estimator)
    try:
        points = validate_data(estimator, X, reset=reset, dtype=np.float64, ensure_all_finite=False)
    except (TypeError, ValueError) as error:
        if "convert" in str(error) or hasattr(X, "columns"):
            _refuse_other_than_numbers(X)
        raise
    if not -LARGEST <= points.min() <= points.max() <= LARGEST:
        row, column = np.argwhere(~(np.abs(points) <= LARGEST))[0]
        value = "NaN" if np.isnan(points[row, column]) else f"{points[row, column]:g}"
        raise ValueError(f"{_place(X, row, column)} is {value}, which has no usable distance")
    return as_floats(points)


def check_weights(sample_weight: Any, count: int) -> Floats:
    """A weight for each of `count` rows: none negative, and not all zero."""
    if sample_weight is None:
        return np.ones(count)
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, ensure_all_finite=False)
    if weights.shape != (count,):
        raise ValueError(f"sample_weight has the shape {weights.shape}, but X has {count} rows")
    if (faulty := np.flatnonzero(~((weights >= 0) & (weights <= LARGEST)))).size:
        raise ValueError(f"sample_weight is {weights[faulty[0]]:g} in row {faulty[0]}")
    if not weights.any():
        raise ValueError("every sample_weight is zero")
    return as_floats(weights)


def check_count(n_clusters: Any, rows: int) -> int | None:
    """The number of clusters to find, or `None` for the method to choose."""
    if n_clusters is None or n_clusters == "auto":
        return None
    if not isinstance(n_clusters, int | np.integer) or n_clusters < 1:
        raise ValueError(f"n_clusters must be 'auto' or at least 1, not {n_clusters!r}")
    if n_clusters > rows:
        raise ValueError(f"n_clusters={n_clusters} is more than the rows, n_samples={rows}")
    return int(n_clusters)


def check_range(value: Any, name: str, least: float, most: float = np.inf) -> None:
    """Check that a number is within bounds. Unlike scikit-learn's check, this refuses NaN."""
    if not least <= check_scalar(value, name, Real) <= most:
        raise ValueError(f"{name} must be from {least:g} to {most:g}, not {value}")


def check_choice(value: Any, name: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def check_seed(random_state: Any) -> int:
    """A seed from any of scikit-learn's kinds of `random_state`."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))


def _refuse_other_than_numbers(X: Any) -> None:
    for (row, column), value in np.ndenumerate(np.atleast_2d(np.asarray(X, object))):
        try:
            float(value)
        except TypeError, ValueError:
            raise ValueError(f"{_place(X, row, column)} is {value!r}, not a number") from None


def _place(X: Any, row: int, column: int) -> str:
    return f"row {row}, column {repr(X.columns[column]) if hasattr(X, 'columns') else column}"
