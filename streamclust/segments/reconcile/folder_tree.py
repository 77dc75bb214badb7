"""The tree of a site's folders, and which of them have the traffic to be sections."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Codes, Ints, ranges
from streamclust.columns.jit import kernel
from streamclust.segments.labelling.folders import MAX_DEPTH, Folders
from streamclust.segments.labelling.sections import Views
from streamclust.segments.retained import MIN_VISITORS

# Shares are of the visitors who saw a page that not everyone passes.
_MIN_SHARE = 0.005
STAYING = 0.3  # What is a section already needs only this much of what a new one does.
_TRUNK_SHARE = 0.85  # A folder that holds this much is the site, and no part of it.
_LARGE_SHARE = 0.45  # A folder that holds this much is split.
_OUTSIZED_SHARE, _OUTSIZED_RATIO = 0.1, 1.5  # So is this much, if its siblings are smaller.
_MAX_CHILDREN = 100  # A folder's other children are never looked at.


@dataclass(eq=False)
class Node:
    """A folder, or a page."""

    key: int
    spelling: str  # As in its most visited page.
    visitors: int
    is_folder: bool  # Whether several pages lie under it.
    is_file: bool  # Whether its most visited page is itself, with an extension.
    parent: Node | None
    children: list[Node] = field(default_factory=list)  # The most visited first.
    is_trunk: bool = False

    @property
    def word(self) -> str:
        """Its name, without the differences of spelling."""
        return "".join(filter(str.isalnum, self.spelling.lower()))

    @property
    def is_top(self) -> bool:
        return self.parent is None or self.parent.is_trunk

    def below(self) -> Iterator[Node]:
        for child in self.children:
            yield child
            yield from child.below()


class Viewers(NamedTuple):
    """Each view's visitor and page, with a visitor's views together."""

    visitors: Codes
    pages: Codes

    @staticmethod
    def of(views: Views, visitors: Codes) -> Viewers:
        """`visitors` gives each session's."""
        order = np.argsort(visitors)
        starts, ends = views.offsets[order], views.offsets[order + 1]
        return Viewers(visitors[order].repeat(ends - starts), views.pages[ranges(starts, ends)])

    def by_place(self, page_places: Ints, count: int) -> Ints:
        """How many different visitors each of `count` places has, given the place of each page."""
        counts = np.zeros(count, np.int64)
        _count_visitors(self.visitors, self.pages, page_places, np.full(count, -1), counts)
        return counts


@kernel
def _count_visitors(
    visitors: Codes, pages: Codes, page_places: Ints, last_visitor: Ints, counts: Ints
) -> None:
    for view in range(len(pages)):
        place = page_places[pages[view]]
        counts[place] += last_visitor[place] != visitors[view]
        last_visitor[place] = visitors[view]


def grow_tree(viewers: Viewers, folders: Folders, known: Collection[int]) -> Node:
    """The root of the folders that enough visitors saw.

    A folder whose key is `known` needs only enough visitors to be named.
    """
    depths, popular = folders.depths, np.argsort(-np.bincount(viewers.pages), kind="stable")
    everyone = int(viewers.by_place((depths > 0).astype(np.int64), 2)[1])
    root = Node(0, "", everyone, is_folder=True, is_file=False, parent=None, is_trunk=True)
    nodes, known_keys = {0: root}, np.array([*known], np.uint64)
    for depth in range(min(int(depths.max()), MAX_DEPTH)):
        keys, firsts, places = np.unique(
            folders.keys[popular, depth], return_index=True, return_inverse=True
        )
        page_places = np.empty_like(places)
        page_places[popular] = places
        seen_by = viewers.by_place(page_places, len(keys))
        pages = np.bincount(places)
        has_children = np.bincount(page_places, depths > depth + 1) > 0
        is_folder = (pages > 2) | (has_children & (pages > 1))
        is_busy = (seen_by >= STAYING * _MIN_SHARE * everyone) | np.isin(keys, known_keys)
        chosen = np.flatnonzero((keys != 0) & is_busy & (seen_by >= MIN_VISITORS))
        for at in chosen[np.argsort(-seen_by[chosen], kind="stable")]:
            page = popular[firsts[at]]
            parent = nodes.get(int(folders.keys[page, depth - 1]) if depth else 0)
            if parent is not None and len(parent.children) < _MAX_CHILDREN:
                node = nodes[int(keys[at])] = Node(
                    key=int(keys[at]),
                    spelling=folders.spelling(page, depth),
                    visitors=int(seen_by[at]),
                    is_folder=bool(is_folder[at]),
                    is_file=bool(folders.is_file[page] and depths[page] == depth + 1),
                    parent=parent,
                )
                parent.children.append(node)
    _mark_trunk(root)
    return root


def _mark_trunk(root: Node) -> None:
    node = root
    while node.children and node.children[0].visitors >= _TRUNK_SHARE * root.visitors:
        node = node.children[0]
        node.is_trunk = node.is_folder


def candidates(root: Node, current: Collection[int], named: Collection[int]) -> list[Node]:
    """The nodes that may be sections, given the keys of those that are and of those with names."""

    def is_busy(node: Node) -> bool:
        share = _MIN_SHARE * (STAYING if node.key in current else 1)
        return node.key in named or node.visitors >= share * root.visitors

    def is_large(node: Node, siblings: list[Node]) -> bool:
        outsized = _OUTSIZED_RATIO * median(sibling.visitors for sibling in siblings)
        least = max(_OUTSIZED_SHARE * root.visitors, outsized)
        return node.visitors >= min(least, _LARGE_SHARE * root.visitors)

    def is_page_type(node: Node) -> bool:
        """Whether it is like "/shoes/guides", where most departments have their guides."""
        if node.parent is None or node.parent.parent is None:
            return False
        others = [it for it in node.parent.parent.children if it.children and it is not node.parent]
        alike = sum(any(it.word == node.word for it in other.children) for other in others)
        return alike > max(2, len(others) / 2) and node.visitors < _OUTSIZED_SHARE * root.visitors

    def under(parent: Node, *, is_split: bool) -> Iterator[Node]:
        children = [*filter(is_busy, parent.children)]
        for node in children:
            may_be = node.key in current or (is_split and _is_topic(node))
            if node.key in named or (may_be and not is_page_type(node)):
                yield node
            yield from under(node, is_split=is_split and is_large(node, children))

    return [*under(root, is_split=True)]


def _is_topic(node: Node) -> bool:
    """Whether a node could be what a visitor came for, as "/shop/clearance" could."""
    parent = node.parent
    assert parent is not None
    if node.is_trunk:
        return False
    if parent.parent is None:
        # Lone pages beside the site's content are its plumbing, whatever they are called.
        return not node.is_file and (node.is_folder or not parent.children[0].is_trunk)
    if node.is_folder or node.is_top:
        return node.word != parent.word
    # A page that repeats its folder's name is its index, and one like its siblings is an item.
    typical = median(sibling.visitors for sibling in parent.children)
    return parent.word not in node.word and node.visitors >= _OUTSIZED_RATIO * typical
