"""The pages and paths that set a group of sessions apart."""

from typing import Any

import numpy as np

from streamclust.cluster.sets import NO_SET
from streamclust.columns.arrays import Bools, Ints
from streamclust.segments.profiles.paths import Paths
from streamclust.segments.retained import SessionTable

_SAMPLE = 30_000  # With more sessions than this, pages come from an even sample.
_PAGES, _PATHS, _SITE_PATHS = 8, 3, 9
_MIN_LIFT, _MIN_VIEWERS, _MIN_SURPRISE = 1.2, 5, 4.0  # The last in standard deviations.
_MIN_SESSIONS = 2  # What one session alone did is not typical.
_LONGEST_NAME = 300


def nameable_pages(table: SessionTable) -> Bools:
    """For each of the table's pages, whether a profile may show it."""
    return table.public_pages() & (table.page_names.lengths <= _LONGEST_NAME)


def highlights(
    paths: Paths, may_name: Bools, groups: Ints, count: int, *, by_size: bool = False
) -> list[dict[str, Any]]:
    """The typical `pages` and `paths` of each of `count` groups of sessions.

    `groups` gives each session's group, with -1 for the last. Only the pages that `may_name` marks
    are listed. With `by_size`, a group that favours none gets those that it views most.
    """
    table, nodes, every_group = paths.table, paths.nodes, groups % count
    stride = -(-table.size // _SAMPLE)
    groups, session_nodes = every_group[::stride], table.nodes[::stride].astype(np.int64)
    sizes = np.bincount(groups, minlength=count)
    order = np.flatnonzero(session_nodes != NO_SET)
    order = order[np.argsort(groups[order].astype(np.int16), kind="stable")]
    members = np.split(session_nodes[order], np.searchsorted(groups[order], np.arange(1, count)))
    views = [nodes.sets.take(own).items for own in members]
    everywhere = np.bincount(np.concatenate(views)) / sizes.sum()
    found = []
    for group, (pages, size) in enumerate(zip(views, sizes, strict=True)):
        pages, viewers = np.unique(pages, return_counts=True)
        share = viewers / max(int(size), 1)
        lift = share / everywhere[pages]
        # The page's term in the group's KL divergence from the site. It needs share and lift.
        score, is_site = share * np.log(lift), size == sizes.sum()
        expected = viewers / lift
        surprise = (viewers - expected) / np.sqrt(expected * max(1 - size / sizes.sum(), 1e-9))
        usable = (lift >= _MIN_LIFT) & (viewers >= _MIN_VIEWERS) & (surprise >= _MIN_SURPRISE)
        if is_site or (by_size and not (usable & may_name[pages]).any()):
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
        taken = paths.commonest(every_group == group, _SITE_PATHS if is_site else _PATHS)
        found.append({"pages": described, "paths": taken})
    return found


def _highest(scores: Any, count: int) -> list[int]:
    positive = np.flatnonzero(scores > 0)
    rows: list[int] = positive[np.argsort(-scores[positive], kind="stable")[:count]].tolist()
    return rows
