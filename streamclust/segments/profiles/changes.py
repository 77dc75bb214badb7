"""Finds what differs between two periods by more than chance.

Every figure is a mean over some sessions, so one test serves for all. Its threshold allows for the
number of figures, so that steady traffic has any claim at all in at most one comparison of 20.
"""

from collections.abc import Collection, Iterator, Mapping
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from streamclust.columns.arrays import Floats
from streamclust.segments.profiles.sums import Sums
from streamclust.segments.profiles.totals import (
    BOUNCES,
    CONVERTED,
    SESSIONS,
    STEP,
    VALUE,
    VALUE_SQUARED,
)

type Measure = Literal["sessions", "bounce_rate", "conversion", "value", "share", "continued"]

_FALSE_ALARMS = 0.05
_LEAST_CHANGE = 0.05  # Relative. On a busy site every hair's breadth is beyond chance.
# The normal approximation needs about this many of the rarer case in each period. Values have a
# long tail, so they need more.
_LEAST_EXPECTED, _LEAST_FOR_VALUES = 5, 30
_LEAST_FREEDOM = 6  # With fewer days, how much they vary among themselves is not known.


class Change(NamedTuple):
    kind: str  # "site", "step", "segment" or "interest".
    id: int | None  # For a step, its place in the funnel, from 0.
    measure: Measure
    before: float
    now: float


class _Series(NamedTuple):
    """Figures whose mean is `total / size`. Each array has a row for a figure, a column a day."""

    figures: list[tuple[str, int | None, Measure]]
    size: Floats
    total: Floats
    squares: Floats  # The sum of the squares of what `total` sums.
    cases: Floats  # How many of the `size` add anything to the `total`.


def changes(
    now: Sums, before: Sums, ids: Mapping[str, Collection[int]], *, are_whole: bool
) -> list[Change]:
    """The changes in the site, the funnel and these `ids` by kind, the surest first.

    The numbers of visits are compared only if both periods `are_whole`.
    """
    new, old = (_all_series(sums, ids, are_whole) for sums in (now, before))
    with np.errstate(divide="ignore", invalid="ignore"):
        means = [it.total.sum(axis=1) / it.size.sum(axis=1) for it in (new, old)]
        scores = _scores(new, old, *means)
    tested = max(int(np.count_nonzero(~np.isnan(scores))), 1)
    is_sure = scores > NormalDist().inv_cdf(1 - _FALSE_ALARMS / 2 / tested)
    found = np.flatnonzero(is_sure & (abs(means[0] - means[1]) >= _LEAST_CHANGE * abs(means[1])))
    surest_first: list[int] = found[np.argsort(-scores[found], kind="stable")].tolist()
    return [
        Change(*new.figures[at], float(means[1][at]), float(means[0][at])) for at in surest_first
    ]


def _scores(new: _Series, old: _Series, new_mean: Floats, old_mean: Floats) -> Floats:
    """How many standard deviations each figure moved, or NaN if there is too little to tell."""
    counts = np.array([new.size.sum(axis=1), old.size.sum(axis=1)])
    count, total, squares, cases = (
        one.sum(axis=1) + other.sum(axis=1) for one, other in zip(new[1:], old[1:], strict=True)
    )
    measures = np.array([measure for _, _, measure in new.figures])
    # The visits of a day are a Poisson count, whose variance is its mean.
    is_count, is_value, mean = measures == "sessions", measures == "value", total / count
    variance = np.where(is_count, mean, squares / count - mean**2)
    rarer = np.where(is_count | is_value, cases, np.minimum(cases, count - cases))
    expected = rarer * counts.min(axis=0) / count
    is_enough = expected >= np.where(is_value, _LEAST_FOR_VALUES, _LEAST_EXPECTED)
    spread = (1 / counts).sum(axis=0)
    squared = (new_mean - old_mean) ** 2 / spread
    by_sessions = np.sqrt(squared / variance)

    # Real days differ by more than their visits' luck: there are weekends, and mailings. So a
    # change must also stand out from how the days vary within each period, by Student's t.
    freedom = sum(np.count_nonzero(it.size, axis=1) - 1 for it in (new, old))
    scatter = sum(
        np.nansum((it.total - it.size * own[:, None]) ** 2 / it.size, axis=1)
        for it, own in ((new, new_mean), (old, old_mean))
    )
    by_days = np.sqrt((freedom - 0.5) * np.log1p(squared / scatter))  # Its normal equivalent.
    scores = np.where(freedom >= _LEAST_FREEDOM, np.fmin(by_sessions, by_days), by_sessions)
    return np.where(is_enough & (variance > 0), scores, np.nan)


def _all_series(sums: Sums, ids: Mapping[str, Collection[int]], with_sessions: bool) -> _Series:
    figures, *tables = zip(*_series(sums, ids, with_sessions), strict=True)
    return _Series([it for some in figures for it in some], *map(np.concatenate, tables))


def _series(
    sums: Sums, ids: Mapping[str, Collection[int]], with_sessions: bool
) -> Iterator[_Series]:
    def rate(kind: str, labels: list[int], measure: Measure, of: Floats, hits: Floats) -> _Series:
        figures = [(kind, None if kind == "site" else label, measure) for label in labels]
        return _Series(figures, np.broadcast_to(of, hits.shape), hits, hits, hits)

    site = sums.by_day("bounce", [0, 1]).sum(axis=0, keepdims=True)
    visits, funnel = site[..., SESSIONS], site[0, :, STEP:].T
    if with_sessions:
        yield rate("site", [0], "sessions", np.ones(1), visits)
    yield rate("site", [0], "bounce_rate", visits, site[..., BOUNCES])
    yield rate("step", [*range(len(sums.steps))], "continued", funnel[:-1], funnel[1:])
    for kind, labels in {"site": [0], **{kind: sorted(it) for kind, it in ids.items()}}.items():
        table = site if kind == "site" else sums.by_day(kind, labels)
        if kind != "site":
            yield rate(kind, labels, "share", visits, table[..., SESSIONS])
        conversion = rate(kind, labels, "conversion", table[..., SESSIONS], table[..., CONVERTED])
        yield conversion
        yield conversion._replace(
            figures=[(kind, label, "value") for _, label, _ in conversion.figures],
            total=table[..., VALUE],
            squares=table[..., VALUE_SQUARED],
        )
