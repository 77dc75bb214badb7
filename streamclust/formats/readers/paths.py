"""The tree of wanted paths, by which keys are matched to fields in JSON and in Arrow alike."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Bytes, Codes, Hashes, Ints
from streamclust.columns.distinct import SEED, quick_hash
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.scan import ANY_CASE
from streamclust.columns.strings import Strings, u64
from streamclust.formats.catalog.usual import NAMING_KEYS, plain_name

UNWANTED, ROOT = 0, 1  # Nodes.
NO_FIELD, NAMES_OBJECT = -1, -2  # What a node may have in place of a field.


class Paths(NamedTuple):
    """The tree, as a hash table from a node and a key to the node below."""

    edges: Hashes  # Open addressing; 0 is free.
    nodes: Codes
    field_of: Codes  # By node.
    seed: np.uint64  # Random, so that nobody can write a key with the hash of a wanted one.


class PathTree:
    """Finds dotted `paths`, nested or flat, in any letter case and with or without underscores.

    >>> tree = PathTree(["page.url"])
    >>> page, other = tree.children(ROOT, Strings.of(["Page", "other"])).tolist()
    >>> [url] = tree.children(page, Strings.of(["URL"]))
    >>> other == UNWANTED, tree.names[tree.paths.field_of[url]]
    (True, 'page.url')
    """

    def __init__(self, paths: Iterable[str]) -> None:
        fields: dict[str, tuple[int, str]] = {}
        nodes = {"": ROOT}
        field_of = {}
        edges: dict[tuple[int, str], int] = {}
        for path in (*paths, *NAMING_KEYS):
            field, _ = fields.setdefault(plain_name(path), (len(fields), path))
            forms = [path.split("."), [path], [path.replace(".", "_")]]
            if path in NAMING_KEYS:
                field, forms = NAMES_OBJECT, forms[:1]
            for keys in forms:
                node, prefix = ROOT, ""
                for key in keys:
                    prefix += "/" + plain_name(key)
                    parent, node = node, nodes.setdefault(prefix, len(nodes) + 1)
                    edges.update({(parent, spelling): node for spelling in _spellings(key)})
                field_of[node] = field
        self.names = tuple(path for _, path in fields.values())  # By field.
        slots = 1 << (4 * len(edges)).bit_length()
        by_node = [field_of.get(node, NO_FIELD) for node in range(len(nodes) + 1)]
        self.paths = Paths(
            edges=np.zeros(slots, np.uint64),
            nodes=np.zeros(slots, np.int32),
            field_of=np.array(by_node, np.int32),
            seed=SEED,
        )
        self._links = np.array([(parent, node) for (parent, _), node in edges.items()])
        _add_edges(self.paths, Strings.of(key for _, key in edges), self._links)
        self.members = lru_cache(maxsize=1024)(self._members)

    def children(self, node: int, keys: Strings) -> Codes:
        """The node that each key leads to from `node`, or `UNWANTED`."""
        return _children(self.paths, node, keys)

    def _members(self, node: int, keys: tuple[str, ...]) -> list[int]:
        """As `children`, for the keys of a schema, which are the same in every batch."""
        nodes: list[int] = self.children(node, Strings.of(keys)).tolist()
        return nodes

    def below(self, nodes: Iterable[int]) -> set[int]:
        """The nodes that any key leads to from any of `nodes`."""
        parents, children = self._links.T
        return {each for node in nodes for each in children[parents == node].tolist()}


def _spellings(key: str) -> set[str]:
    return {key[:1] + key[1:].replace("_", joint) for joint in ("_", "", "-", " ")}


@inlined
def _slot_of(
    paths: Paths, node: int, data: Bytes, start: int, end: int
) -> tuple[np.uint64, np.uint64]:
    """The slot and hash of the edge that leaves `node` by a key. The slot is free if none does."""
    edge = quick_hash(data, start, end, paths.seed, ANY_CASE) + u64(node) * paths.seed
    mask = u64(len(paths.edges) - 1)
    slot = edge * u64(0x9E3779B97F4A7C15) >> u64(40) & mask
    while paths.edges[slot] != edge and paths.edges[slot] != 0:
        slot = (slot + u64(1)) & mask
    return slot, edge


@inlined
def child(paths: Paths, node: int, data: Bytes, start: int, end: int) -> int:
    """The node that the key `data[start:end]` leads to from `node`."""
    if node == UNWANTED:
        return UNWANTED
    return int(paths.nodes[_slot_of(paths, node, data, start, end)[0]])


@kernel
def _children(paths: Paths, node: int, keys: Strings) -> Codes:
    found = np.empty(len(keys.start), np.int32)
    for row in range(len(found)):
        found[row] = child(paths, node, keys.data, keys.start[row], keys.end[row])
    return found


@kernel
def _add_edges(paths: Paths, keys: Strings, links: Ints) -> None:
    for row in range(len(links)):
        slot, edge = _slot_of(paths, links[row, 0], keys.data, keys.start[row], keys.end[row])
        paths.edges[slot], paths.nodes[slot] = edge, links[row, 1]
