"""The pages and paths that set a group of sessions apart."""

from typing import Any

import numpy as np

from consumers.arrays import Ints
from streamclust.cluster.jaccard import Nodes
from streamclust.cluster.sets import NO_SET
from streamclust.segments.retained import Table

_SAMPLE = 30_000  # Of more sessions than this, an even sample is looked at.
_PAGES, _PATHS, _SITE_PATHS, _PATH_LENGTH = 8, 3, 8, 12
_MIN_LIFT, _MIN_VIEWERS, _MIN_SURPRISE = 1.2, 5, 4.0  # The last in standard deviations.
_MIN_SESSIONS = 2  # What one session alone did is not typical, and might tell who it was.
_LONGEST_NAME = 300


def highlights(table: Table, nodes: Nodes, groups: Ints, count: int) -> list[dict[str, Any]]:
    """For each of `count` groups, its `pages` and `paths`. Group -1 is the last."""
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
        share = viewers / max(size, 1)
        lift = share / everywhere[pages]
        # The page's part in the group's divergence from the site, which needs lift and reach.
        score, is_site = share * np.log(lift), size == sizes.sum()
        expected = viewers / lift
        surprise = (viewers - expected) / np.sqrt(expected * max(1 - size / sizes.sum(), 1e-9))
        usable = (lift >= _MIN_LIFT) & (viewers >= _MIN_VIEWERS) & (surprise >= _MIN_SURPRISE)
        if is_site:
            score, usable = share, viewers >= _MIN_SESSIONS
        usable &= table.page_names.take(pages).lengths <= _LONGEST_NAME
        best = _highest(score * usable, _PAGES)
        described = [
            {
                "page": table.page_names.text(pages[at]),
                "share": round(float(share[at]), 4),
                "lift": round(float(lift[at]), 2),
            }
            for at in best
        ]
        paths = _paths(table, nodes, own, stride, _SITE_PATHS if is_site else _PATHS)
        found.append({"pages": described, "paths": paths})
    return found


def _paths(
    table: Table, nodes: Nodes, members: Ints, stride: int, count: int
) -> list[dict[str, Any]]:
    """The commonest components, each shown by its commonest set of pages in viewing order."""
    offsets = nodes.sets.offsets
    longer = members[offsets[members + 1] - offsets[members] > 1]
    members = longer if len(longer) > len(members) // 10 else members
    member_roots = nodes.roots[members]
    roots, sizes = np.unique(member_roots, return_counts=True)
    paths = []
    for at in _highest(sizes * (sizes >= _MIN_SESSIONS), count):
        alike, repeats = np.unique(members[member_roots == roots[at]], return_counts=True)
        node = alike[repeats.argmax()]
        pages = table.page_names.take(nodes.sets.items[offsets[node] : offsets[node + 1]])
        if pages.lengths.max() <= _LONGEST_NAME:
            shown = [pages.text(row) for row in range(min(pages.size, _PATH_LENGTH))]
            component, sessions = int(nodes.ids[roots[at]]), int(sizes[at]) * stride
            paths.append({"component": component, "sessions": sessions, "pages": shown})
    return paths


def _highest(scores: Any, count: int) -> list[int]:
    positive = np.flatnonzero(scores > 0)
    rows: list[int] = positive[np.argsort(-scores[positive], kind="stable")[:count]].tolist()
    return rows
