"""The pages and paths that set a group of sessions apart."""

from typing import Any

import numpy as np

from streamclust.cluster.graph.jaccard import Nodes
from streamclust.cluster.sets import NO_SET
from streamclust.columns.arrays import Bools, Ints
from streamclust.segments.retained import SessionTable

_SAMPLE = 30_000  # With more sessions than this, only an even sample is looked at.
_PAGES, _PATHS, _SITE_PATHS, _PATH_LENGTH = 8, 3, 8, 12
_MIN_LIFT, _MIN_VIEWERS, _MIN_SURPRISE = 1.2, 5, 4.0  # The last in standard deviations.
_MIN_SESSIONS = 2  # What one session alone did is not typical.
_LONGEST_NAME = 300


def highlights(
    table: SessionTable, is_public: Bools, nodes: Nodes, groups: Ints, count: int
) -> list[dict[str, Any]]:
    """The typical `pages` and `paths` of each of `count` groups of sessions.

    `groups` gives each session's group, with -1 for the last. Only the pages that `is_public` marks
    are named.
    """
    may_name = is_public & (table.page_names.lengths <= _LONGEST_NAME)
    stride = -(-table.size // _SAMPLE)
    groups, session_nodes = groups[::stride] % count, table.nodes[::stride].astype(np.int64)
    sizes = np.bincount(groups, minlength=count)
    order = np.flatnonzero(session_nodes != NO_SET)
    order = order[np.argsort(groups[order].astype(np.int16), kind="stable")]
    members = np.split(session_nodes[order], np.searchsorted(groups[order], np.arange(1, count)))
    views = [nodes.sets.take(own).items for own in members]
    everywhere = np.bincount(np.concatenate(views)) / sizes.sum()
    found = []
    for own, pages, size in zip(members, views, sizes, strict=True):
        pages, viewers = np.unique(pages, return_counts=True)
        share = viewers / max(int(size), 1)
        lift = share / everywhere[pages]
        # The page's term in the group's KL divergence from the site. It needs share and lift.
        score, is_site = share * np.log(lift), size == sizes.sum()
        expected = viewers / lift
        surprise = (viewers - expected) / np.sqrt(expected * max(1 - size / sizes.sum(), 1e-9))
        usable = (lift >= _MIN_LIFT) & (viewers >= _MIN_VIEWERS) & (surprise >= _MIN_SURPRISE)
        if is_site:
            score, usable = share, viewers >= _MIN_SESSIONS
        usable &= may_name[pages]
        best = _highest(score * usable, _PAGES)
        described = [
            {
                "page": table.page_names.text(pages[at]),
                "share": round(float(share[at]), 4),
                "lift": round(float(lift[at]), 2),
            }
            for at in best
        ]
        paths = _paths(table, may_name, nodes, own, stride, _SITE_PATHS if is_site else _PATHS)
        found.append({"pages": described, "paths": paths})
    return found


def _paths(
    table: SessionTable, may_name: Bools, nodes: Nodes, members: Ints, stride: int, count: int
) -> list[dict[str, Any]]:
    """The commonest components, each shown by its commonest set of pages in viewing order.

    A set that has a page which may not be named is passed over.
    """
    offsets = nodes.sets.offsets
    longer = members[offsets[members + 1] - offsets[members] > 1]
    members = longer if len(longer) > len(members) // 10 else members
    roots, sizes = np.unique(nodes.roots[members], return_counts=True)
    sets = nodes.sets.take(members)
    members = members[np.logical_and.reduceat(may_name[sets.items], sets.offsets[:-1])]
    member_roots, paths = nodes.roots[members], []
    for at in _highest(sizes * (sizes >= _MIN_SESSIONS) * np.isin(roots, member_roots), count):
        alike, repeats = np.unique(members[member_roots == roots[at]], return_counts=True)
        node = alike[repeats.argmax()]
        pages = nodes.sets.items[offsets[node] : offsets[node + 1]][:_PATH_LENGTH]
        shown = [table.page_names.text(page) for page in pages]
        component, sessions = int(nodes.ids[roots[at]]), int(sizes[at]) * stride
        paths.append({"component": component, "sessions": sessions, "pages": shown})
    return paths


def _highest(scores: Any, count: int) -> list[int]:
    positive = np.flatnonzero(scores > 0)
    rows: list[int] = positive[np.argsort(-scores[positive], kind="stable")[:count]].tolist()
    return rows
