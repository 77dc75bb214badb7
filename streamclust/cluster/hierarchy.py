"""Hierarchies of weighted points, built bottom-up or top-down, and their cuts."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist, pdist

from streamclust.cluster.points import renumber
from streamclust.columns.arrays import Bools, Floats, Ints

Linkage = Literal["single", "complete", "average"]

# The height at which two clusters join, and a point of each.
_Join = tuple[float, int, int]


class Dendrogram(NamedTuple):
    merges: Floats  # SciPy's linkage matrix, lowest first.

    @property
    def heights(self) -> Floats:
        return self.merges[:, 2]

    def cut(self, count: int) -> Ints:
        """The labels of `count` clusters. Equal points stay together, which may leave fewer."""
        return self._after(max(len(self.merges) + 1 - count, int(np.sum(self.heights == 0))))

    def cut_at(self, height: float) -> Ints:
        """The labels once every merge up to `height` is made."""
        return self._after(int(np.sum(self.heights <= height)))

    def _after(self, merges: int) -> Ints:
        if not len(self.merges):
            return np.zeros(1, np.int64)
        ranked = self.merges.copy()
        ranked[:, 2] = np.arange(len(ranked)) + 1  # Tells merges of equal height apart.
        return renumber(fcluster(ranked, merges, "distance"))


def agglomerate(points: Floats, weights: Floats, rule: Linkage) -> Dendrogram:
    """Join the two closest clusters until one is left. Only averages depend on the weights."""
    if len(points) == 1 or (rule == "average" and np.ptp(weights) > 0):
        return _dendrogram(_average_joins(cdist(points, points), weights.copy()))
    return Dendrogram(linkage(pdist(points), rule))


def divide(points: Floats, weights: Floats) -> Dendrogram:
    """DIANA (Kaufman and Rousseeuw, 1990): split each cluster at the height of its diameter."""
    joins: list[_Join] = []
    pending = [(np.arange(len(points)), cdist(points, points))]
    while pending:
        rows, distances = pending.pop()
        if not (diameter := distances.max()):
            joins += [(0.0, rows[0], row) for row in rows[1:]]
            continue
        splinter = _splinter_group(distances, weights[rows])
        joins.append((diameter, rows[splinter][0], rows[~splinter][0]))
        pending += [(rows[side], distances[side][:, side]) for side in (splinter, ~splinter)]
    return _dendrogram(joins[::-1])


def _splinter_group(distances: Floats, weights: Floats) -> Bools:
    """The points that split off from a cluster in DIANA.

    The most remote point goes first. Others follow one by one while they are on average nearer to
    the splinter group than to the rest.
    """
    splinter = np.zeros(len(weights), np.bool_)
    to_rest, to_splinter = np.einsum("pq,q->p", distances, weights), np.zeros(len(weights))
    rest_weight, splinter_weight = weights.sum(), 0.0
    gains = to_rest
    for _ in range(len(weights) - 1):
        if not gains[mover := gains.argmax()] > 0:
            break
        splinter[mover] = True
        moved = weights[mover] * distances[mover]
        to_rest, to_splinter = to_rest - moved, to_splinter + moved
        rest_weight -= weights[mover]
        splinter_weight += weights[mover]
        others = np.maximum(rest_weight - np.minimum(weights, 1), min(weights.min(), 1))
        gains = np.where(splinter, 0, to_rest / others - to_splinter / splinter_weight)
    return splinter


def _average_joins(distances: Floats, weights: Floats) -> list[_Join]:
    """Average linkage with weights, which SciPy lacks, by the nearest-neighbour chain algorithm.

    It changes both arrays. A merged cluster keeps the lower index, so a chain can always start at
    0.
    """
    np.fill_diagonal(distances, np.inf)
    joins: list[_Join] = []
    chain: list[int] = []
    while len(joins) < len(weights) - 1:
        chain = chain or [0]
        gaps = distances[chain[-1]]
        if len(chain) == 1 or gaps[chain[-2]] > gaps.min():
            chain.append(int(gaps.argmin()))
            continue
        kept, gone = sorted((chain.pop(), chain.pop()))
        joins.append((distances[kept, gone], kept, gone))
        total = weights[kept] * distances[kept] + weights[gone] * distances[gone]
        weights[kept] += weights[gone]
        distances[kept] = distances[:, kept] = total / weights[kept]
        distances[:, gone] = np.inf
    return joins


def _dendrogram(joins: list[_Join]) -> Dendrogram:
    """The dendrogram of `joins`. At equal heights, a cluster must be formed before it is joined."""
    count = len(joins) + 1
    cluster_of = np.arange(count)
    merges = np.empty((len(joins), 4))
    for step, (height, left, right) in enumerate(sorted(joins, key=lambda join: join[0])):
        first, second = sorted((cluster_of[left], cluster_of[right]))
        members = (cluster_of == first) | (cluster_of == second)
        cluster_of[members] = count + step
        merges[step] = first, second, height, members.sum()
    return Dendrogram(merges)
