"""Helpers for weighted points that the numeric methods share: merging, sampling and scoring."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamclust.columns.arrays import Codes, Floats, Hashes, Ints
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.strings import mix, u64

NOISE = -1
LARGEST = 1e100  # Sums of the squares of larger numbers could overflow.

_SILHOUETTE_SAMPLE = 1500


class Merged(NamedTuple):
    points: Floats
    weights: Floats
    rows: Ints  # Where each of the given points went.


class Moments(NamedTuple):
    """A row for each cluster. An empty one has zeros."""

    weights: Floats
    means: Floats
    variances: Floats


def as_floats(values: ArrayLike) -> Floats:
    """`values` in the one layout that kernels are compiled for."""
    return np.require(values, np.float64, ["C", "W", "E"])


def merge_equal(points: Floats, weights: Floats) -> Merged:
    """Equal points as one, in order of first appearance, with the sum of their weights.

    >>> merge_equal(np.array([[5.0], [2.0], [5.0]]), np.ones(3)).weights.tolist()
    [2.0, 1.0]
    """
    points = np.add(points, 0.0, dtype=np.float64, order="C")  # Makes -0.0 the same bits as 0.0.
    rows = np.empty(len(points), np.int64)
    slots = np.zeros(2 << len(points).bit_length(), np.int32)
    count = _move_distinct_to_front(points.view(np.uint64), slots, rows)
    return Merged(points[:count], as_floats(np.bincount(rows, weights, count)), rows)


def in_fixed_order(points: Floats, weights: Floats) -> Merged:
    """As `merge_equal`, but sorted, so that random choices don't depend on the order of rows."""
    points, weights, rows = merge_equal(points, weights)
    order = np.lexsort(points.T)
    return Merged(points[order], weights[order], np.argsort(order)[rows])


def largest_first(clusters: Moments) -> Ints:
    """The clusters by falling weight, then by rising mean."""
    return np.lexsort((*clusters.means.T[::-1], -clusters.weights))


def number_by_size(points: Floats, weights: Floats, labels: Ints) -> tuple[Ints, Ints]:
    """The labels with 0 for the largest cluster, and the old number of each that has points."""
    clusters = moments(points, weights, labels, int(labels.max()) + 1)
    order = largest_first(clusters)
    return np.argsort(order)[labels], order[: np.count_nonzero(clusters.weights)]


def weighted_sample(weights: Floats, size: int, seed: int) -> Ints:
    """A stratified sample of `size` rows, in rising order. A heavy row may be drawn many times."""
    ends = np.cumsum(weights)
    marks = (np.arange(size) + np.random.default_rng(seed).random(size)) * (ends[-1] / size)
    rows: Ints = np.searchsorted(ends[:-1], marks, side="right")
    return rows


def capped_sample(weights: Floats, size: int, seed: int) -> tuple[Ints, Floats]:
    """At most `size` rows and their weights: all rows if they fit, or else a `weighted_sample`."""
    if len(weights) <= size:
        return np.arange(len(weights)), weights
    return weighted_sample(weights, size, seed), np.ones(size)


def moments(points: Floats, weights: Floats, labels: Ints, count: int) -> Moments:
    """The weight, mean and variance of `count` clusters. Noise is left out."""
    shape = (count, points.shape[1])
    result = Moments(np.zeros(count), np.zeros(shape), np.zeros(shape))
    labels = np.require(labels, np.int64, ["C", "W"])
    _fill_moments(as_floats(points), as_floats(weights), labels, result)
    return result


def renumber(labels: Ints) -> Ints:
    """The same clusters, numbered from 0 in order of first appearance.

    >>> renumber(np.array([7, -1, 3, 7])).tolist()
    [0, -1, 1, 0]
    """
    used, first = np.unique(labels[labels != NOISE], return_index=True)
    numbers = np.full(int(labels.max(initial=0)) + 2, NOISE)
    numbers[used[np.argsort(first)]] = np.arange(len(used))
    return numbers[labels]


def silhouette(
    points: Floats, weights: Floats, labels: Ints, seed: int = 0, stretch: Floats | None = None
) -> float:
    """The mean silhouette width, from -1 to 1, without noise. Large inputs are sampled.

    `stretch` multiplies the axes. If it has a row for each cluster, the distances from a point use
    the row of that point's cluster.
    """
    rows = np.flatnonzero((labels != NOISE) & (weights > 0))
    sampled, weights = capped_sample(weights[rows], _SILHOUETTE_SAMPLE, seed)
    rows = rows[sampled]
    points = as_floats(points[rows])
    if stretch is None:
        stretch = np.ones(points.shape[1])
    stretch = stretch[labels[rows]] if stretch.ndim == 2 else np.tile(stretch, (len(rows), 1))
    labels = renumber(labels[rows])
    sizes = np.bincount(labels, weights)
    if len(sizes) < 2:
        return -1.0
    sums = np.zeros((len(points), len(sizes)))
    _add_distances(points, as_floats(stretch), as_floats(weights), labels, sums)
    own = labels[:, None] == np.arange(len(sizes))
    peers = sizes[labels] - np.minimum(weights, 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        inside = sums[own] / peers
        outside = np.where(own, np.inf, sums / sizes).min(axis=1)
        widths = (outside - inside) / np.maximum(inside, outside)
    return float(np.average(np.nan_to_num(widths), weights=weights))


@inlined
def _same_row(bits: Hashes, left: int, right: int) -> bool:
    difference = u64(0)
    for axis in range(bits.shape[1]):
        difference |= bits[left, axis] ^ bits[right, axis]
    return bool(difference == 0)


@kernel
def _move_distinct_to_front(bits: Hashes, slots: Codes, rows: Ints) -> int:
    """Fill `rows` and count the distinct ones. A slot holds a distinct row plus one, or zero."""
    mask = u64(len(slots) - 1)
    for row in range(len(bits)):  # Hashing first lets the look-ups below overlap in memory.
        state = u64(0)
        for axis in range(bits.shape[1]):
            state = mix(state ^ bits[row, axis])
        rows[row] = state & mask
    count = 0
    for row in range(len(bits)):
        slot = u64(rows[row])
        while slots[slot] and not _same_row(bits, slots[slot] - 1, row):
            slot = (slot + u64(1)) & mask
        if not slots[slot]:
            for axis in range(bits.shape[1]):
                bits[count, axis] = bits[row, axis]
            count += 1
            slots[slot] = count
        rows[row] = slots[slot] - 1
    return count


@kernel
def _fill_moments(points: Floats, weights: Floats, labels: Ints, result: Moments) -> None:
    """Fill `result`. Sums are relative to a cluster's first point, so constants get variance 0."""
    totals, means, variances = result
    origins = np.empty(len(totals), np.int64)
    for row in range(len(points)):
        cluster, weight = labels[row], weights[row]
        if cluster == NOISE:
            continue
        if totals[cluster] == 0:
            origins[cluster] = row
        totals[cluster] += weight
        origin = origins[cluster]
        for axis in range(points.shape[1]):
            gap = points[row, axis] - points[origin, axis]
            means[cluster, axis] += weight * gap
            variances[cluster, axis] += weight * gap * gap
    for cluster in range(len(totals)):
        if totals[cluster] > 0:
            for axis in range(points.shape[1]):
                shift = means[cluster, axis] / totals[cluster]
                variance = variances[cluster, axis] / totals[cluster] - shift * shift
                means[cluster, axis] = points[origins[cluster], axis] + shift
                variances[cluster, axis] = variance if variance > 0 else 0.0


@kernel
def _add_distances(
    points: Floats, stretch: Floats, weights: Floats, labels: Ints, sums: Floats
) -> None:
    """Add to `sums` the weighted distances from each point to the points of each cluster."""
    for row in range(len(points)):
        for other in range(len(points)):
            square = 0.0
            for axis in range(points.shape[1]):
                gap = (points[row, axis] - points[other, axis]) * stretch[row, axis]
                square += gap * gap
            sums[row, labels[other]] += weights[other] * np.sqrt(square)
