"""Exact components of the graph that joins sets whose Jaccard similarity meets a threshold."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from streamclust.cluster.graph.prefixes import (
    JOIN,
    LARGER,
    LOOK,
    POST,
    SMALLER,
    Forest,
    Index,
    Job,
    new_index,
    run,
)
from streamclust.cluster.graph.unionfind import find, roots
from streamclust.cluster.sets import NO_SET, Sets, SetTable
from streamclust.columns.arrays import Codes, Ints, grown
from streamclust.columns.jit import kernel
from streamclust.columns.scan import i64
from streamclust.state.encoding import State

NO_COMPONENT = -1
_UNKNOWN = -1

# The items are ordered afresh once probes have read this many postings for each stored item.
_WORK_PER_ORDERING = 400
_STRIDE = 4096  # How many sessions are added between checks of that count.

_LOOK = np.array([(SMALLER, LOOK), (LARGER, LOOK)])
_POST = np.array([(SMALLER, POST), (LARGER, POST)])
_JOIN_AND_POST = np.array([(SMALLER, JOIN), (LARGER, JOIN), *_POST])
# In order of size, every earlier set is the smaller partner, so one trie is enough.
_JOIN_AND_POST_BY_SIZE = np.array([(SMALLER, JOIN), (SMALLER, POST)])


class Nodes(NamedTuple):
    """A graph's nodes at one moment, in order of id. Nothing here ever changes."""

    sets: Sets
    ids: Ints  # The serial number of the first session that had the set.
    roots: Codes  # The first node of the component, or -1 if that must be worked out again.

    @property
    def are_joined(self) -> bool:
        return bool((self.roots != _UNKNOWN).all())

    def retain(self, session_nodes: Codes) -> tuple[Nodes, Codes]:
        """Keep only the nodes of these sessions, weighted by their number of sessions.

        Also returns each session's new node. A component that lost a node may have fallen apart, so
        its roots become unknown.
        """
        weights = np.bincount(session_nodes + 1, minlength=len(self.ids) + 1)[1:]
        kept = np.flatnonzero(weights)
        renumbered = np.full(len(self.ids) + 1, NO_SET, np.int32)  # The last one is for -1.
        renumbered[kept] = np.arange(len(kept))
        new_roots = renumbered.copy()
        new_roots[self.roots[weights == 0]] = _UNKNOWN
        sets = self.sets if len(kept) == len(self.ids) else self.sets.take(kept)
        sets = sets._replace(weights=weights[kept].astype(np.float64))
        return Nodes(sets, self.ids[kept], new_roots[self.roots[kept]]), renumbered[session_nodes]

    def joined(self, threshold: float) -> Nodes:
        """The same nodes, with every unknown root worked out. The roots are a new array."""
        found, unknown = self.roots.copy(), np.flatnonzero(self.roots == _UNKNOWN)
        found[unknown] = unknown[component_roots(self.sets.take(unknown), threshold)]
        return self._replace(roots=found)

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
    order = np.argsort(sets.lengths, kind="stable").astype(np.int32)
    parent = roots(_index_all(sets.take(order), threshold, _JOIN_AND_POST_BY_SIZE)[1])
    firsts, found = np.full_like(order, len(order)), np.empty_like(order)
    np.minimum.at(firsts, parent, order)
    found[order] = firsts[parent]
    return found


class JaccardGraph:
    """Takes the items of one session after another, and keeps the components exact.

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
        self._is_joined = True
        self._table = SetTable()
        self._ids = np.zeros(0, np.int64)
        self._parent = np.zeros(0, np.int32)
        self._sizes = np.zeros(0, np.int64)  # The sessions in each root's component.
        self._index = new_index(*as_fraction(threshold), self._table.view.items)

    @staticmethod
    def of(threshold: float, nodes: Nodes) -> JaccardGraph:
        """The graph of `nodes`, which were taken from a graph of the same threshold."""
        graph = JaccardGraph(threshold)
        parent = nodes.joined(threshold).roots
        sizes = np.bincount(parent, nodes.sets.weights, len(parent)).astype(np.int64)
        graph.count, graph.largest = int(np.count_nonzero(sizes)), int(sizes.max(initial=0))
        graph._table = SetTable(nodes.sets)
        graph._ids, graph._parent, graph._sizes = nodes.ids, parent, sizes
        graph._order_items(len(graph))
        return graph

    @staticmethod
    def unjoined(threshold: float, nodes: Nodes) -> JaccardGraph:
        """A graph that only collects `nodes` and has no components, as after `add(join=False)`."""
        graph = JaccardGraph(threshold)
        graph._table, graph._ids, graph._is_joined = SetTable(nodes.sets), nodes.ids, False
        return graph

    def __len__(self) -> int:
        return self._table.size

    @property
    def nodes(self) -> Nodes:
        size = len(self)
        found = roots(self._parent[:size]) if self._is_joined else np.full(size, _UNKNOWN, np.int32)
        return Nodes(self._table.sets, self._ids[:size], found)

    def add(
        self, offsets: Ints, items: Codes, serials: Ints, *, join: bool = True
    ) -> tuple[Codes, Ints]:
        """Add sessions, whose serial numbers rise. Their items may repeat, in any order.

        Returns each one's node, and its component just after it was added; -1 if it is empty.
        With `join=False` the graph stops tracking components for good, and only collects `nodes`.
        `JaccardGraph.of` can join those later in one batch.
        """
        linked = len(self)
        nodes = self._table.add(offsets, items)
        self._grow(len(self))
        self._parent[linked : len(self)] = np.arange(linked, len(self))
        is_first = nodes > np.maximum.accumulate(np.concatenate([[linked - 1], nodes]))[:-1]
        self._ids[linked : len(self)] = serials[is_first]
        self._is_joined &= join
        if not self._is_joined:
            return nodes, np.full(len(nodes), NO_COMPONENT)
        forest, found = self._forest(), np.full(len(nodes), NO_SET, np.int32)
        self.count += len(self) - linked
        for start in range(0, len(nodes), _STRIDE):
            if self._index.status["work"][0] > _WORK_PER_ORDERING * forest.sets.offsets[linked]:
                self._order_items(linked)
            part = slice(start, start + _STRIDE)
            job = Job(forest.sets, nodes[part], _JOIN_AND_POST, found[part])
            self._index, linked = run(self._index, forest, job, linked)
        self.count -= int(forest.merges[0])
        self.largest = int(_pick(self._sizes, found, missing=0).max(initial=self.largest))
        return nodes, self._ids_of(found)

    def make_room(self) -> None:
        """Grow the arrays now, so that the next `add` is not delayed by copying them."""
        self._table.make_room(1, 1)
        self._grow(len(self) + 1)

    def look_up(self, sets: Sets) -> Ints:
        """The id of the component that each set would be in if it were added; -1 for a new one."""
        job = _job_of_all(sets, _LOOK)
        self._index, _ = run(self._index, self._forest(), job, 0)
        return self._ids_of(job.roots)

    @property
    def links(self) -> tuple[Codes, Ints]:
        """Views of each node's parent, for `unionfind.find`, and of its id. A root's id is that of
        its component.
        """
        return self._parent[: len(self)], self._ids[: len(self)]

    def components(self, nodes: Codes) -> Ints:
        """The id of each node's component; -1 for -1."""
        return self._ids_of(_roots_of(self._parent, np.require(nodes, np.int32, ["C", "W"])))

    def resolve(self, ids: Ints) -> Ints:
        """The current id of components that may since have merged; -1 if the id's node is gone."""
        return self.components(self._nodes_with(ids))

    def sizes(self, ids: Ints) -> Ints:
        """The sessions in the component that each id resolves to; 0 if there is none."""
        found = _roots_of(self._parent, self._nodes_with(ids))
        return _pick(self._sizes, found, missing=0)

    def to_state(self) -> State:
        nodes = self.nodes
        sets = list(nodes.sets)
        return {"threshold": self.threshold, "sets": sets, "ids": nodes.ids, "roots": nodes.roots}

    @staticmethod
    def from_state(state: State) -> JaccardGraph:
        nodes = Nodes(Sets(*state["sets"]), state["ids"], state["roots"])
        return JaccardGraph.of(state["threshold"], nodes)

    def _grow(self, size: int) -> None:
        self._ids, self._sizes = grown(self._ids, size), grown(self._sizes, size)
        self._parent = grown(self._parent, size)

    def _forest(self) -> Forest:
        return Forest(self._table.view, self._parent, self._sizes, np.zeros(1, np.int64))

    def _order_items(self, linked: int) -> None:
        """Index the first `linked` nodes afresh. The order only affects speed."""
        offsets, items, weights = self._table.view
        sets = Sets(offsets[: linked + 1], items, weights[:linked])
        self._index, _ = _index_all(sets, self.threshold, _POST)

    def _ids_of(self, nodes: Codes) -> Ints:
        return _pick(self._ids, nodes, missing=NO_COMPONENT)

    def _nodes_with(self, ids: Ints) -> Codes:
        nodes = np.searchsorted(self._ids[: len(self)], ids, side="right") - 1
        return np.where(self._ids_of(nodes.astype(np.int32)) == ids, nodes, NO_SET).astype(np.int32)


def _job_of_all(sets: Sets, walks: Ints) -> Job:
    rows = np.arange(sets.size, dtype=np.int32)
    return Job(sets, rows, walks, np.full_like(rows, NO_SET))


def _index_all(sets: Sets, threshold: float, walks: Ints) -> tuple[Index, Codes]:
    """A new index after walking every set, and the parents that joining them gave."""
    job, index = _job_of_all(sets, walks), new_index(*as_fraction(threshold), sets.items)
    forest = Forest(sets, job.rows.copy(), np.zeros(sets.size, np.int64), np.zeros(1, np.int64))
    return run(index, forest, job, 0)[0], forest.parent


def _pick(values: Ints, nodes: Codes, missing: int) -> Ints:
    return np.where(nodes < 0, missing, values[nodes] if len(values) else missing)


@kernel
def _roots_of(parent: Codes, nodes: Codes) -> Codes:
    found = np.empty(len(nodes), np.int32)
    for at in range(len(nodes)):
        found[at] = NO_SET if nodes[at] < 0 else find(parent, i64(nodes[at]))
    return found
