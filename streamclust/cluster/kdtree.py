"""A k-d tree whose leaves hold up to `LANES` points side by side.

Searches go a leaf at a time: all its points walk the tree together, with a mask of those that are
still near. Rounding is monotonic, so what a box promises holds exactly for each point in it.
"""

from typing import NamedTuple

import numpy as np

from consumers.arrays import Floats, Ints
from consumers.jit import inlined, kernel
from streamclust.cluster.lanes import LANES, Lanes, larger, load, splat

ROOT = 0

# The children of a node are `child` and `child + 1`. A node with no `child` has a `leaf`.
_NODE = np.dtype([(name, np.int32) for name in ("parent", "child", "leaf", "start", "end")])


class Tree(NamedTuple):
    nodes: Ints  # Of `_NODE`. A child comes after its parent.
    lows: Floats  # The corners of each node's box.
    highs: Floats
    order: Ints  # The points' rows, such that a node has those from its `start` to its `end`.
    leaf_nodes: Ints
    columns: Floats  # Row `leaf * dimensions + axis` has that coordinate of the leaf's points.


def build_tree(points: Floats) -> Tree:
    """`points` is contiguous and not empty."""
    order = np.arange(len(points))
    nodes = np.zeros(len(points) // 4 + 1, _NODE)
    nodes = nodes[: _split_nodes(points, order, nodes)]
    leaf_nodes = np.flatnonzero(nodes["child"] == 0)
    leaf_nodes = leaf_nodes[np.argsort(nodes["start"][leaf_nodes])]
    nodes["leaf"][leaf_nodes] = np.arange(len(leaf_nodes))
    lows, highs = np.empty((2, len(nodes), points.shape[1]))
    columns = np.empty((len(leaf_nodes) * points.shape[1], LANES))
    tree = Tree(nodes, lows, highs, order, leaf_nodes, columns)
    _fill(tree, points)
    return tree


@inlined
def all_lanes(tree: Tree, node: int) -> int:
    """The mask of the lanes that a leaf's points fill."""
    return int((1 << (tree.nodes[node]["end"] - tree.nodes[node]["start"])) - 1)


@inlined
def to_point(tree: Tree, leaf: int, other: Tree, other_leaf: int, lane: int) -> Lanes:
    """The squared distances from the points of `leaf` to one point of `other_leaf`."""
    dimensions = tree.lows.shape[1]
    total = splat(0.0)
    for axis in range(dimensions):
        point = other.columns[np.uint64(other_leaf * dimensions + axis), np.uint64(lane)]
        gap = load(tree.columns, leaf * dimensions + axis) - splat(point)
        total = total + gap * gap
    return total


@inlined
def to_box(tree: Tree, leaf: int, other: Tree, node: int) -> Lanes:
    """The squared distances from the points of `leaf` to the nearest spot in a node's box."""
    dimensions = tree.lows.shape[1]
    total = splat(0.0)
    for axis in range(dimensions):
        points = load(tree.columns, leaf * dimensions + axis)
        below, above = (
            splat(other.lows[node, axis]) - points,
            points - splat(other.highs[node, axis]),
        )
        gap = larger(larger(below, above), splat(0.0))
        total = total + gap * gap
    return total


@inlined
def to_far_corner(tree: Tree, leaf: int, node: int) -> Lanes:
    """The squared distances from the points of `leaf` to the farthest spot in a node's box."""
    dimensions = tree.lows.shape[1]
    total = splat(0.0)
    for axis in range(dimensions):
        points = load(tree.columns, leaf * dimensions + axis)
        gap = larger(points - splat(tree.lows[node, axis]), splat(tree.highs[node, axis]) - points)
        total = total + gap * gap
    return total


@inlined
def _choose_cut(points: Floats, order: Ints, start: int, end: int) -> tuple[int, float]:
    """The axis with the most variance in a sample of the points, and their mean on it."""
    samples = 12 + (end - start) // 512
    step = (end - start) // samples
    best_axis, best_mean, most = 0, 0.0, -1.0
    for axis in range(points.shape[1]):
        origin = points[order[start], axis]
        total, squares = 0.0, 0.0
        for sample in range(1, samples):
            gap = points[order[start + sample * step], axis] - origin
            total += gap
            squares += gap * gap
        spread = squares - total * total / samples
        if spread > most:
            best_axis, best_mean, most = axis, origin + total / samples, spread
    return best_axis, best_mean


@inlined
def _partition(points: Floats, order: Ints, start: int, end: int) -> int:
    """Move the rows below a cut to the front, without branches. Returns where the rest begin."""
    axis, cut = _choose_cut(points, order, start, end)
    middle = np.uint64(start)
    for position in range(np.uint64(start), np.uint64(end)):
        row = order[position]
        order[position] = order[middle]
        order[middle] = row
        middle += np.uint64(points[np.uint64(row), np.uint64(axis)] < cut)
    # Any split is correct, since boxes are measured afterwards. This bounds depth and memory.
    least = max(LANES // 4, (end - start) // 64)
    return int(min(max(np.int64(middle), start + least), end - least))


@kernel
def _split_nodes(points: Floats, order: Ints, nodes: Ints) -> int:
    """Fill `nodes` but for their `leaf`, and rearrange `order`. Returns the number of nodes."""
    nodes[ROOT]["end"] = len(points)
    stack = np.zeros(len(nodes), np.int64)
    count, depth = 1, 1
    while depth:
        depth -= 1
        node = stack[depth]
        start, end = np.int64(nodes[node]["start"]), np.int64(nodes[node]["end"])
        if end - start > LANES:
            middle = _partition(points, order, start, end)
            nodes[node]["child"] = count
            left, right = nodes[count], nodes[count + 1]
            left["parent"], left["start"], left["end"] = node, start, middle
            right["parent"], right["start"], right["end"] = node, middle, end
            stack[depth], stack[depth + 1] = count + 1, count
            count += 2
            depth += 2
    return count


@kernel
def _fill(tree: Tree, points: Floats) -> None:
    """Fill the boxes and the columns. Spare lanes repeat the leaf's last point."""
    nodes, lows, highs, order, _, columns = tree
    dimensions = points.shape[1]
    for node in range(len(nodes) - 1, -1, -1):
        child, start, end = nodes[node]["child"], nodes[node]["start"], nodes[node]["end"]
        for axis in range(dimensions):
            if child:
                low = min(lows[child, axis], lows[child + 1, axis])
                high = max(highs[child, axis], highs[child + 1, axis])
            else:
                low, high = np.inf, -np.inf
                column = np.uint64(nodes[node]["leaf"] * dimensions + axis)
                for lane in range(LANES):
                    value = points[np.uint64(order[np.uint64(min(start + lane, end - 1))]), axis]
                    columns[column, lane] = value
                    low, high = min(low, value), max(high, value)
            lows[node, axis], highs[node, axis] = low, high
