"""How the components of a batch of sets change with the Jaccard threshold."""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from streamclust.cluster.graph.jaccard import component_roots
from streamclust.cluster.sets import Sets

THRESHOLDS = tuple(tenths / 10 for tenths in range(1, 11))

_MAX_DENOMINATOR = 200


class SweepRow(NamedTuple):
    threshold: float
    clusters: int
    largest_share: float  # Of the weight.


def threshold_for(sets: Sets, clusters: int) -> float:
    """The highest threshold that leaves at most `clusters`, or else one that leaves the fewest."""
    widest_union = 2 * int(sets.lengths.max(initial=1))
    unions = range(1, min(widest_union, _MAX_DENOMINATOR) + 1)
    ratios = {shared / union for union in unions for shared in range(1, union + 1)}
    candidates = sorted(ratios | {1 / widest_union})
    fitting = bisect_right(candidates, clusters, key=lambda at: sweep_row(sets, at).clusters)
    return candidates[max(fitting - 1, 0)]


def sweep_row(sets: Sets, threshold: float) -> SweepRow:
    """The number of components at `threshold`, and the largest one's share of the weight."""
    sizes = np.bincount(component_roots(sets, threshold), sets.weights)
    share = float(sizes.max() / sizes.sum()) if sets.size else 0.0
    return SweepRow(threshold, int(np.count_nonzero(sizes)), share)
