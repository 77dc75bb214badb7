"""Chooses how many segments there are, and where a full run starts from.

A run starts from the segments before it, so that they last. A split or a merge has to describe the
sessions clearly better, and unless the gain is beyond doubt, twice in a row. A behaviour that only
the newest sessions show gets a segment at once, long before it weighs enough for that.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streamclust.cluster.points import NOISE, moments
from streamclust.columns.arrays import Bools, Floats, Ints
from streamclust.columns.jit import kernel

START_COUNT, _FEWEST, MAX_COUNT = 5, 2, 11  # Numbers of segments, not counting the bounces.
_INFANT_SESSIONS = 200  # With fewer sessions, the count is simply `START_COUNT`.
YOUNG_SESSIONS = 3000  # With fewer sessions, a smaller gain is enough to change the segments.

# The variance, as a share of the site's, of a group that is just worth telling from its neighbour.
_GRAIN = 0.3
_YOUNG_MARGIN, _MARGIN = 0.04, 0.12  # What a change must gain, in nats a session.
_LUCK = 1.3  # Chance alone can gain this much, divided by the root of the number of sessions.
_BEYOND_DOUBT = 2.0  # A gain of this many margins needs no second reconcile to confirm it.
_MIN_SHARE, _MIN_SPLIT_SHARE = 0.002, 0.02

# A segment that holds most visits says little about any. So it costs extra for each part that it
# has beyond these shares: of all the visits, and of those of several pages.
_CROWDED_SHARES, _CROWDING = (0.55, 0.37), 8.0

_MIN_NEWCOMERS = 30
_NEWCOMER_GROWTH = 5.0  # How many times commoner a new behaviour is than it used to be.
_SEEDS = 64
_PASSES = 8


class Summary(NamedTuple):
    """The sessions as weighted points. `choose` takes a few thousand: the leaves of a CF-tree."""

    points: Floats
    weights: Floats
    oldest: Floats  # The part of each weight that is from the oldest sessions.
    newest: Floats
    deep: Floats  # The part that is from sessions of several pages.


class Choice(NamedTuple):
    """Where the full run starts from."""

    labels: Ints | None  # The cluster of each point, or `None` to start from the old clusters.
    size: int  # The number of clusters.
    proposed: bool  # A change would have gained, and the next run may confirm that.
    has_newcomers: bool = False  # The only change is a last cluster, for a new behaviour.
    must_gain: float | None = None  # If set, the change is undone unless it gains this in the run.


class _Partition(NamedTuple):
    centers: Floats
    labels: Ints
    shares: Floats
    spread: float  # The mean squared distance to the centres.
    crowding: float

    @property
    def cost(self) -> float:
        """The nats that it takes to name a session's cluster, then its place in that cluster."""
        naming = -(self.shares * np.log(self.shares)).sum()
        return float(self.spread / (2 * _GRAIN) + naming + self.crowding)


def choose(summary: Summary, before: Ints, count: int | None, proposed: bool) -> Choice:
    """Choose the clusters that a full run starts from.

    `before` is each point's cluster so far. A `count` fixes the number of clusters. `proposed` says
    that the reconcile before already saw evidence for a change.
    """
    sessions, is_first = summary.weights.sum(), before.max() == NOISE
    before = np.zeros_like(before) if is_first else before
    sizes, means, _ = moments(summary.points, summary.weights, before, int(before.max()) + 1)
    centers = means[sizes >= _MIN_SHARE * sessions]
    may_grow = not (count or is_first) and len(centers) < MAX_COUNT
    if may_grow and (grown := _with_newcomers(summary, centers)) is not None:
        return Choice(grown, len(centers) + 1, False, has_newcomers=True)

    start = _settled(summary, centers)
    is_young, luck = sessions < YOUNG_SESSIONS, _LUCK / np.sqrt(sessions)
    is_infant = is_first or sessions < _INFANT_SESSIONS
    wanted = count or (START_COUNT if is_infant else min(len(start.centers), MAX_COUNT))
    current = _resized(summary, start, wanted)
    if is_young or is_first:  # A poor start can hold two clusters where one belongs.
        current = _improved(current, lambda found: _swaps(summary, found), luck)[0]
    gain, margin = 0.0, _YOUNG_MARGIN + luck if is_young else _MARGIN
    if not count and sessions >= _INFANT_SESSIONS:
        needed = margin if proposed or is_young or is_first else margin * _BEYOND_DOUBT
        current, gain = _improved(current, lambda found: _resizings(summary, found), needed)
    choice = Choice(current.labels, len(current.centers), bool(gain >= margin))
    if is_first or wanted != np.count_nonzero(sizes):
        return choice
    return choice._replace(labels=None) if current is start else choice._replace(must_gain=margin)


def cost_of(summary: Summary, labels: Ints) -> float:
    """The description length of a clustering, in nats a session. Lower is better."""
    sizes, centers, variances = moments(
        summary.points, summary.weights, labels, int(labels.max()) + 1
    )
    shares = sizes / sizes.sum()
    spread = float(shares @ variances.sum(axis=1))
    return _Partition(centers, labels, shares[sizes > 0], spread, _crowding(summary, labels)).cost


def _crowding(summary: Summary, labels: Ints) -> float:
    excess = 0.0
    for weights, most in zip((summary.weights, summary.deep), _CROWDED_SHARES, strict=True):
        excess += max(np.bincount(labels + 1, weights).max() / max(weights.sum(), 1) - most, 0)
    return _CROWDING * excess


def _improved(
    current: _Partition, moves: Callable[[_Partition], Iterable[_Partition]], needed: float
) -> tuple[_Partition, float]:
    """Repeat the best move while it gains `needed`. Also returns the gain of the move not made."""
    while True:
        best = min(moves(current), key=lambda it: it.cost, default=current)
        if current.cost - best.cost < needed:
            return current, current.cost - best.cost
        current = best


def _resized(summary: Summary, current: _Partition, count: int) -> _Partition:
    """With `count` clusters, unless there are too few distinct points."""
    while len(current.centers) > count:
        current = min(_merges(summary, current), key=lambda it: it.cost)
    while len(current.centers) < count and (options := list(_splits(summary, current, 0.0))):
        current = min(options, key=lambda split: split.spread)
    return current


def _resizings(summary: Summary, current: _Partition) -> Iterator[_Partition]:
    if len(current.centers) < MAX_COUNT:
        yield from _splits(summary, current, _MIN_SPLIT_SHARE)
    if len(current.centers) > _FEWEST:
        yield from _merges(summary, current)


def _swaps(summary: Summary, current: _Partition) -> Iterator[_Partition]:
    """One cluster is split, and then any one is given up."""
    if splits := list(_splits(summary, current, _MIN_SPLIT_SHARE)):
        yield from _merges(summary, min(splits, key=lambda split: split.spread))


def _settled(summary: Summary, centers: Floats) -> _Partition:
    """The partition that a few passes of k-means reach from `centers`, less empty clusters."""
    centers, labels = centers.copy(), np.zeros(len(summary.weights), np.int64)
    sizes = np.zeros(len(centers))
    spread = _settle(summary, centers, labels, sizes) / sizes.sum()
    shares = sizes[sizes > 0] / sizes.sum()
    labels = (np.cumsum(sizes > 0) - 1)[labels]
    return _Partition(centers[sizes > 0], labels, shares, spread, _crowding(summary, labels))


def _splits(summary: Summary, current: _Partition, min_share: float) -> Iterator[_Partition]:
    """Each cluster cut across its longest axis."""
    for cluster, center in enumerate(current.centers):
        members = np.flatnonzero(current.labels == cluster)
        gaps, weights = summary.points[members] - center, summary.weights[members]
        variances, axes = np.linalg.eigh(np.einsum("pa,pb->ab", gaps * weights[:, None], gaps))
        step = axes[:, -1] * np.sqrt(max(variances[-1], 0) / weights.sum())
        is_crowded = current.crowding > 0 and cluster == current.shares.argmax()
        # A cut through the middle may leave all the sessions of several pages on one side.
        for middle in (center, center + step, center - step) if is_crowded else (center,):
            centers = np.vstack([current.centers, middle + step])
            centers[cluster] = middle - step
            split = _settled(summary, centers)
            if len(split.shares) == len(centers) and split.shares[[cluster, -1]].min() >= min_share:
                yield split


def _merges(summary: Summary, current: _Partition) -> Iterator[_Partition]:
    """Each cluster given up, so that its points go to the others."""
    for cluster in range(len(current.centers)):
        yield _settled(summary, np.delete(current.centers, cluster, axis=0))


def _with_newcomers(summary: Summary, centers: Floats) -> Ints | None:
    """Labels with one more cluster, if the newest sessions gather where few did before."""
    points, _, oldest, newest, _ = summary
    if min(oldest.sum(), newest.sum()) < _MIN_NEWCOMERS:
        return None
    distances = _squared_distances(points, centers)
    misfit, expected = distances.min(axis=1), oldest * (newest.sum() / oldest.sum())
    labels = distances.argmin(axis=1)
    for cluster in range(len(centers)):  # Skip the clusters that are new themselves.
        misfit[labels == cluster] *= not is_new(summary, labels == cluster)
    seeds = np.argsort(-(newest - expected) * misfit, kind="stable")[:_SEEDS]
    relief = np.maximum(misfit[:, None] - _squared_distances(points, points[seeds]), 0)
    members = relief[:, np.einsum("p,ps->s", newest - expected, relief).argmax()] > 2 * _GRAIN
    return np.where(members, len(centers), labels) if is_new(summary, members) else None


def is_new(summary: Summary, members: Bools) -> bool:
    """Whether these points are far commoner among the newest sessions than among the oldest."""
    _, weights, oldest, newest, _ = summary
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
    """Run a few passes of k-means, which update `centers` and fill `labels` and `sizes`.

    Returns the weighted sum of squared distances.
    """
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
