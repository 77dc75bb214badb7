"""Exact Jaccard components beside SetSimilaritySearch and a blocked SciPy product.

Each starts from the same transactions, and merges equal ones before it compares any.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components
from SetSimilaritySearch import all_pairs

from benchmarks.page_sets import FILES, as_arrays, read_transactions
from benchmarks.stopwatch import fastest
from streamclust.cluster.graph.jaccard import JaccardGraph, component_roots
from streamclust.cluster.points import renumber
from streamclust.cluster.sets import distinct_sets

BLOCK = 500


def in_one_batch(offsets, items, tenths):
    sets, rows = distinct_sets(offsets, items)
    return component_roots(sets, tenths / 10)[rows]


def one_by_one(offsets, items, tenths):
    graph = JaccardGraph(tenths / 10)
    nodes, _ = graph.add(offsets, items, np.arange(len(offsets) - 1))
    return graph.components(nodes)


def components_of(pairs, size):
    edges = coo_array((np.ones(len(pairs[0]), bool), pairs), (size, size))
    return connected_components(edges, directed=False)[1]


def scipy_product(offsets, items, tenths):
    sets, rows = distinct_sets(offsets, items)
    lengths = sets.lengths.astype(np.int32)
    ones = np.ones(len(sets.items), np.int32)
    matrix = csr_array((ones, sets.items, sets.offsets.astype(np.int32)))
    pairs = []
    for start in range(0, sets.size, BLOCK):
        shared = (matrix[: start + BLOCK] @ matrix[start : start + BLOCK].T.tocsr()).tocoo()
        one, other = shared.row, shared.col + start
        similar = shared.data * (10 + tenths) >= (lengths[one] + lengths[other]) * tenths
        pairs.append((one[similar], other[similar]))
    return components_of(tuple(np.hstack(pairs)), sets.size)[rows]


def set_similarity_search(offsets, items, tenths, patience):
    """`None` if it takes longer than `patience` seconds."""
    deadline = time.perf_counter() + patience
    sets, rows = distinct_sets(offsets, items)
    lists = [part.tolist() for part in np.split(sets.items, sets.offsets[1:-1])]
    pairs = []
    # It bounds overlaps in floating point, and misses pairs at exactly the threshold.
    for one, other, _ in all_pairs(lists, "jaccard", tenths / 10 - 1e-9):
        pairs.append((one, other))
        if time.perf_counter() > deadline:
            return None
    return components_of(tuple(np.array(pairs).T), sets.size)[rows]


def compare(name, arrays, tenths):
    batch, labels = fastest(lambda: in_one_batch(*arrays, tenths))
    stream, streamed = fastest(lambda: one_by_one(*arrays, tenths))
    scipy, multiplied = fastest(lambda: scipy_product(*arrays, tenths), runs=1)
    search, searched = fastest(lambda: set_similarity_search(*arrays, tenths, scipy), runs=1)
    for answer in (streamed, multiplied, searched):
        if answer is not None and not np.array_equal(renumber(answer), renumber(labels)):
            sys.exit(f"the components of {name} differ at {tenths / 10}")
    print(
        f"| {name} | {tenths / 10} | {len(np.unique(labels)):,} | {batch:.3f} | {stream:.3f} "
        f"| {scipy:.1f} | {'slower' if searched is None else f'{search:.1f}'} "
        f"| {min(scipy, search) / batch:.0f} |",
        flush=True,
    )


def main():
    print(
        "| Set | Threshold | Components | Batch, s | Incremental, s | SciPy, s "
        "| SetSimilaritySearch, s | Faster peer / batch |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in FILES:
        arrays = as_arrays(read_transactions(Path(os.environ["STREAMCLUST_DATA"]), name))
        for tenths in (4, 6, 8):
            compare(name, arrays, tenths)


if __name__ == "__main__":
    main()
