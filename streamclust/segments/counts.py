"""Chooses how many segments there are, and where a full run starts from.

A run starts from the segments before it, so that they last. A split or a merge has to describe the
sessions clearly better, and unless the gain is beyond doubt, twice in a row. A behaviour that only
the newest sessions show gets a segment at once, long before it weighs enough for that.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from consumers.arrays import Bools, Floats, Ints
from consumers.jit import kernel
from streamclust.cluster.points import NOISE, moments

START_COUNT = 4  # These two leave out the bounces.
MAX_COUNT = 11
YOUNG_SESSIONS = 3000  # Close calls are settled while the segments rest on fewer.

# The variance, as a share of the site's, of a group that is just worth telling from its neighbour.
_GRAIN = 0.3
_MARGIN = 0.12  # What a change must gain, in nats a session. In youth it only has to beat luck.
_LUCK = 1.3  # What that can gain, times the root of the number of sessions.
_BEYOND_DOUBT = 2.0  # Margins.
_MIN_SHARE, _MIN_SPLIT_SHARE = 0.002, 0.03

_MIN_NEWCOMERS = 30
_NEWCOMER_GROWTH = 5.0  # How many times commoner a new behaviour is than it used to be.
_SEEDS = 64
_PASSES = 8


class Summary(NamedTuple):
    """The sessions as a few thousand weighted points, such as the leaves of a CF-tree."""

    points: Floats
    weights: Floats
    oldest: Floats  # The part of each weight that is from the oldest sessions.
    newest: Floats


class Choice(NamedTuple):
    labels: Ints | None  # Of the summary's points, unless the clusters stay as they were.
    count: int
    proposed: bool  # A change would have gained, and the next run may confirm that.
    has_newcomers: bool = False  # The only change is a last cluster, for a new behaviour.


class _Partition(NamedTuple):
    centers: Floats
    labels: Ints
    shares: Floats
    cost: float  # The nats that it takes to name a session's cluster, then its place in it.


def choose(summary: Summary, before: Ints, count: int | None, proposed: bool) -> Choice:
    """`before` is each point's cluster so far. A `count` leaves only the start to choose."""
    fewest, most = count or START_COUNT, count or MAX_COUNT
    sessions = summary.weights.sum()
    known = np.zeros_like(before) if before.max() == NOISE else before
    sizes, means, _ = moments(summary.points, summary.weights, known, known.max() + 1)
    centers = means[sizes >= _MIN_SHARE * sessions]
    if fewest <= len(centers) < most and (grown := _with_newcomers(summary, centers)) is not None:
        return Choice(grown, len(centers) + 1, False, has_newcomers=True)

    is_young = sessions < YOUNG_SESSIONS
    margin = _LUCK / np.sqrt(sessions) if is_young else _MARGIN
    needed = margin if proposed or is_young else margin * _BEYOND_DOUBT
    current, gain = _settled(summary, centers), 0.0
    has_changed = known is not before or len(centers) < np.count_nonzero(sizes)
    for _ in range(2 * most):
        size = len(current.centers)
        options = [
            *(_splits(summary, current, size < fewest) if size < most else ()),
            *(_merges(summary, current) if size > fewest else ()),
        ]
        if is_young and fewest <= size <= most:  # A poor start can hold two where one belongs.
            merged = min(_merges(summary, current), key=_cost, default=current)
            options += _splits(summary, merged, False) if merged is not current else ()
        best = min(options, key=_cost, default=current)
        gain = current.cost - best.cost
        if best is current or (fewest <= size <= most and gain < needed):
            break
        current, has_changed = best, True
    labels = current.labels if has_changed else None
    return Choice(labels, len(current.centers), bool(margin <= gain < needed))


def _cost(partition: _Partition) -> float:
    return partition.cost


def _settled(summary: Summary, centers: Floats) -> _Partition:
    centers, labels = centers.copy(), np.zeros(len(summary.weights), np.int64)
    sizes = np.zeros(len(centers))
    spread = _settle(summary, centers, labels, sizes) / sizes.sum()
    shares = sizes[sizes > 0] / sizes.sum()
    cost = spread / (2 * _GRAIN) - (shares * np.log(shares)).sum()
    return _Partition(centers[sizes > 0], (np.cumsum(sizes > 0) - 1)[labels], shares, cost)


def _splits(summary: Summary, current: _Partition, any_size: bool) -> Iterator[_Partition]:
    """Each cluster cut across its longest axis."""
    for cluster, center in enumerate(current.centers):
        members = np.flatnonzero(current.labels == cluster)
        gaps, weights = summary.points[members] - center, summary.weights[members]
        variances, axes = np.linalg.eigh(np.einsum("pa,pb->ab", gaps * weights[:, None], gaps))
        step = axes[:, -1] * np.sqrt(max(variances[-1], 0) / weights.sum())
        centers = np.vstack([current.centers, center + step])
        centers[cluster] -= step
        split = _settled(summary, centers)
        if len(split.centers) == len(centers) and (
            any_size or split.shares[[cluster, -1]].min() >= _MIN_SPLIT_SHARE
        ):
            yield split


def _merges(summary: Summary, current: _Partition) -> Iterator[_Partition]:
    """Each cluster given up, so that its points go to the others."""
    for cluster in range(len(current.centers) if len(current.centers) > 1 else 0):
        yield _settled(summary, np.delete(current.centers, cluster, axis=0))


def _with_newcomers(summary: Summary, centers: Floats) -> Ints | None:
    """Labels with one more cluster, if the newest sessions gather where few did before."""
    points, _, oldest, newest = summary
    if min(oldest.sum(), newest.sum()) < _MIN_NEWCOMERS:
        return None
    distances = _squared_distances(points, centers)
    misfit, expected = distances.min(axis=1), oldest * (newest.sum() / oldest.sum())
    seeds = np.argsort(-(newest - expected) * misfit, kind="stable")[:_SEEDS]
    relief = np.maximum(misfit[:, None] - _squared_distances(points, points[seeds]), 0)
    members = relief[:, np.einsum("p,ps->s", newest - expected, relief).argmax()] > 2 * _GRAIN
    labels = np.where(members, len(centers), distances.argmin(axis=1))
    return labels if is_new(summary, members) else None


def is_new(summary: Summary, members: Bools) -> bool:
    """Whether these points are far commoner among the newest sessions than among the oldest."""
    _, weights, oldest, newest = summary
    expected = oldest[members].sum() * newest.sum() / oldest.sum()
    return bool(
        newest[members].sum() >= max(_MIN_NEWCOMERS, _NEWCOMER_GROWTH * expected)
        and weights[members].sum() >= 2 * _MIN_SHARE * weights.sum()
    )


def _squared_distances(points: Floats, centers: Floats) -> Floats:
    distances = np.zeros((len(points), len(centers)))
    for axis in range(points.shape[1]):
        distances += (points[:, axis, None] - centers[:, axis]) ** 2
    return distances


@kernel
def _settle(summary: Summary, centers: Floats, labels: Ints, sizes: Floats) -> float:
    """A few passes of k-means, which fill the last three. Returns the sum of squared distances."""
    points, weights, spread = summary.points, summary.weights, 0.0
    for _ in range(_PASSES):
        sums, spread = np.zeros(centers.shape), 0.0
        sizes.fill(0.0)
        for row in range(len(points)):
            best, least = 0, np.inf
            for center in range(len(centers)):
                distance = 0.0
                for axis in range(points.shape[1]):
                    distance += (points[row, axis] - centers[center, axis]) ** 2
                best, least = center if distance < least else best, min(distance, least)
            labels[row] = best
            spread += weights[row] * least
            sizes[best] += weights[row]
            for axis in range(points.shape[1]):
                sums[best, axis] += weights[row] * points[row, axis]
        for center in range(len(centers)):
            for axis in range(points.shape[1] if sizes[center] else 0):
                centers[center, axis] = sums[center, axis] / sizes[center]
    return spread
