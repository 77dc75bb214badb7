"""The searches behind DBSCAN: which points are core, and which clusters are within reach.

No search stores a neighbourhood, which keeps memory linear. Arrays of points are indexed by place,
which is the position in the tree's `order`, unless they are said to be by row. Each leaf searches
outward from itself, since the points that decide the answer are usually close by.
"""

from typing import NamedTuple

import numpy as np

from streamclust.cluster.density.kdtree import (
    ROOT,
    Tree,
    all_lanes,
    for_leaves,
    to_box,
    to_far_corner,
    to_point,
)
from streamclust.cluster.lanes import LANES, first_lane, load, splat, store, sum_where
from streamclust.cluster.points import NOISE
from streamclust.columns.arrays import Bools, Codes, Floats, Ints
from streamclust.columns.jit import inlined, kernel

_UNLABELLED = np.iinfo(np.int32).max


class _Census(NamedTuple):
    """The inputs and the result, `core`, of the search for core points."""

    limit: float  # Eps squared.
    min_samples: float
    node_weights: Floats
    lane_weights: Floats  # A row for each leaf.
    small: Bools  # Whether a node's box could fit in a neighbourhood.
    core: Bools


class _Reach(NamedTuple):
    """A search in which each query point, or seeker, looks for a lower label within eps."""

    limit: float
    labels: Codes
    lowest: Codes  # Of the labels in each node.
    seekers: Codes  # Their labels.
    own_tree: bool  # Whether the seekers are the tree's own points.
    # When joining core points: for each label, a lower one that any of its seekers found, or else
    # itself. When labelling other points it is empty, and each takes the lowest label in reach.
    links: Codes


def find_core(tree: Tree, weights: Floats, eps: float, min_samples: float) -> Bools:
    """By place, whether a point has `min_samples` of weight within `eps`. `weights` are by row."""
    sides = tree.highs - tree.lows
    census = _Census(
        limit=eps * eps,
        min_samples=float(min_samples),
        node_weights=np.zeros(len(tree.nodes)),
        lane_weights=np.zeros((len(tree.leaf_nodes), LANES)),
        small=np.einsum("na,na->n", sides, sides) <= 4 * eps * eps,
        core=np.zeros(len(weights), np.bool_),
    )
    _weigh(tree, weights if (weights == weights[0]).all() else weights.take(tree.order), census)
    for_leaves(_mark_core, tree, census)
    return census.core


def connect(tree: Tree, core: Bools, eps: float) -> Codes:
    """The cluster of each core point, numbered by their first rows, and `_UNLABELLED` for the rest.

    In each round, every group of points joins a larger one in reach, as in Boruvka's algorithm.
    So the largest groups, which soon hold nearly all the points, hardly search.
    """
    labels = np.full(len(core), _UNLABELLED, np.int32)
    sizes = np.ones(np.count_nonzero(core), np.int32)
    labels[core] = np.arange(len(sizes), dtype=np.int32)
    while True:
        links = np.arange(len(sizes), dtype=np.int32)
        lowest = _lowest_labels(tree, labels)
        for_leaves(_seek, tree, tree, _Reach(eps * eps, labels, lowest, labels, True, links))
        merged = _merge(links, sizes)
        if len(merged) == len(sizes):
            break
        largest_first = np.argsort(-merged, kind="stable")
        _relabel(labels, _ranks(largest_first)[links])
        sizes = merged[largest_first]
    _relabel(labels, _ranks(np.argsort(_first_rows(tree, labels, len(sizes)))))
    return labels


def reach(seekers: Tree, tree: Tree, clusters: Codes, eps: float) -> Ints:
    """By row of `seekers`: the lowest of the tree's `clusters` within `eps`, or noise."""
    own_tree = seekers is tree
    found = clusters.copy() if own_tree else np.full(len(seekers.order), _UNLABELLED, np.int32)
    lowest = _lowest_labels(tree, clusters)
    search = _Reach(eps * eps, clusters, lowest, found, own_tree, links=found[:0])
    for_leaves(_seek, seekers, tree, search)
    found[found == _UNLABELLED] = NOISE
    labels = np.empty_like(found)  # Narrow ones scatter faster.
    labels[seekers.order] = found
    return labels.astype(np.int64)


def _ranks(order: Ints) -> Codes:
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order))
    return ranks


@kernel
def _merge(links: Codes, sizes: Codes) -> Codes:
    """Turn `links` into the number of each label's merged group. Returns the groups' sizes."""
    merged, count = np.zeros(len(links), np.int32), 0
    for label in range(len(links)):
        if links[label] == label:
            links[label] = count
            count += 1
        else:
            links[label] = links[links[label]]
        merged[links[label]] += sizes[label]
    return merged[:count]


@kernel
def _relabel(labels: Codes, new: Codes) -> None:
    for place in range(len(labels)):
        if labels[place] != _UNLABELLED:
            labels[place] = new[labels[place]]


@kernel
def _first_rows(tree: Tree, labels: Codes, count: int) -> Ints:
    first = np.full(count, len(labels))
    for place in range(len(labels)):
        if labels[place] != _UNLABELLED:
            first[labels[place]] = min(first[labels[place]], tree.order[place])
    return first


@kernel
def _weigh(tree: Tree, weights: Floats, census: _Census) -> None:
    nodes, totals = tree.nodes, census.node_weights
    for node in range(len(nodes) - 1, -1, -1):
        child, start = nodes[node]["child"], nodes[node]["start"]
        if child:
            totals[node] = totals[child] + totals[child + 1]
            continue
        for lane in range(nodes[node]["end"] - start):
            census.lane_weights[nodes[node]["leaf"], lane] = weights[start + lane]
            totals[node] += weights[start + lane]


@kernel
def _lowest_labels(tree: Tree, labels: Codes) -> Codes:
    nodes, lowest = tree.nodes, np.empty(len(tree.nodes), np.int32)
    for node in range(len(nodes) - 1, -1, -1):
        child, label = nodes[node]["child"], _UNLABELLED
        if child:
            label = min(lowest[child], lowest[child + 1])
        else:
            for place in range(np.uint64(nodes[node]["start"]), np.uint64(nodes[node]["end"])):
                label = min(label, labels[place])
        lowest[node] = label
    return lowest


@inlined
def _start_walk(tree: Tree, stack: Ints, home: int, mask: int) -> int:
    """Fill `stack` so that a walk visits `home` first, and then ever more distant branches.

    Those are the siblings of `home` and of its ancestors. Returns the stack's depth.
    """
    depth = tree.nodes[home]["depth"] + 1
    stack[depth - 1, 0], stack[depth - 1, 1] = home, mask
    for level in range(depth - 2, -1, -1):
        stack[level, 0], stack[level, 1] = home + (1 if home % 2 else -1), mask
        home = tree.nodes[home]["parent"]
    return int(depth)


@inlined
def _descend(stack: Ints, depth: int, child: int, mask: int) -> int:
    stack[depth, 0], stack[depth, 1] = child + 1, mask
    stack[depth + 1, 0], stack[depth + 1, 1] = child, mask
    return depth + 2


@inlined
def _count(tree: Tree, census: _Census, leaf: int, node: int, mask: int, found: Floats) -> int:
    """Add to `found` the weight in `node` that is within eps of each masked point of `leaf`.

    Returns the mask of the points for which the node's children must be searched instead.
    """
    limit = splat(census.limit)
    mask &= to_box(tree, leaf, tree, node) <= limit
    if mask and census.small[node]:
        covering = mask & (to_far_corner(tree, leaf, node) <= limit)
        mask ^= covering
        while covering:
            found[0, first_lane(covering)] += census.node_weights[node]
            covering &= covering - 1
    other = tree.nodes[node]["leaf"]
    while mask and not tree.nodes[node]["child"]:
        lane = first_lane(mask)
        distances = to_point(tree, other, tree, leaf, lane)
        found[0, lane] += sum_where(load(census.lane_weights, other), distances, limit)
        mask &= mask - 1
    return int(mask)


@kernel
def _mark_core(tree: Tree, census: _Census, first: int, last: int) -> None:
    """Fill `census.core` for some leaves. A point stops counting once it has enough."""
    stack, found = np.empty((tree.height + 2, 2), np.int64), np.empty((1, LANES))
    for leaf in range(first, last):
        home = tree.leaf_nodes[leaf]
        store(found, 0, splat(0.0))
        lacking = all_lanes(tree, home)
        depth = _start_walk(tree, stack, home, lacking)
        while lacking and depth:
            depth -= 1
            node, mask = stack[depth, 0], stack[depth, 1] & lacking
            if mask:
                mask = _count(tree, census, leaf, node, mask, found)
            if mask:
                depth = _descend(stack, depth, tree.nodes[node]["child"], mask)
            lacking &= ~(splat(census.min_samples) <= load(found, 0))
        start = tree.nodes[home]["start"]
        for lane in range(tree.nodes[home]["end"] - start):
            census.core[start + lane] = not lacking >> lane & 1


@inlined
def _is_looking(search: _Reach, label: int) -> bool:
    if len(search.links):
        return bool(label != _UNLABELLED and search.links[label] == label)
    return bool(label == _UNLABELLED)


@inlined
def _scan(
    seekers: Tree, leaf: int, mask: int, tree: Tree, node: int, search: _Reach, bounds: Floats
) -> None:
    """Compare the masked seekers of `leaf` with the points of the leaf `node`.

    A seeker that finds a lower label stores it in `search`, and its entry in `bounds` falls.
    """
    start, first = tree.nodes[node]["start"], seekers.nodes[seekers.leaf_nodes[leaf]]["start"]
    while mask:
        lane = first_lane(mask)
        mask &= mask - 1
        own = search.seekers[first + lane]
        if len(search.links) and search.links[own] != own:
            bounds[0, lane] = 0
            continue
        distances = to_point(tree, tree.nodes[node]["leaf"], seekers, leaf, lane)
        near, best = all_lanes(tree, node) & (distances <= splat(search.limit)), own
        while near and best > search.lowest[node]:
            best = min(best, search.labels[start + first_lane(near)])
            near &= near - 1
        if best < own and len(search.links):
            search.links[own], bounds[0, lane] = best, 0
        elif best < own:
            search.seekers[first + lane] = bounds[0, lane] = best


@kernel
def _seek(seekers: Tree, tree: Tree, search: _Reach, first: int, last: int) -> None:
    """Search for some leaves of `seekers`. Threads may race for a link: either one is right."""
    stack = np.empty((tree.height + 2, 2), np.int64)
    bounds = np.empty((1, LANES))  # Each seeker wants a label below this; at 0 it is done.
    for leaf in range(first, last):
        home = seekers.leaf_nodes[leaf]
        start = seekers.nodes[home]["start"]
        store(bounds, 0, splat(0.0))
        for lane in range(seekers.nodes[home]["end"] - start):
            if _is_looking(search, search.seekers[start + lane]):
                bounds[0, lane] = search.seekers[start + lane]
        active = splat(1.0) <= load(bounds, 0)
        depth = _start_walk(tree, stack, home if search.own_tree else ROOT, active) if active else 0
        while depth:
            depth -= 1
            node = stack[depth, 0]
            mask = stack[depth, 1] & (splat(search.lowest[node] + 1.0) <= load(bounds, 0))
            if mask:
                mask &= to_box(seekers, leaf, tree, node) <= splat(search.limit)
            if mask and tree.nodes[node]["child"]:
                depth = _descend(stack, depth, tree.nodes[node]["child"], mask)
            elif mask:
                _scan(seekers, leaf, mask, tree, node, search, bounds)
