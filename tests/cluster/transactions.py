"""Random transactions, and the slow and obvious way to relate them."""

from fractions import Fraction

import numpy as np
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

thresholds = st.sampled_from([0.05, 0.2, 1 / 3, 0.4, 0.5, 0.6, 0.75, 0.8, 0.9, 1.0])


@st.composite
def transactions(draw, most=300):
    """Skewed items with repeats and empty rows. Many rows are small changes of an earlier one."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    vocabulary, longest = (
        draw(st.sampled_from([4, 12, 60, 500])),
        draw(st.sampled_from([4, 12, 70])),
    )
    rows = []
    for _ in range(random.integers(1, most + 1)):
        row = (random.random(random.integers(longest)) ** 2 * vocabulary).astype(int).tolist()
        if rows and random.random() < 0.5:
            row = [
                item for item in rows[random.integers(len(rows))] if random.random() < 0.9
            ] + row[:1]
        rows.append(row)
    return rows


def overlaps(rows):
    """For each pair of rows, the number of items in both and in either."""
    matrix = np.zeros((len(rows), 1 + max(max(row, default=0) for row in rows)), np.float32)
    for number, row in enumerate(rows):
        matrix[number, row] = 1
    both = (matrix @ matrix.T).astype(int)
    return both, both.diagonal() + both.diagonal()[:, None] - both


def similar_pairs(rows, threshold):
    both, either = overlaps(rows)
    ratio = Fraction(threshold).limit_denominator(100)
    return (both > 0) & (both * ratio.denominator >= either * ratio.numerator)


def first_rows(similar):
    """The first row of each row's component, or -1 for a row without items."""
    labels = connected_components(similar)[1]
    return np.where(similar.diagonal(), np.unique(labels, return_index=True)[1][labels], -1)
