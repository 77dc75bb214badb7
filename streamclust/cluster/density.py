"""The two searches behind DBSCAN: which points are core, and what each cluster reaches.

Neither stores a neighbourhood. `limit` is eps squared.
"""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from consumers.arrays import Bools, Floats, Ints
from consumers.jit import inlined, kernel
from streamclust.cluster.kdtree import ROOT, Tree, all_lanes, to_box, to_far_corner, to_point
from streamclust.cluster.lanes import LANES, first_lane, load, splat, sum_where
from streamclust.cluster.points import NOISE

_LEAVES_PER_TASK = 256


class _Census(NamedTuple):
    limit: float
    min_samples: float
    node_weights: Floats
    lane_weights: Floats  # A row for each leaf.
    small: Bools  # Whether a node's box could fit in a neighbourhood.
    core: Bools  # The result, by row.


class _Flood(NamedTuple):
    """Clusters claim points one after another, and a point stays with the first to reach it."""

    limit: float
    core: Bools  # By row.
    labels: Ints
    unclaimed: Ints  # By node: a leaf's mask, or the number of children with any.
    frontier: Ints  # By leaf: the mask of the claimed core points that have yet to search.
    queue: Ints  # A ring of the leaves that have a frontier.
    ends: Ints  # How many leaves have left the queue, and how many have entered it.
    stack: Ints  # Pairs of a node and a mask.


def find_core(tree: Tree, weights: Floats, eps: float, min_samples: float) -> Bools:
    """Which points have at least `min_samples` of weight within `eps`, their own included."""
    census = _Census(
        limit=eps * eps,
        min_samples=float(min_samples),
        node_weights=np.zeros(len(tree.nodes)),
        lane_weights=np.zeros((len(tree.leaf_nodes), LANES)),
        small=np.linalg.norm(tree.highs - tree.lows, axis=1) <= 2 * eps,
        core=np.zeros(len(weights), np.bool_),
    )
    _weigh(tree, weights, census)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        firsts = range(0, len(tree.leaf_nodes), _LEAVES_PER_TASK)
        list(pool.map(lambda first: _mark_core(tree, census, first), firsts))
    return census.core


def grow_clusters(tree: Tree, core: Bools, eps: float) -> Ints:
    """Each point's cluster. Clusters are numbered, and claim border points, by first core point."""
    flood = _new_flood(tree, core, eps)
    _grow(tree, flood)
    return flood.labels


def claim(tree: Tree, clusters: Iterable[Tree], eps: float) -> Ints:
    """For each point of `tree`, the first of `clusters` that has a point within `eps`."""
    flood = _new_flood(tree, np.zeros(len(tree.order), np.bool_), eps)
    for cluster, cores in enumerate(clusters):
        _claim_near_all(tree, flood, cores, cluster)
    return flood.labels


def _new_flood(tree: Tree, core: Bools, eps: float) -> _Flood:
    sizes = (tree.nodes["end"] - tree.nodes["start"]).astype(np.int64)
    return _Flood(
        limit=eps * eps,
        core=core,
        labels=np.full(len(core), NOISE),
        unclaimed=np.where(tree.nodes["child"], 2, (1 << np.minimum(sizes, LANES)) - 1),
        frontier=np.zeros(len(tree.leaf_nodes), np.int64),
        queue=np.empty(len(tree.leaf_nodes), np.int64),
        ends=np.zeros(2, np.int64),
        stack=np.empty((len(tree.nodes) + 1, 2), np.int64),
    )


@kernel
def _weigh(tree: Tree, weights: Floats, census: _Census) -> None:
    nodes, totals = tree.nodes, census.node_weights
    for node in range(len(nodes) - 1, -1, -1):
        child, start = nodes[node]["child"], nodes[node]["start"]
        if child:
            totals[node] = totals[child] + totals[child + 1]
            continue
        for lane in range(nodes[node]["end"] - start):
            weight = weights[tree.order[start + lane]]
            census.lane_weights[nodes[node]["leaf"], lane] = weight
            totals[node] += weight


@inlined
def _count_in(tree: Tree, census: _Census, leaf: int, node: int, mask: int, found: Floats) -> int:
    """Add to `found` what the masked points of `leaf` see of a node, as far as its box or its own
    points tell. Returns the mask of those that must ask its children."""
    limit = splat(census.limit)
    mask &= to_box(tree, leaf, tree, node) <= limit
    if mask and census.small[node]:
        covering = mask & (to_far_corner(tree, leaf, node) <= limit)
        mask ^= covering
        while covering:
            found[0, first_lane(covering)] += census.node_weights[node]
            covering &= covering - 1
    if not tree.nodes[node]["child"]:
        other = tree.nodes[node]["leaf"]
        while mask:
            lane = first_lane(mask)
            distances = to_point(tree, other, tree, leaf, lane)
            found[0, lane] += sum_where(load(census.lane_weights, other), distances, limit)
            mask &= mask - 1
    return mask


@kernel
def _mark_core(tree: Tree, census: _Census, first: int) -> None:
    """Fill `census.core` for a task's leaves. Each looks outward from itself, and stops early."""
    nodes = tree.nodes
    stack = np.empty((len(nodes) + 1, 2), np.int64)
    found = np.empty((1, LANES))
    for leaf in range(first, min(first + _LEAVES_PER_TASK, len(tree.leaf_nodes))):
        home = searched = tree.leaf_nodes[leaf]
        for lane in range(LANES):
            found[0, lane] = 0.0
        lacking = all_lanes(tree, home)
        stack[0, 0], stack[0, 1], depth = home, lacking, 1
        while lacking and (depth or searched != ROOT):
            if depth:
                depth -= 1
                node, mask = stack[depth, 0], stack[depth, 1] & lacking
            else:
                node, mask = searched + (1 if searched % 2 else -1), lacking  # Its sibling.
                searched = nodes[searched]["parent"]
            if not mask:
                continue
            mask = _count_in(tree, census, leaf, node, mask, found)
            lacking &= ~(splat(census.min_samples) <= load(found, 0))
            if mask:
                stack[depth, 0], stack[depth, 1] = nodes[node]["child"] + 1, mask
                stack[depth + 1, 0], stack[depth + 1, 1] = nodes[node]["child"], mask
                depth += 2
        for lane in range(nodes[home]["end"] - nodes[home]["start"]):
            census.core[tree.order[nodes[home]["start"] + lane]] = not lacking >> lane & 1


@inlined
def _take(tree: Tree, flood: _Flood, node: int, mask: int, cluster: int) -> None:
    """Give the masked points of a leaf's node to `cluster`, and queue the core ones."""
    leaf, start = tree.nodes[node]["leaf"], tree.nodes[node]["start"]
    flood.unclaimed[node] ^= mask
    while not flood.unclaimed[node] and node != ROOT:
        node = tree.nodes[node]["parent"]
        flood.unclaimed[node] -= 1
    frontier = flood.frontier[leaf]
    while mask:
        lane = first_lane(mask)
        row = tree.order[start + lane]
        flood.labels[row] = cluster
        frontier |= np.int64(flood.core[row]) << lane
        mask &= mask - 1
    if frontier and not flood.frontier[leaf]:
        flood.queue[flood.ends[1] % len(flood.queue)] = leaf
        flood.ends[1] += 1
    flood.frontier[leaf] = frontier


@kernel
def _claim_near(tree: Tree, flood: _Flood, cores: Tree, leaf: int, mask: int, cluster: int) -> None:
    """Give `cluster` all that is unclaimed and near the masked points of a leaf of `cores`."""
    nodes, stack, limit = tree.nodes, flood.stack, splat(flood.limit)
    stack[0, 0], stack[0, 1], depth = ROOT, mask, 1
    while depth:
        depth -= 1
        node = stack[depth, 0]
        if not flood.unclaimed[node]:
            continue
        mask = stack[depth, 1] & (to_box(cores, leaf, tree, node) <= limit)
        if mask and nodes[node]["child"]:
            stack[depth, 0], stack[depth, 1] = nodes[node]["child"], mask
            stack[depth + 1, 0], stack[depth + 1, 1] = nodes[node]["child"] + 1, mask
            depth += 2
            continue
        left = flood.unclaimed[node]
        while mask and left:
            left &= ~(to_point(tree, nodes[node]["leaf"], cores, leaf, first_lane(mask)) <= limit)
            mask &= mask - 1
        if left != flood.unclaimed[node]:
            _take(tree, flood, node, flood.unclaimed[node] ^ left, cluster)


@kernel
def _grow(tree: Tree, flood: _Flood) -> None:
    nodes, ends = tree.nodes, flood.ends
    places = np.empty(len(tree.order), np.int64)
    for node in tree.leaf_nodes:
        for lane in range(nodes[node]["end"] - nodes[node]["start"]):
            places[tree.order[nodes[node]["start"] + lane]] = node * LANES + lane
    cluster = np.int64(0)
    for row in range(len(places)):
        if flood.core[row] and flood.labels[row] == NOISE:
            _take(tree, flood, places[row] // LANES, 1 << places[row] % LANES, cluster)
            while ends[0] < ends[1]:
                leaf = flood.queue[ends[0] % len(flood.queue)]
                ends[0] += 1
                mask, flood.frontier[leaf] = flood.frontier[leaf], 0
                _claim_near(tree, flood, tree, leaf, mask, cluster)
            cluster += 1


@kernel
def _claim_near_all(tree: Tree, flood: _Flood, cores: Tree, cluster: int) -> None:
    for leaf in range(len(cores.leaf_nodes)):
        _claim_near(tree, flood, cores, leaf, all_lanes(cores, cores.leaf_nodes[leaf]), cluster)
