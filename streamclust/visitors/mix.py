"""A visitor's mix: how many of their sessions had each segment, and each interest.

It has room for a few labels of each kind, the one seen last first. When another comes, the rarest
makes way. An id is kept as its low 16 bits, which tell it from the others in a Model.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Ints, Records
from streamclust.columns.jit import inlined, kernel
from streamclust.segments.commands import KINDS
from streamclust.segments.labelling.labels import UNASSIGNED

PLACES = 5
_MOST = 0xFFFF

MIX = np.dtype([(f"{kind}s", np.uint16, (PLACES, 2)) for kind in KINDS])
_ID, _COUNT = range(2)


@inlined
def move(places: Any, before: int, after: int, sessions: int) -> None:
    """Count one of a visitor's `sessions` under the label `after`, in place of `before`."""
    if before == after:
        return
    counted, chosen = 0, 0
    for place in range(PLACES):
        if before != UNASSIGNED and places[place, _ID] == before & _MOST and places[place, _COUNT]:
            places[place, _COUNT] -= 1
        counted += places[place, _COUNT]
        if places[place, _COUNT] <= places[chosen, _COUNT]:
            chosen = place
    if after == UNASSIGNED or counted >= sessions:
        return
    count = 0
    for place in range(PLACES):
        if places[place, _ID] == after & _MOST and places[place, _COUNT]:
            chosen, count = place, places[place, _COUNT]
    for place in range(chosen, 0, -1):
        places[place, _ID] = places[place - 1, _ID]
        places[place, _COUNT] = places[place - 1, _COUNT]
    places[0, _ID], places[0, _COUNT] = after & _MOST, min(count + 1, _MOST)


@inlined
def rank(places: Any, ids: Ints, labels: Ints, counts: Ints) -> None:
    """Fill in one visitor's `labels` and `counts`, as `ranked` has them."""
    used = 0
    for place in range(PLACES):
        label, count = UNASSIGNED, places[place, _COUNT]
        labels[place], counts[place] = UNASSIGNED, 0
        for at in range(len(ids) if count else 0):
            label = ids[at] if ids[at] & _MOST == places[place, _ID] else label
        if label != UNASSIGNED:
            at, used = used, used + 1
            while at and counts[at - 1] < count:
                labels[at], counts[at], at = labels[at - 1], counts[at - 1], at - 1
            labels[at], counts[at] = label, count


def ranked(mixes: Records, kind: str, ids: Iterable[int]) -> tuple[Ints, Ints]:
    """Each visitor's labels and their counts, the commonest first, and of equals the latest.

    Only these `ids` are given. The places left over have `UNASSIGNED` and 0.
    """
    labels, counts = np.empty((2, len(mixes), PLACES), np.int64)
    _rank_all(mixes[f"{kind}s"].copy(), np.fromiter(ids, np.int64), labels, counts)
    return labels, counts


@kernel
def _rank_all(places: NDArray[np.uint16], ids: Ints, labels: Ints, counts: Ints) -> None:
    for row in range(len(places)):
        rank(places[row], ids, labels[row], counts[row])
