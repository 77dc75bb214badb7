"""The exact components of the graph that joins sets of Jaccard similarity at a threshold."""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from consumers.arrays import Codes, Ints, grown
from consumers.jit import kernel
from streamclust.cluster.prefixes import (
    Forest,
    Index,
    link,
    new_index,
    with_items,
    with_more_room,
)
from streamclust.cluster.sets import NO_SET, Sets, SetTable
from streamclust.cluster.unionfind import find, roots
from streamclust.state import State

NO_COMPONENT = -1
_UNKNOWN = -1

# The items are ordered afresh once probes have read this many postings for each stored item.
_WORK_PER_ORDERING = 400
_STRIDE = 4096  # How many sequences are added between looks at that work.


class Nodes(NamedTuple):
    """A graph's nodes at one moment, in order of id. Nothing here ever changes."""

    sets: Sets
    ids: Ints  # The serial number of the first session that had the set.
    roots: Codes  # The first node of the component, or -1 if that must be worked out again.

    def retain(self, session_nodes: Codes) -> tuple[Nodes, Codes]:
        """The nodes of these sessions alone, weighted by them, and each session's new node."""
        weights = np.bincount(session_nodes + 1, minlength=len(self.ids) + 1)[1:]
        kept = np.flatnonzero(weights)
        renumbered = np.full(len(self.ids) + 1, NO_SET, np.int32)  # The last one is for -1.
        renumbered[kept] = np.arange(len(kept))
        new_roots = renumbered.copy()
        new_roots[self.roots[weights == 0]] = _UNKNOWN
        sets = self.sets if len(kept) == len(self.ids) else self.sets.take(kept)
        sets = sets._replace(weights=weights[kept].astype(np.float64))
        return Nodes(sets, self.ids[kept], new_roots[self.roots[kept]]), renumbered[session_nodes]

    def renumbered(self, new_codes: Codes) -> Nodes:
        """The same nodes with item `i` as `new_codes[i]`."""
        items = new_codes[self.sets.items].astype(np.int32, copy=False)
        return self._replace(sets=self.sets._replace(items=items))


def as_fraction(threshold: float) -> tuple[int, int]:
    """The ratio that a threshold stands for, so that 2 items of 5 meet 0.4."""
    if not 0 < threshold <= 1:
        raise ValueError(f"threshold must be above 0 and at most 1, not {threshold}")
    ratio = Fraction(float(threshold)).limit_denominator(10**8)
    return max(ratio, Fraction(1, 10**8)).as_integer_ratio()


def component_roots(sets: Sets, threshold: float) -> Codes:
    """For each of a batch of sets, none empty, the first set of its component."""
    forest = _forest(np.arange(sets.size, dtype=np.int32))
    index = new_index(*as_fraction(threshold), sets.items)
    # In order of size, every earlier set is the smaller partner, so one trie is enough.
    _link_all(index, sets, forest, np.argsort(sets.lengths, kind="stable"), probes=1, posts=1)
    return roots(forest.parent)


class JaccardGraph:
    """Takes sessions' items one after another, and keeps the components exact all along.

    Equal sets are one weighted node. A component's id is the least id of its nodes.

    >>> graph = JaccardGraph(0.5)
    >>> offsets, items = np.array([0, 2, 4, 8]), np.array([0, 1, 2, 3, 0, 1, 2, 3])
    >>> nodes, components = graph.add(offsets, items, serials=np.array([10, 11, 12]))
    >>> components.tolist(), graph.resolve(components).tolist()
    ([10, 11, 10], [10, 10, 10])
    """

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold
        self.count = 0  # Of components.
        self.largest = 0  # The sessions in the largest component.
        self._table = SetTable()
        self._ids = np.zeros(0, np.int64)
        self._forest = _forest(np.zeros(0, np.int32))
        self._order_items(0)

    @staticmethod
    def of(threshold: float, nodes: Nodes) -> JaccardGraph:
        """The graph of `nodes`, which were taken from a graph of the same threshold."""
        graph = JaccardGraph(threshold)
        parent, unknown = nodes.roots.copy(), np.flatnonzero(nodes.roots == _UNKNOWN)
        parent[unknown] = unknown[component_roots(nodes.sets.take(unknown), threshold)]
        sizes = np.bincount(parent, nodes.sets.weights, len(parent)).astype(np.int64)
        graph.count, graph.largest = int(np.count_nonzero(sizes)), int(sizes.max(initial=0))
        graph._table = SetTable(nodes.sets)
        graph._ids = nodes.ids.copy()
        graph._forest = _forest(parent)._replace(sizes=sizes)
        graph._order_items(len(graph))
        return graph

    def __len__(self) -> int:
        return self._table.size

    @property
    def nodes(self) -> Nodes:
        size = len(self)
        return Nodes(self._table.sets, self._ids[:size], roots(self._forest.parent[:size]))

    def add(self, offsets: Ints, items: Codes, serials: Ints) -> tuple[Codes, Ints]:
        """Add sessions, whose serial numbers rise. Their items may repeat, in any order.

        Returns each one's node, and its component just after it was added; -1 if it is empty.
        """
        linked = len(self)
        nodes = self._table.add(offsets, items)
        self._ids = grown(self._ids, len(self))
        self._forest = Forest(*(grown(column, len(self)) for column in self._forest))
        self._forest.parent[linked : len(self)] = np.arange(linked, len(self))
        is_first = nodes > np.maximum.accumulate(np.concatenate([[linked - 1], nodes]))[:-1]
        self._ids[linked : len(self)] = serials[is_first]
        self.count += len(self) - linked
        found = np.empty(len(nodes), np.int32)
        for start in range(0, len(nodes), _STRIDE):
            if self._index.tally["work"][0] > _WORK_PER_ORDERING * self._table.view.offsets[linked]:
                self._order_items(linked)
            part = slice(start, start + _STRIDE)
            linked = self._add(nodes[part], linked, found[part])
        return nodes, self._ids_of(found)

    def components(self, nodes: Codes) -> Ints:
        """The id of each node's component; -1 for -1."""
        return self._ids_of(_roots_of(self._forest.parent, np.require(nodes, np.int32, "CW")))

    def resolve(self, ids: Ints) -> Ints:
        """Today's id for each id given out earlier; -1 if its node is not in the graph."""
        return self.components(self._nodes_with(ids))

    def sizes(self, ids: Ints) -> Ints:
        """The sessions in the component that each id resolves to; 0 if there is none."""
        found = _roots_of(self._forest.parent, self._nodes_with(ids))
        return _look_up(self._forest.sizes, found, missing=0)

    def to_state(self) -> State:
        nodes = self.nodes
        sets = list(nodes.sets)
        return {"threshold": self.threshold, "sets": sets, "ids": nodes.ids, "roots": nodes.roots}

    @staticmethod
    def from_state(state: State) -> JaccardGraph:
        nodes = Nodes(Sets(*state["sets"]), state["ids"], state["roots"])
        return JaccardGraph.of(state["threshold"], nodes)

    def _add(self, nodes: Codes, linked: int, found: Codes) -> int:
        index, sets = with_items(self._index, self._table.item_count), self._table.view
        merges, done = int(index.tally["merges"][0]), 0
        while True:
            steps, linked = _add(index, sets, self._forest, nodes[done:], linked, found[done:])
            done += steps
            if done == len(nodes):
                break
            index = with_more_room(index)
        self._index = index
        self.count -= int(index.tally["merges"][0]) - merges
        self.largest = max(self.largest, int(_look_up(self._forest.sizes, found, missing=0).max()))
        return linked

    def _order_items(self, linked: int) -> None:
        """Index the first `linked` nodes afresh. The order only affects speed."""
        sets = self._table.view
        index = new_index(*as_fraction(self.threshold), sets.items)
        self._index = _link_all(index, sets, self._forest, np.arange(linked), probes=0, posts=2)

    def _ids_of(self, nodes: Codes) -> Ints:
        return _look_up(self._ids, nodes, missing=NO_COMPONENT)

    def _nodes_with(self, ids: Ints) -> Codes:
        nodes = np.searchsorted(self._ids[: len(self)], ids, side="right") - 1
        return np.where(self._ids_of(nodes.astype(np.int32)) == ids, nodes, NO_SET).astype(np.int32)


def _forest(parent: Codes) -> Forest:
    return Forest(parent, np.zeros(len(parent), np.int32), np.zeros(len(parent), np.int64))


def _look_up(values: Ints, nodes: Codes, missing: int) -> Ints:
    return np.where(nodes < 0, missing, values[nodes] if len(values) else missing)


def _link_all(
    index: Index, sets: Sets, forest: Forest, nodes: Ints, probes: int, posts: int
) -> Index:
    while (done := _link_some(index, sets, forest, nodes, probes, posts)) < len(nodes):
        index, nodes = with_more_room(index), nodes[done:]
    return index


@kernel
def _link_some(
    index: Index, sets: Sets, forest: Forest, nodes: Ints, probes: int, posts: int
) -> int:
    """Link `nodes` in order while the index has room. Returns how many."""
    for done in range(len(nodes)):
        if not link(index, sets, forest, nodes[done], probes, posts):
            return done
    return len(nodes)


@kernel
def _add(
    index: Index, sets: Sets, forest: Forest, nodes: Codes, linked: int, found: Codes
) -> tuple[int, int]:
    """Count each session at its node, and fill `found` with its root, while the index has room.

    Returns the number of sessions done, and of nodes linked.
    """
    both = np.int64(2)
    for done in range(len(nodes)):
        node = found[done] = nodes[done]
        if node == linked:
            if not link(index, sets, forest, linked, both, both):
                return done, linked
            linked += 1
        if node != NO_SET:
            found[done] = find(forest.parent, np.int64(node))
            forest.sizes[found[done]] += 1
    return len(nodes), linked


@kernel
def _roots_of(parent: Codes, nodes: Codes) -> Codes:
    found = np.empty(len(nodes), np.int32)
    for at in range(len(nodes)):
        found[at] = NO_SET if nodes[at] < 0 else find(parent, np.int64(nodes[at]))
    return found
