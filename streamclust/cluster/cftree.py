"""The clustering-feature tree of BIRCH (Zhang, Ramakrishnan and Livny, 1996)."""

from typing import Any, NamedTuple, Self

import numpy as np

from streamclust.cluster.lanes import LANES, aligned, aligned_zeros, nearest_lane
from streamclust.cluster.nearest import as_points
from streamclust.cluster.points import as_floats
from streamclust.columns.arrays import Codes, Floats, Ints, grown
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.scan import i64
from streamclust.columns.strings import u64
from streamclust.state.encoding import State

_MAX_HEIGHT = 64
_MIN_ENTRIES = LANES // 4  # What a split leaves in a node at least.
_COARSENING = 0.12  # A rebuild raises the threshold until this share of the leaves could merge.

# Two leaves merge less readily the heavier they are, as in Ward's method, so that leaves stay fine
# where points are dense. The cap keeps the first region of a sorted input from holding them all.
_MAX_INERTIA = 16.0

_ROOT, _HEIGHT, _NODES, _LEAVES = range(4)

type _Index = np.uint64  # Unsigned, so that numba need not check whether it counts from the end.


class Leaves(NamedTuple):
    """The clustering features of the leaves, as weight, mean and squared deviations.

    Unlike the paper's (N, LS, SS), this form keeps its precision far from the origin.
    """

    weights: Floats  # N in the paper.
    means: Floats
    deviations: Floats  # For each dimension, the sum of squared deviations from the mean.

    @property
    def linear_sums(self) -> Floats:
        """The sum of each leaf's points: LS in the paper."""
        return self.means * self.weights[:, None]

    @property
    def square_sums(self) -> Floats:
        """The sum of the squares of each leaf's points in each dimension: SS in the paper."""
        return self.deviations + self.means * self.linear_sums

    @property
    def radii(self) -> Floats:
        """The root mean square distance of a leaf's points from its mean."""
        radii: Floats = np.sqrt(self.deviations.sum(axis=1) / self.weights)
        return radii

    @property
    def diameters(self) -> Floats:
        """The root mean square distance between two of a leaf's points."""
        others = np.where(self.weights > 1, self.weights - 1, np.inf)
        diameters: Floats = np.sqrt(2 * self.deviations.sum(axis=1) / others)
        return diameters


class _Tree(NamedTuple):
    """The tree as arrays. A node has up to `LANES` entries.

    Each entry summarises a child node or, on the lowest level, is a leaf.
    """

    means: Floats  # [node, dimension, entry]; infinite where there is no entry.
    weights: Floats  # [node, entry]
    children: Codes  # [node, entry]
    sizes: Ints  # [node]
    deviations: Floats  # [leaf, dimension]. Those of higher entries are never needed.
    shape: Ints  # Indexed by `_ROOT`, `_HEIGHT`, `_NODES` and `_LEAVES`.


class CFTree:
    """Sums up a stream of points in at most `max_leaves` small clusters, the leaves.

    A point joins the leaf that it descends to if it lies within `threshold` of the leaf's mean,
    which also keeps the leaf's radius within `threshold`. Otherwise it starts a leaf. With one
    leaf too many, the tree raises the threshold a little and rebuilds itself from its leaves.

    >>> tree = CFTree(dimensions=1, threshold=1.0)
    >>> tree.insert(np.array([[0.0], [5.0], [1.0]]))
    >>> tree.leaves.means.tolist()
    [[0.5], [5.0]]
    """

    def __init__(self, dimensions: int, threshold: float = 0.0, max_leaves: int = 2500) -> None:
        if not threshold >= 0 or max_leaves < 1:
            raise ValueError("a CF-tree needs a threshold of 0 or more, and room for a leaf")
        self.dimensions = dimensions
        self.threshold = float(threshold)
        self.max_leaves = int(max_leaves)
        self._tree = _empty(dimensions, 0)

    def __len__(self) -> int:
        return int(self._tree.shape[_LEAVES])

    @property
    def leaves(self) -> Leaves:
        """A copy of the leaves. They keep their order until the threshold grows."""
        return self._leaves_at(*_leaf_entries(self._tree))

    def _leaves_at(self, nodes: Ints, entries: Ints) -> Leaves:
        tree = self._tree
        deviations = tree.deviations[: len(self)].copy()
        return Leaves(tree.weights[nodes, entries], tree.means[nodes, :, entries], deviations)

    def insert(self, points: Floats, weights: Floats | None = None) -> None:
        """Add finite points in order. Those without a positive weight are skipped."""
        points = as_points(points, self.dimensions)
        weights = np.ones(len(points)) if weights is None else as_floats(weights)
        if weights.shape != (len(points),):
            raise ValueError(f"expected {len(points)} weights, not the shape {weights.shape}")
        self.insert_leaves(Leaves(weights, points, np.empty((0, self.dimensions))))

    def insert_leaves(self, features: Leaves) -> None:
        """Add whole clustering features, each of which stays together."""
        done = 0
        while done < len(features.weights):
            done = _insert(self._tree, features, done, self.threshold, self.max_leaves)
            while len(self) > self.max_leaves:
                self._coarsen()
            if len(self) == len(self._tree.deviations):
                arrays: Any = zip(self._tree, _empty(self.dimensions, 2 * len(self)), strict=True)
                means, *others = (grown(old, len(new)) for old, new in arrays)
                self._tree = _Tree(aligned(means), *others)

    def merge(self, other: Self) -> None:
        """Add the leaves of `other`, under the larger of the two thresholds."""
        if other.dimensions != self.dimensions:
            raise ValueError(f"cannot merge {other.dimensions} dimensions into {self.dimensions}")
        self.threshold = max(self.threshold, other.threshold)
        self.insert_leaves(other.leaves)

    def to_state(self) -> State:
        arrays = [array.copy() for array in self._tree]
        return {"threshold": self.threshold, "max_leaves": self.max_leaves, "arrays": arrays}

    @classmethod
    def from_state(cls, state: State) -> Self:
        means, *others = state["arrays"]
        arrays = _Tree(aligned(means), *(array.copy() for array in others))
        tree = cls(arrays.means.shape[1], state["threshold"], state["max_leaves"])
        tree._tree = arrays
        return tree

    def _coarsen(self) -> None:
        """Raise the threshold, and rebuild the tree from its leaves so that some of them merge."""
        places = _leaf_entries(self._tree)
        leaves = self._leaves_at(*places)
        costs = np.sort(_merge_costs(self._tree, leaves.means, *places))
        enough = np.sqrt(costs[int(_COARSENING * len(costs))])
        self.threshold = max(float(enough), 1.02 * self.threshold, 1e-150)
        heaviest_first = np.argsort(-leaves.weights, kind="stable")
        leaves = Leaves(*(column[heaviest_first] for column in leaves))
        self._tree = _empty(self.dimensions, len(self))
        _insert(self._tree, leaves, 0, self.threshold, len(heaviest_first))


def _empty(dimensions: int, leaves: int) -> _Tree:
    """A tree with room for more than `leaves` leaves, however its nodes come to be split."""
    leaves += LANES
    nodes = leaves // (_MIN_ENTRIES - 1) + 2
    means = aligned_zeros(nodes, dimensions, LANES)
    means[0] = np.inf
    return _Tree(
        means,
        np.zeros((nodes, LANES)),
        np.zeros((nodes, LANES), np.int32),
        np.zeros(nodes, np.int64),
        np.zeros((leaves, dimensions)),
        np.array([0, 1, 1, 0], np.int64),
    )


def _leaf_entries(tree: _Tree) -> tuple[Ints, Ints]:
    """The node and entry of each leaf."""
    children = tree.shape[_ROOT : _ROOT + 1]
    for _ in range(tree.shape[_HEIGHT]):
        rows, entries = np.nonzero(np.arange(LANES) < tree.sizes[children, None])
        nodes = children[rows]
        children = tree.children[nodes, entries].astype(np.int64)
    places = np.empty((2, len(children)), np.int64)
    places[:, children] = nodes, entries
    return places[0], places[1]


@inlined
def _inertia(weight: float, other_weight: float) -> float:
    """The factor on two leaves' squared distance that makes heavy leaves slower to merge."""
    return min(max(weight * other_weight / (weight + other_weight), 1.0), _MAX_INERTIA)


@kernel
def _merge_costs(tree: _Tree, means: Floats, nodes: Ints, entries: Ints) -> Floats:
    """The squared threshold at which each leaf would merge with the nearest one in its node."""
    costs = np.empty(len(nodes))
    for leaf in range(len(nodes)):
        node, entry = nodes[leaf], entries[leaf]
        tree.means[node, 0, entry] = np.inf
        nearest, gap = nearest_lane(tree.means, node, LANES, means, leaf)
        tree.means[node, 0, entry] = means[leaf, 0]
        inertia = _inertia(tree.weights[node, entry], tree.weights[node, nearest])
        costs[leaf] = gap * inertia
    return costs


@kernel
def _insert(tree: _Tree, features: Leaves, first: int, threshold: float, max_leaves: int) -> int:
    """Add `features` from row `first` until the leaves pass the cap or fill their array.

    Returns the next row. Features without `deviations` are single points.
    """
    path, lean = np.empty((_MAX_HEIGHT, 2), np.int64), np.empty(LANES)
    for row in range(first, len(features.weights)):
        if not features.weights[row] > 0:
            continue
        node, lowest, gap = tree.shape[_ROOT], tree.shape[_HEIGHT] - 1, 0.0
        for level in range(lowest + 1):
            entry, gap = nearest_lane(tree.means, node, tree.sizes[u64(node)], features.means, row)
            path[level, 0], path[level, 1] = node, entry
            if level < lowest:
                _shift(tree, u64(node), u64(entry), features, u64(row), False)
                node = tree.children[u64(node), u64(entry)]
        if not _absorb(tree, node, path[lowest, 1], features, row, gap, threshold * threshold):
            _add_leaf(tree, node, features, row)
            _split_full_nodes(tree, path, lean)
            if tree.shape[_LEAVES] > max_leaves or tree.shape[_LEAVES] == len(tree.deviations):
                return row + 1
    return len(features.weights)


@inlined
def _shift(
    tree: _Tree, node: _Index, entry: _Index, features: Leaves, row: _Index, is_leaf: bool
) -> None:
    """Add a feature to an entry's weight and mean, and their gap to a leaf's deviations."""
    before, added = tree.weights[node, entry], features.weights[row]
    weight = tree.weights[node, entry] = before + added
    share, pull, leaf = added / weight, before * added / weight, u64(tree.children[node, entry])
    for dimension in range(features.means.shape[1]):
        mean = tree.means[node, dimension, entry]
        offset = features.means[row, dimension] - mean
        tree.means[node, dimension, entry] = mean + share * offset
        if is_leaf:
            tree.deviations[leaf, dimension] += pull * offset * offset


@inlined
def _absorb(
    tree: _Tree, node: int, entry: int, features: Leaves, row: int, gap: float, limit: float
) -> bool:
    """Add a feature to a leaf, unless their squared `gap` or joint radius would pass `limit`."""
    if gap > limit or tree.sizes[node] == 0:
        return False
    leaf, dimensions = tree.children[node, entry], features.means.shape[1]
    # A single point within the limit of the mean cannot take the radius past it.
    if len(features.deviations):
        weight = tree.weights[node, entry] + features.weights[row]
        joint = tree.weights[node, entry] * features.weights[row] / weight * gap
        for dimension in range(dimensions):
            joint += tree.deviations[leaf, dimension] + features.deviations[row, dimension]
        inertia = _inertia(tree.weights[node, entry], features.weights[row])
        if joint > limit * weight or inertia * gap > limit:
            return False
        for dimension in range(dimensions):
            tree.deviations[leaf, dimension] += features.deviations[row, dimension]
    _shift(tree, u64(node), u64(entry), features, u64(row), True)
    return True


@inlined
def _add_leaf(tree: _Tree, node: int, features: Leaves, row: int) -> None:
    leaf, entry = tree.shape[_LEAVES], tree.sizes[node]
    tree.shape[_LEAVES] += 1
    tree.sizes[node] += 1
    tree.children[node, entry] = leaf
    tree.weights[node, entry] = features.weights[row]
    for dimension in range(features.means.shape[1]):
        tree.means[node, dimension, entry] = features.means[row, dimension]
        if len(features.deviations):
            tree.deviations[leaf, dimension] = features.deviations[row, dimension]


@inlined
def _split_full_nodes(tree: _Tree, path: Ints, lean: Floats) -> None:
    """Split the full nodes on `path`, from the lowest up. Splitting the root adds a level."""
    for level in range(tree.shape[_HEIGHT] - 1, -1, -1):
        node = path[level, 0]
        if tree.sizes[node] < LANES:
            return
        sibling = _new_node(tree)
        _split(tree, node, sibling, lean)
        if level:
            parent, entry = path[level - 1, 0], path[level - 1, 1]
        else:
            parent, entry = _new_node(tree), 0
            tree.sizes[parent] = 1
            tree.shape[_ROOT] = parent
            tree.shape[_HEIGHT] += 1
        _sum_up(tree, node, parent, entry)
        _sum_up(tree, sibling, parent, tree.sizes[parent])
        tree.sizes[parent] += 1


@inlined
def _new_node(tree: _Tree) -> int:
    node: int = tree.shape[_NODES]
    tree.shape[_NODES] += 1
    for dimension in range(tree.means.shape[1]):
        for entry in range(LANES):
            tree.means[node, dimension, entry] = np.inf
    return node


@inlined
def _sum_up(tree: _Tree, node: int, parent: int, entry: int) -> None:
    """Make an entry of `parent` stand for `node`."""
    weight = 0.0
    for part in range(tree.sizes[node]):
        weight += tree.weights[node, part]
    tree.weights[parent, entry], tree.children[parent, entry] = weight, node
    for dimension in range(tree.means.shape[1]):
        mean = 0.0
        for part in range(tree.sizes[node]):
            mean += tree.weights[node, part] / weight * tree.means[node, dimension, part]
        tree.means[parent, dimension, entry] = mean


@inlined
def _gap(tree: _Tree, node: int, one: int, other: int) -> float:
    gap = 0.0
    for dimension in range(tree.means.shape[1]):
        gap += (tree.means[node, dimension, one] - tree.means[node, dimension, other]) ** 2
    return gap


@inlined
def _farthest(tree: _Tree, node: int, entry: int) -> int:
    farthest, widest = entry, 0.0
    for other in range(LANES):
        gap = _gap(tree, node, entry, other)
        if gap > widest:
            farthest, widest = other, gap
    return farthest


@inlined
def _split(tree: _Tree, node: int, sibling: int, lean: Floats) -> None:
    """Move part of a full node's entries to `sibling`.

    Two entries far apart are the seeds, and each other entry goes with the nearer seed, as far as
    both nodes keep `_MIN_ENTRIES`. `lean` is scratch space with a float for each entry.
    """
    stays = _farthest(tree, node, i64(0))
    goes = _farthest(tree, node, stays)
    for entry in range(LANES):
        lean[entry] = _gap(tree, node, entry, stays) - _gap(tree, node, entry, goes)
    for moved in range(LANES - _MIN_ENTRIES):
        last, keenest = LANES - 1 - moved, 0
        for entry in range(last + 1):
            if lean[entry] > lean[keenest]:
                keenest = entry
        if moved >= _MIN_ENTRIES and not lean[keenest] > 0:
            return
        tree.weights[sibling, moved] = tree.weights[node, keenest]
        tree.weights[node, keenest] = tree.weights[node, last]
        tree.children[sibling, moved] = tree.children[node, keenest]
        tree.children[node, keenest] = tree.children[node, last]
        for dimension in range(tree.means.shape[1]):
            tree.means[sibling, dimension, moved] = tree.means[node, dimension, keenest]
            tree.means[node, dimension, keenest] = tree.means[node, dimension, last]
            tree.means[node, dimension, last] = np.inf
        lean[keenest] = lean[last]
        tree.sizes[node], tree.sizes[sibling] = last, moved + 1
