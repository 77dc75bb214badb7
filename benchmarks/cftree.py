"""The CF-tree beside betula-cluster, and the river clusterer beside river's DBSTREAM."""

import sys

import numpy as np
from betula_cluster import Betula
from river.cluster import DBSTREAM
from sklearn.metrics import adjusted_rand_score

from benchmarks.stopwatch import fastest, predict_then_learn
from streamclust import online
from streamclust.cluster.cftree import CFTree
from streamclust.cluster.nearest import Nearest

LEAVES = 2500


def blobs(rows, dimensions, count, spread):
    random = np.random.default_rng(0)
    labels = random.integers(count, size=rows)
    centers = random.normal(size=(count, dimensions)) * spread
    return centers[labels] + random.normal(size=(rows, dimensions)), labels


def our_leaves(points):
    tree = CFTree(points.shape[1], max_leaves=LEAVES)
    tree.insert(points)
    return tree.leaves.means


def betula_leaves(points):
    model = Betula(max_leaves=LEAVES, feature="diagonal", method="kmeans")
    model.partial_fit(points)
    return np.asarray(model.microcluster_centers_)


def squared_error(points, means):
    return ((points - means[Nearest(means).find(points)]) ** 2).sum(axis=1).mean()


def compare_trees():
    print("| Points | Tree | Points/s | Leaves | Squared error | Ratio |")
    print("|---|---|--:|--:|--:|--:|")
    for dimensions, count in [(8, 20), (8, 1), (3, 5)]:
        points, _ = blobs(1_000_000, dimensions, count, spread=4)
        ours, theirs = (fastest(lambda f=f, x=points: f(x)) for f in (our_leaves, betula_leaves))
        errors = [squared_error(points[::20], means) for _, means in (ours, theirs)]
        if errors[0] > 1.1 * errors[1]:
            sys.exit("the leaves are not as good as the peer's")
        for name, (seconds, means), error in zip(
            ("streamclust", "betula-cluster"), (ours, theirs), errors, strict=True
        ):
            print(
                f"| 1 million, {dimensions} dimensions, {count} blobs | {name} "
                f"| {len(points) / seconds:,.0f} | {len(means):,} | {error:.3f} "
                f"| {theirs[0] / seconds:.1f} |"
            )


def one_at_a_time(model, samples):
    """The seconds for both calls in turn, for learning alone and predicting alone; and labels."""
    both, labels = fastest(lambda: predict_then_learn(model.clone(), samples), runs=2)
    learning, _ = fastest(lambda: list(map(model.learn_one, samples)), runs=1)
    predicting, _ = fastest(lambda: list(map(model.predict_one, samples)))
    return (both, learning, predicting), labels


def compare_clusterers():
    points, truth = blobs(100_000, 4, 5, spread=10)
    samples = [dict(zip("abcd", row, strict=True)) for row in points.tolist()]
    # A wide radius is DBSTREAM's quickest setting that still finds these blobs.
    theirs, their_labels = one_at_a_time(DBSTREAM(clustering_threshold=6.0), samples)
    ours, labels = one_at_a_time(online.Birch(n_clusters=5), samples)
    if adjusted_rand_score(truth, labels) < adjusted_rand_score(truth, their_labels) - 0.01:
        sys.exit("the clusters are not as good as the peer's")
    print("| Calls | `online.Birch`, points/s | DBSTREAM, points/s | Ratio |")
    print("|---|--:|--:|--:|")
    calls = ["`predict_one`, then `learn_one`", "`learn_one`", "`predict_one`"]
    for name, seconds, peer_seconds in zip(calls, ours, theirs, strict=True):
        rates = f"{len(samples) / seconds:,.0f} | {len(samples) / peer_seconds:,.0f}"
        print(f"| {name} | {rates} | {peer_seconds / seconds:.1f} |")


def main():
    compare_trees()
    print()
    compare_clusterers()


if __name__ == "__main__":
    main()
