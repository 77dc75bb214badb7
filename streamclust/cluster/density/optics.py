"""OPTICS (Ankerst, Breunig, Kriegel and Sander, 1999) with weights, which scikit-learn's lacks."""

from typing import NamedTuple

import numpy as np

from streamclust.cluster.points import NOISE
from streamclust.columns.arrays import Floats, Ints


class Ordering(NamedTuple):
    """The order of the visits, and each row's distances. Undefined ones are infinite."""

    order: Ints
    reachability: Floats
    core_distances: Floats

    def cut_at(self, eps: float) -> Ints:
        """DBSCAN's clusters at `eps`, except that a few border points may be left as noise."""
        reached, core = self.reachability[self.order] <= eps, self.core_distances[self.order] <= eps
        labels = np.empty(len(self.order), np.int64)
        labels[self.order] = np.where(reached | core, np.cumsum(core & ~reached) - 1, NOISE)
        return labels


def order_points(points: Floats, weights: Floats, min_samples: float) -> Ordering:
    """Visit the most reachable point next, in quadratic time and linear memory."""
    order = np.empty(len(points), np.int64)
    reachability, core_distances = np.full((2, len(points)), np.inf)
    columns, waiting = points.T.copy(), np.arange(len(points))
    for step in range(len(points)):
        place = reachability[waiting].argmin()
        row = order[step] = waiting[place]
        waiting = np.delete(waiting, place)
        distances = np.sqrt(((columns - points[row, :, None]) ** 2).sum(axis=0))
        core_distances[row] = _core_distance(distances, weights, min_samples)
        reach = np.maximum(distances[waiting], core_distances[row])
        reachability[waiting] = np.minimum(reachability[waiting], reach)
    return Ordering(order, reachability, core_distances)


def _core_distance(distances: Floats, weights: Floats, min_samples: float) -> float:
    """The least radius that holds `min_samples` of weight."""
    enough = int(min(np.ceil(min_samples / weights.min()), len(weights) - 1))
    closest = np.argpartition(distances, enough)[: enough + 1]
    closest = closest[np.argsort(distances[closest])]
    last = np.searchsorted(np.cumsum(weights[closest]), min_samples)
    return float(distances[closest[last]]) if last < len(closest) else np.inf
