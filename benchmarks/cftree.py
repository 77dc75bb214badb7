"""`Birch.fit_predict` beside betula-cluster, and the river clusterer beside river's DBSTREAM."""

import os
import sys
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs
from betula_cluster import Betula, fit_predict
from river.cluster import DBSTREAM
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import StandardScaler

from benchmarks.stopwatch import fastest, predict_then_learn
from streamclust import Birch, online
from streamclust.cluster.nearest import Nearest
from streamclust.cluster.points import moments

ROWS, LEAVES, RUNS = 1_000_000, 2500, 3
TOLERANCE = 1.1  # Errors within this factor count as equal.
BETULA = {"max_leaves": LEAVES, "feature": "spherical", "method": "kmeans"}


def blobs(rows, dimensions, count, spread):
    random = np.random.default_rng(0)
    labels = random.integers(count, size=rows)
    centers = random.normal(size=(count, dimensions)) * spread
    return centers[labels] + random.normal(size=(rows, dimensions)), labels


def shapes():
    """A name, the points and the number of clusters. Real tables need `STREAMCLUST_DATA`."""
    random, scale = np.random.default_rng(1), StandardScaler().fit_transform
    for dimensions, count in [(2, 10), (5, 15), (16, 10), (32, 6), (50, 10)]:
        yield f"{count} blobs", blobs(ROWS, dimensions, count, spread=4)[0], count
    yield "Uniform", random.random((ROWS, 3)), 8
    yield "Uniform", random.random((ROWS, 24)), 8
    yield "Log-normal", random.lognormal(sigma=0.5, size=(ROWS, 10)), 8
    if "STREAMCLUST_DATA" in os.environ:
        tables = Path(os.environ["STREAMCLUST_DATA"]) / "tables"
        yield "birch1", scale(np.loadtxt(tables / "birch1.data.gz")), 100
        for name, separator in [("eshop_clothing_2008", ";"), ("online_shoppers_intention", ",")]:
            path = tables / f"{name}.csv.gz"
            table = pl.read_csv(path, separator=separator, infer_schema_length=None)
            yield name, np.ascontiguousarray(scale(table.select(cs.numeric()).to_numpy())), 8


class Fit(NamedTuple):
    """The errors are mean squared distances: to the nearest leaf, and to the cluster's mean."""

    seconds: float
    leaves: int
    leaf_error: float
    cluster_error: float


def cluster_error(points, labels):
    weights, _, variances = moments(points, np.ones(len(points)), labels, labels.max() + 1)
    return weights @ variances.sum(axis=1) / len(points)


def fit(points, model, leaf_means):
    seconds, labels = fastest(lambda: model.fit_predict(points), runs=RUNS)
    means, sample = np.asarray(leaf_means(model)), points[:: 1 + len(points) // 20_000]
    leaf_error = ((sample - means[Nearest(means).find(sample)]) ** 2).sum(axis=1).mean()
    return Fit(seconds, len(means), leaf_error, cluster_error(points, labels))


def best_betula(points, count, ours):
    """The fastest settings whose leaves are about as good as ours, or else the best leaves."""
    fits = {}
    for width in (8, 16, 32):
        model = Betula(count, branching=width, leaf_cap=width, **BETULA)
        fits[width] = fit(points, model, attrgetter("microcluster_centers_"))
    enough = TOLERANCE * ours.leaf_error
    return min(fits.items(), key=lambda it: (max(it[1].leaf_error, enough), it[1].seconds))


def sharded_betula(points, count, width):
    """Its function can build a tree on each core and merge them, but doesn't show the leaves."""
    options = {"branching": width, "leaf_cap": width, "n_shards": os.cpu_count()} | BETULA
    seconds, labels = fastest(lambda: fit_predict(points, count, **options), runs=RUNS)
    return seconds, cluster_error(points, labels)


def compare_trees():
    print("Each pair is `Birch`; `Betula`.\n")
    print(
        "| Points | Rows | Dimensions | Seconds | Leaves | Error of leaves | Error of clusters "
        "| Ratio | Sharded betula-cluster: error; ratio |"
    )
    print("|---|" + "--:|" * 8)
    for name, points, count in shapes():
        ours = fit(points, Birch(n_clusters=count, max_leaves=LEAVES), attrgetter("leaves_.means"))
        width, theirs = best_betula(points, count, ours)
        if ours.cluster_error > TOLERANCE * theirs.cluster_error:
            sys.exit("the clusters are not as good as the peer's")
        seconds, error = sharded_betula(points, count, width)
        pairs = " | ".join(f"{a:.4g}; {b:.4g}" for a, b in zip(ours, theirs, strict=True))
        print(
            f"| {name} | {len(points):,} | {points.shape[1]} | {pairs} "
            f"| {theirs.seconds / ours.seconds:.2f} | {error:.4g}; {seconds / ours.seconds:.2f} |"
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
