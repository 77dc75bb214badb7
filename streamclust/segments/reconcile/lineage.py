"""Lasting ids: which cluster of a new run is which segment or interest of the Model before."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from streamclust.columns.arrays import Codes, Floats, Ints
from streamclust.segments.commands import Kind
from streamclust.segments.labelling.labels import UNASSIGNED

MAX_EVENTS = 500
_SPLIT_SHARE = 0.2  # A new cluster that takes less of an old one was born, not split off.


class LineageEvent(NamedTuple):
    """What became of one segment or interest in a reconcile or a rollback."""

    kind: Kind
    event: str  # born, continued, split, merged, retired or restored.
    id: int
    related: tuple[int, ...] = ()  # What it was split from, or merged into.


class Matching(NamedTuple):
    ids: Ints  # Of each new cluster.
    events: list[LineageEvent]
    next_id: int


def overlaps(
    rows: Ints | Codes, columns: Ints | Codes, weights: Floats, shape: tuple[int, int]
) -> Floats:
    """The weight that each pair of clusters shares, with a last row and column for noise."""
    height, width = shape[0] + 1, shape[1] + 1
    cells = rows % height * width + columns % width
    return np.bincount(cells, weights, height * width).astype(np.float64).reshape(height, width)


def adjusted_rand_index(shared: Floats) -> float:
    """The agreement of two labellings, from their `overlaps`: 1 if equal, about 0 by chance."""

    def pairs(counts: Any) -> float:
        return float(np.sum(counts * (counts - 1)) / 2)

    rows, columns = pairs(shared.sum(axis=1)), pairs(shared.sum(axis=0))
    chance = rows * columns / max(pairs(shared.sum()), 1)
    best = (rows + columns) / 2
    return (pairs(shared) - chance) / (best - chance) if best > chance else 1.0


def match(
    kind: Kind,
    old_ids: Ints,
    shared: Floats,
    next_id: int,
    returning: Callable[[int, Collection[int]], int | None] = lambda cluster, taken: None,
) -> Matching:
    """Give ids to new clusters, from their `overlaps` with the old ones, which are the rows.

    An id goes on only where each of the two clusters is more than half of the other. For any other
    cluster, `returning` may name an id that had ended, and is not among those taken so far.

    >>> shared = np.array([[0, 70, 30, 0], [50, 0, 0, 0], [0, 0, 0, 0]], float)
    >>> match("segment", np.array([4, 7]), shared, next_id=9).ids.tolist()
    [7, 4, 9]
    """
    of_old = shared / np.maximum(shared.sum(axis=1, keepdims=True), 1e-300)
    of_new = shared / np.maximum(shared.sum(axis=0), 1e-300)
    sources = np.append(old_ids, UNASSIGNED)
    ids, events = np.full(shared.shape[1], UNASSIGNED), []
    for new in range(len(ids) - 1):
        old = of_new[:, new].argmax()
        inherits = sources[old] != UNASSIGNED and of_new[old, new] > 0.5
        if inherits and of_old[old, new] > 0.5:
            ids[new] = sources[old]
            events.append(LineageEvent(kind, "continued", int(ids[new])))
        elif shared[:, new].any() and (earlier := returning(new, ids.tolist())) is not None:
            ids[new] = earlier
            events.append(LineageEvent(kind, "restored", earlier))
        elif shared[:, new].any():
            parents = (int(sources[old]),) if inherits and of_old[old, new] >= _SPLIT_SHARE else ()
            events.append(LineageEvent(kind, "split" if parents else "born", next_id, parents))
            ids[new], next_id = next_id, next_id + 1
    for row, gone in enumerate(old_ids.tolist()):
        if gone != UNASSIGNED and gone not in ids:
            new = of_old[row].argmax()
            heirs = (int(ids[new]),) if ids[new] != UNASSIGNED and of_old[row, new] > 0.5 else ()
            events.append(LineageEvent(kind, "merged" if heirs else "retired", gone, heirs))
    return Matching(ids[:-1], events, next_id)


def extended(
    lineage: tuple[dict[str, Any], ...], events: list[LineageEvent], version: int, time: str | None
) -> tuple[dict[str, Any], ...]:
    """The lineage with `events` added. Earlier "continued" events are dropped."""
    changes = [entry for entry in lineage if entry["event"] != "continued"]
    added = [
        {"version": version, "time": time, **event._asdict(), "related": list(event.related)}
        for event in events
    ]
    return tuple((changes + added)[-MAX_EVENTS:])
