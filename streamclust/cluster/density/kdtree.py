"""A k-d tree whose leaves hold up to `LANES` points, laid out for vector arithmetic.

A search takes a leaf at a time: all its points walk the tree together, with a bit mask of those
that are still in range. Rounding is monotonic, so a distance to a node's box is an exact bound on
the distances to the points in it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streamclust.cluster.lanes import LANES, Lanes, greatest, larger, least, load, splat
from streamclust.columns.arrays import Floats, Ints, Records, as_bytes
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.threads import on_every_core

ROOT = 0

# The children of a node are `child` and `child + 1`. A node with no `child` has a `leaf`.
_NODE = np.dtype(
    [(name, np.int32) for name in ("parent", "child", "leaf", "start", "end", "depth")]
)
_POINTS_PER_TASK = 16_384
_LEAVES_PER_TASK = 512


class Tree(NamedTuple):
    nodes: Records  # Of `_NODE`. A child comes after its parent.
    lows: Floats  # The corners of each node's box.
    highs: Floats
    order: Ints  # The points' rows, such that a node has those from its `start` to its `end`.
    height: int  # The greatest depth of a node.
    leaf_nodes: Ints
    columns: Floats  # Row `leaf * dimensions + axis` has that coordinate of the leaf's points.


def build_tree(points: Floats) -> Tree:
    """The tree of `points`, which must be contiguous and not empty."""
    order = np.arange(len(points))
    nodes = _split(points, order)
    leaf_nodes = np.flatnonzero(nodes["child"] == 0)
    leaf_nodes = leaf_nodes[np.argsort(nodes["start"][leaf_nodes])]
    nodes["leaf"][leaf_nodes] = np.arange(len(leaf_nodes))
    lows, highs = np.empty((2, len(nodes), points.shape[1]))
    columns = np.empty((len(leaf_nodes) * points.shape[1], LANES))
    tree = Tree(nodes, lows, highs, order, int(nodes["depth"].max()), leaf_nodes, columns)
    for_leaves(_fill_leaves, tree, points)
    _fill_boxes(tree)
    return tree


def for_leaves(work: Callable[..., None], tree: Tree, *arguments: Any) -> None:
    """Call `work(tree, *arguments, first, last)` for runs of leaves, on every core."""
    count = len(tree.leaf_nodes)
    runs = [(at, min(at + _LEAVES_PER_TASK, count)) for at in range(0, count, _LEAVES_PER_TASK)]
    on_every_core(lambda run: work(tree, *arguments, *run), runs)


def _split(points: Floats, order: Ints) -> Records:
    """Build the nodes. The top of the tree is split first, and then its branches in parallel."""

    def grow(root: Records, largest: int) -> Records:
        nodes = np.zeros((root["end"] - root["start"]) // 4 + 1, _NODE)
        nodes[ROOT] = root
        return nodes[: _split_nodes(points, order, nodes, largest)]

    root = np.zeros((), _NODE)
    root["end"] = len(points)
    top = grow(root, max(_POINTS_PER_TASK, len(points) // 3))
    tips = np.flatnonzero(top["child"] == 0).tolist()
    parts, count = [top], len(top)
    branches = on_every_core(lambda tip: grow(top[tip], LANES), tips)
    for tip, branch in zip(tips, branches, strict=True):
        branch["child"][branch["child"] > 0] += count - 1
        branch["parent"] = np.where(branch["parent"], branch["parent"] + count - 1, tip)
        top["child"][tip] = branch["child"][ROOT]
        parts.append(branch[1:])
        count += len(branch) - 1
    return np.concatenate([as_bytes(part) for part in parts]).view(_NODE)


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
        below = splat(other.lows[node, axis]) - points
        above = points - splat(other.highs[node, axis])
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
    if middle == start:  # The sampled points are all equal.
        return (start + end) // 2
    # Any split is correct, since boxes are measured afterwards. This bounds depth and memory.
    fewest = max(LANES // 4, (end - start) // 64)
    return min(end - fewest, max(start + fewest, int(np.int64(middle))))


@kernel
def _split_nodes(points: Floats, order: Ints, nodes: Records, largest: int) -> int:
    """Split `nodes[ROOT]` down to `largest` points, rearranging `order`. Counts the nodes."""
    stack = np.zeros(len(nodes), np.int64)
    count, depth = 1, 1
    while depth:
        depth -= 1
        node = stack[depth]
        start, end = nodes[node]["start"], nodes[node]["end"]
        if end - start > largest:
            middle = _partition(points, order, start, end)
            nodes[node]["child"] = count
            left, right = nodes[count], nodes[count + 1]
            left["parent"], left["start"], left["end"] = node, start, middle
            right["parent"], right["start"], right["end"] = node, middle, end
            left["depth"] = right["depth"] = nodes[node]["depth"] + 1
            stack[depth], stack[depth + 1] = count + 1, count
            count += 2
            depth += 2
    return count


@kernel
def _fill_leaves(tree: Tree, points: Floats, first: int, last: int) -> None:
    """Fill the columns and boxes of some leaves. Spare lanes repeat the leaf's last point."""
    dimensions = points.shape[1]
    for leaf in range(first, last):
        node = tree.leaf_nodes[leaf]
        start, end = tree.nodes[node]["start"], tree.nodes[node]["end"]
        for axis in range(dimensions):
            column = leaf * dimensions + axis
            for lane in range(LANES):
                row = tree.order[np.uint64(min(start + lane, end - 1))]
                tree.columns[np.uint64(column), lane] = points[np.uint64(row), axis]
            tree.lows[node, axis] = least(load(tree.columns, column))
            tree.highs[node, axis] = greatest(load(tree.columns, column))


@kernel
def _fill_boxes(tree: Tree) -> None:
    lows, highs = tree.lows, tree.highs
    for node in range(len(lows) - 1, -1, -1):
        child = tree.nodes[node]["child"]
        if child:
            for axis in range(lows.shape[1]):
                lows[node, axis] = min(lows[child, axis], lows[child + 1, axis])
                highs[node, axis] = max(highs[child, axis], highs[child + 1, axis])
