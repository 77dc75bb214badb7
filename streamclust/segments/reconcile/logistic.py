"""Fits a logistic regression to sparse inputs, and calibrates it.

SciPy and scikit-learn have solvers, but take longer to import than this takes to run.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from streamclust.columns.arrays import Bools, Floats
from streamclust.segments.labelling.chance import KNOTS
from streamclust.segments.labelling.moments import CONSTANT, Inputs, chances_of

_MAX_STEPS = 80
_MEMORY = 10
_SETTLED = 0.05  # A step that gains less log-likelihood than this is the last.
_TAIL = 2.0  # Beyond so many spreads the prior pulls no harder, so a strong effect keeps its size.
_SLOPE_SPREAD, _LEAST_SLOPE = 0.3, 0.1  # Of the calibration, between two knots.

type _Objective = Callable[[Floats], tuple[float, Floats]]


def fit_logistic(inputs: Inputs, outcomes: Bools, weights: Floats, spreads: Floats) -> Floats:
    """The likeliest coefficients, given how far from zero each is expected to lie.

    The prior is normal near zero and has exponential tails. A spread of zero leaves a coefficient
    out.
    """
    total, rate = weights.sum(), np.average(outcomes, weights=weights)
    squares = inputs.weighted_sums(weights, power=2)
    is_used = (spreads > 0) & (squares > 0)
    # The search is for coefficients of centred inputs, each in units of its rough standard error.
    # That takes a fraction of the steps.
    means = inputs.weighted_sums(weights) / total
    means[CONSTANT, 0] = 0
    means, spreads = means[is_used], spreads[is_used]
    scatter = np.maximum(squares[is_used] - total * means**2, 0)
    units = 1 / np.sqrt(rate * (1 - rate) * scatter + spreads**-2)

    def uncentred(point: Floats) -> Floats:
        coefficients = np.zeros(is_used.shape)
        coefficients[is_used] = point * units
        coefficients[CONSTANT, 0] += np.log(rate / (1 - rate)) - _dot(point * units, means)
        return coefficients

    def objective(point: Floats) -> tuple[float, Floats]:
        chances = chances_of(inputs.log_odds(uncentred(point)))
        errors, sizes = weights * (chances - outcomes), point * units / spreads
        roots = np.sqrt(1 + (sizes / _TAIL) ** 2)
        loss = _TAIL**2 * (roots - 1).sum() + _surprise(chances, outcomes, weights)
        slopes = inputs.weighted_sums(errors)[is_used] - errors.sum() * means
        return loss, (slopes + sizes / roots / spreads) * units

    return uncentred(_minimum(objective, np.zeros_like(units)))


def calibrate(log_odds: Floats, outcomes: Bools, weights: Floats) -> Floats:
    """The log-odds that the outcomes bear out at each of `KNOTS`, with straight lines between.

    Evidence does not add up for ever, as a regression has it: even a full cart is often left.
    """
    widths, middle = np.diff(KNOTS), np.average(log_odds, weights=weights * outcomes)

    def basis(points: Floats) -> Floats:
        """A row for a shift of the whole curve, and one for a change in each of its slopes."""
        low, high = KNOTS[:-1, None], KNOTS[1:, None]
        runs = points.clip(low, high) - np.clip(middle, low, high)
        return _SLOPE_SPREAD * np.vstack([np.ones(len(points)), runs])

    def objective(point: Floats) -> tuple[float, Floats]:
        chances = chances_of(log_odds + np.einsum("i,ij", point, rows))
        slopes = np.einsum("ij,j", rows, weights * (chances - outcomes)) + point
        return _surprise(chances, outcomes, weights) + _dot(point, point) / 2, slopes

    rows = basis(log_odds)
    point = _minimum(objective, np.zeros(1 + len(widths)))
    point[1:] = np.maximum(point[1:], (_LEAST_SLOPE - 1) / _SLOPE_SPREAD)
    return np.asarray(KNOTS + np.einsum("i,ij", point, basis(KNOTS)))


def _surprise(chances: Floats, outcomes: Bools, weights: Floats) -> float:
    return -_dot(weights, np.log(np.maximum(np.where(outcomes, chances, 1 - chances), 1e-300)))


def _minimum(objective: _Objective, point: Floats) -> Floats:
    """Limited-memory BFGS with backtracking, for a convex function that gives its gradient too."""
    loss, gradient = objective(point)
    history: deque[tuple[Floats, Floats]] = deque(maxlen=_MEMORY)
    for _ in range(_MAX_STEPS):
        step = -_newton_step(gradient, history)
        while (tried := objective(point + step))[0] > loss + 1e-4 * _dot(gradient, step):
            step /= 3
            if np.abs(step).max() < 1e-9:
                return point
        gain, turn = loss - tried[0], tried[1] - gradient
        point, (loss, gradient) = point + step, tried
        if _dot(step, turn) <= 0 or (gain < _SETTLED and len(history) == _MEMORY):
            break
        history.append((step, turn))
    return point


def _newton_step(gradient: Floats, history: deque[tuple[Floats, Floats]]) -> Floats:
    """The gradient over the curvature, as estimated from the last steps and how it turned."""
    if not history:
        return gradient / max(float(np.abs(gradient).max()), 1)
    shares = []
    for step, turn in reversed(history):
        shares.append(_dot(step, gradient) / _dot(step, turn))
        gradient = gradient - shares[-1] * turn
    step, turn = history[-1]
    gradient = gradient * (_dot(step, turn) / _dot(turn, turn))
    for (step, turn), share in zip(history, reversed(shares), strict=True):
        gradient += (share - _dot(turn, gradient) / _dot(step, turn)) * step
    return gradient


def _dot(left: Floats, right: Floats) -> float:
    """BLAS would sum in an order that depends on its number of threads."""
    return float(np.einsum("i,i", left, right))
