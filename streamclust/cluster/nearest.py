"""The exact nearest of a fixed set of centres."""

from typing import NamedTuple

import numpy as np

from streamclust.cluster.lanes import (
    LANES,
    Lanes,
    aligned,
    first_lane,
    larger,
    least,
    load,
    nearest_lane,
    splat,
    store,
)
from streamclust.cluster.points import as_floats
from streamclust.columns.arrays import Codes, Floats, Ints
from streamclust.columns.jit import inlined, kernel


class _Blocks(NamedTuple):
    """Neighbouring centres in blocks of `LANES`, and the blocks' boxes in groups of `LANES`."""

    centres: Floats  # [block, dimension, lane]
    numbers: Codes  # [block, lane]
    lower: Floats  # [group, dimension, lane]
    upper: Floats
    size: int  # The number of centres. The last block is filled up with copies of its last.


class Nearest:
    """Finds the centre nearest to each point. It never changes, so threads may share it.

    >>> Nearest(np.array([[0.0], [10.0]])).find(np.array([[7.0], [1.0]])).tolist()
    [1, 0]
    """

    def __init__(self, centres: Floats) -> None:
        self._dimensions = centres.shape[1]
        self._blocks = _pack(np.asarray(centres, np.float64)) if len(centres) else None

    def find(self, points: Floats) -> Codes:
        """The row of the nearest centre for each point, or -1 if there are no centres."""
        points = as_points(points, self._dimensions)
        if self._blocks is None:
            return np.full(len(points), -1, np.int32)
        found = np.empty(len(points), np.int32)
        _find(self._blocks, points, found, np.empty((len(self._blocks.lower), LANES)))
        return found


def as_points(points: Floats, dimensions: int) -> Floats:
    """`points` in the one layout that kernels take."""
    points = as_floats(points)
    if points.ndim != 2 or points.shape[1] != dimensions:
        raise ValueError(f"expected rows of {dimensions} numbers, not the shape {points.shape}")
    return points


def _neighbours_first(centres: Floats, rows: Ints) -> Ints:
    """`rows` in the order of a k-d tree whose cuts fall between blocks."""
    if len(rows) <= LANES:
        return rows
    points = centres[rows]
    rows = rows[np.argsort(points[:, points.var(axis=0).argmax()], kind="stable")]
    cut = -(-len(rows) // (2 * LANES)) * LANES
    return np.concatenate([_neighbours_first(centres, part) for part in (rows[:cut], rows[cut:])])


def _pack(centres: Floats) -> _Blocks:
    def in_lanes(rows: Floats) -> Floats:
        rows = np.pad(rows, ((0, -len(rows) % LANES), (0, 0)), constant_values=np.inf)
        return aligned(rows.reshape(-1, LANES, rows.shape[1]).transpose(0, 2, 1))

    order = _neighbours_first(centres, np.arange(len(centres)))
    numbers = np.pad(order, (0, -len(order) % LANES), "edge").reshape(-1, LANES)
    blocks = centres[numbers]
    return _Blocks(
        aligned(blocks.transpose(0, 2, 1)),
        numbers.astype(np.int32),
        in_lanes(blocks.min(axis=1)),
        in_lanes(blocks.max(axis=1)),
        len(centres),
    )


@inlined
def _lane_of(values: Lanes, bound: float) -> int:
    """The first lane that is not above `bound`; lane 0 if there is none, as with NaN."""
    return int(first_lane(values <= splat(bound)) & (LANES - 1))


@inlined
def _bound_boxes(blocks: _Blocks, points: Floats, row: int, bounds: Floats) -> int:
    """Fill `bounds` with the squared distance to each block's box. Returns the nearest block."""
    nearest, lowest = 0, np.inf
    for group in range(len(bounds)):
        squares = splat(0.0)
        for dimension in range(points.shape[1]):
            point, at = splat(points[row, dimension]), group * points.shape[1] + dimension
            below, above = load(blocks.lower, at) - point, point - load(blocks.upper, at)
            gaps = larger(larger(below, above), splat(0.0))
            squares = squares + gaps * gaps
        store(bounds, group, squares)
        if least(squares) < lowest:
            lowest = least(squares)
            nearest = group * LANES + _lane_of(squares, lowest)
    return nearest


@kernel
def _find(blocks: _Blocks, points: Floats, found: Codes, bounds: Floats) -> None:
    for row in range(len(points)):
        first = _bound_boxes(blocks, points, row, bounds) if blocks.size > LANES else 0
        lane, best = nearest_lane(blocks.centres, first, blocks.size, points, row)
        found[row] = blocks.numbers[first, lane]
        if blocks.size <= LANES:
            continue
        bounds[first // LANES, first % LANES] = np.inf
        for group in range(len(bounds)):
            while best < np.inf and load(bounds, group) <= splat(best):
                lane = _lane_of(load(bounds, group), best)
                bounds[group, lane] = np.inf
                block = group * LANES + lane
                lane, gap = nearest_lane(blocks.centres, block, LANES, points, row)
                if gap < best:
                    best, found[row] = gap, blocks.numbers[block, lane]
