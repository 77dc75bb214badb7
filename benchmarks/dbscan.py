"""DBSCAN beside scikit-learn's and the `dbscan` package's, and its memory on session features."""

import multiprocessing
import resource
import sys

import numpy as np
import sklearn.cluster
from dbscan import DBSCAN as grid_dbscan
from scipy.spatial import KDTree
from sklearn.metrics import adjusted_rand_score

from benchmarks.stopwatch import fastest
from streamclust import DBSCAN

MIN_SAMPLES = 10

# Rows, dimensions, eps, and whether scikit-learn can be expected to end in minutes and in memory.
CASES = [
    (100_000, 2, 0.1, True),
    (100_000, 3, 0.3, True),
    (100_000, 8, 1.5, True),
    (1_000_000, 2, 0.03, True),
    (1_000_000, 2, 0.3, False),
    (1_000_000, 3, 0.15, True),
    (1_000_000, 5, 0.6, False),
]


def blobs(rows, dimensions):
    random = np.random.default_rng(0)
    return random.normal(random.uniform(-10, 10, (10, dimensions))[random.integers(10, size=rows)])


def session_features(rows, dimensions):
    """Pages, time per page, revisits and some counters, scaled as for a reconcile."""
    random = np.random.default_rng(0)
    pages = random.lognormal(1, 1, rows).astype(int) + 2
    seconds = random.gamma(pages, random.lognormal(3, 1, rows)).round()
    columns = [np.log(pages), np.log(seconds / pages + 10), random.binomial(pages - 1, 0.2) / pages]
    columns += [np.log1p(random.binomial(pages, odds)) for odds in (0.4, 0.05, 0.1, 0.01, 0.2)]
    points = np.column_stack(columns[:dimensions])
    return ((points - points.mean(axis=0)) / points.std(axis=0)).clip(-3, 3)


def ours(points, eps):
    model = DBSCAN(eps, MIN_SAMPLES).fit(points)
    return model.labels_, model.core_sample_indices_


def scikit_learn(points, eps):
    model = sklearn.cluster.DBSCAN(eps, min_samples=MIN_SAMPLES, n_jobs=-1).fit(points)
    return model.labels_, model.core_sample_indices_


def package(points, eps):
    labels, core = grid_dbscan(points, eps, MIN_SAMPLES)
    return labels, np.flatnonzero(core)


def disputed_cores(points, eps, our_core, their_core):
    """How many points the package misjudges. Each is counted afresh, and must go our way."""
    disputed = np.setxor1d(our_core, their_core)
    counts = KDTree(points).query_ball_point(points[disputed], eps, return_length=True)
    if not np.array_equal(counts >= MIN_SAMPLES, np.isin(disputed, our_core)):
        sys.exit("a core point is wrong")
    return len(disputed)


def compare(rows, dimensions, eps, with_scikit_learn):
    points = blobs(rows, dimensions)
    seconds, (labels, core) = fastest(lambda: ours(points, eps))
    best, (their_labels, their_core) = fastest(lambda: package(points, eps), 1 + (dimensions < 4))
    if adjusted_rand_score(labels[their_core], their_labels[their_core]) < 0.99:
        sys.exit("the clusters are not those of the package")
    cells = ["not run", f"{best:.2f} s", f"{disputed_cores(points, eps, core, their_core):,}"]
    if with_scikit_learn:
        theirs, answer = fastest(lambda: scikit_learn(points, eps), 1)
        if not all(map(np.array_equal, (labels, core), answer, strict=True)):
            sys.exit("the labels are not scikit-learn's")
        cells[0], best = f"{theirs:.2f} s", min(best, theirs)
    print(
        f"| {rows:,} in {dimensions} dimensions | {eps} | {seconds:.3f} s | {' | '.join(cells)} "
        f"| {best / seconds:.1f} |",
        flush=True,
    )


def measure_sessions(dimensions):
    points = session_features(1_000_000, dimensions)
    DBSCAN().fit(points[:1000])
    seconds, _ = fastest(lambda: DBSCAN().fit(points), 1)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"| {dimensions} | {seconds:.2f} s | {peak_mb:.0f} MB |", flush=True)


if __name__ == "__main__":
    print("| Features of 1 million sessions, suggested settings | Time | Peak of the process |")
    print("|--:|--:|--:|", flush=True)
    for count in (3, 5, 8):
        child = multiprocessing.get_context("spawn").Process(target=measure_sessions, args=(count,))
        child.start()
        child.join()
        if child.exitcode:
            sys.exit(child.exitcode)
    print("\n| Points | eps | streamclust | scikit-learn | `dbscan` | Its wrong cores | Ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for case in CASES:
        compare(*case)
