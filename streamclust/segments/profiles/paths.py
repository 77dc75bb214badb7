"""Typical paths: the sequences of pages that whole visits took."""

from typing import Any, NamedTuple

import numpy as np

from streamclust.cluster.graph.jaccard import Nodes
from streamclust.columns.arrays import Bools, Codes, Hashes, Ints
from streamclust.columns.jit import kernel
from streamclust.columns.strings import mix, u64
from streamclust.segments.retained import MIN_VISITORS, SessionTable

_LONGEST = 12
_MIN_SESSIONS, _MIN_SHARE = 5, 0.001  # Of the group. A rarer path is not typical.


class Paths(NamedTuple):
    """The path of each retained session. Viewing a page again at once is no further step."""

    table: SessionTable
    nodes: Nodes
    rows: Ints  # The sessions whose path may be shown.
    numbers: Ints  # For each of those, the number of its path.
    lengths: Codes  # Of every session's path.

    @staticmethod
    def of(table: SessionTable, nodes: Nodes, may_name: Bools) -> Paths:
        hashes, lengths = _hashed(table.page_offsets, table.pages, may_name)
        rows = np.flatnonzero((lengths > 0) & (lengths <= _LONGEST) & ~table.erased)
        _, numbers, sizes = np.unique(hashes[rows], return_inverse=True, return_counts=True)
        is_frequent = sizes[numbers] >= _MIN_SESSIONS
        return Paths(table, nodes, rows[is_frequent], numbers[is_frequent], lengths)

    def commonest(self, is_member: Bools, count: int) -> list[dict[str, Any]]:
        """Up to `count` paths of a group, each with the number of its sessions that took just that.

        The commonest of all is always among them. Visits of one page would crowd out the rest, so
        they get a third of the places, unless there are too few others.
        """
        chosen = is_member[self.rows]
        rows, numbers = self.rows[chosen], self.numbers[chosen]
        sizes = np.bincount(numbers)
        least = max(_MIN_SESSIONS, _MIN_SHARE * np.count_nonzero(is_member))
        frequent = np.flatnonzero(sizes >= least)
        examples = np.empty(len(sizes), np.int64)
        examples[numbers[::-1]] = rows[::-1]
        ranked = frequent[np.lexsort((examples[frequent], -sizes[frequent]))]
        is_single = self.lengths[examples[ranked]] == 1
        is_surplus = is_single & (np.cumsum(is_single) > -(-count // 3))
        places: list[int] = []
        for place in np.argsort(is_surplus, kind="stable").tolist():
            if len(places) == count:
                break
            if len(np.unique(self.table.visitors[rows[numbers == ranked[place]]])) >= MIN_VISITORS:
                places.append(place)
        return [self._described(examples[it], int(sizes[it])) for it in ranked[sorted(places)]]

    def _described(self, row: int, sessions: int) -> dict[str, Any]:
        table, nodes = self.table, self.nodes
        pages = table.pages[table.page_offsets[row] : table.page_offsets[row + 1]]
        return {
            "component": int(nodes.ids[nodes.roots[table.nodes[row]]]),
            "sessions": sessions,
            "pages": table.page_names.take(pages[np.diff(pages, prepend=-1) != 0]).to_list(),
        }


@kernel
def _hashed(offsets: Ints, pages: Codes, may_name: Bools) -> tuple[Hashes, Codes]:
    """A hash of each session's path, and its length, which is 0 if a page may not be named."""
    hashes, lengths = np.zeros(len(offsets) - 1, np.uint64), np.zeros(len(offsets) - 1, np.int32)
    for row in range(len(hashes)):
        for at in range(offsets[row], offsets[row + 1]):
            if not may_name[pages[at]]:
                lengths[row] = 0
                break
            if at == offsets[row] or pages[at] != pages[at - 1]:
                hashes[row] = mix(hashes[row] + u64(pages[at] + 1))
                lengths[row] += 1
    return hashes, lengths
