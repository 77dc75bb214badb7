import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline

from streamclust import RoughClustering
from streamclust.cluster.points import renumber
from tests.cluster.transactions import first_rows, overlaps, similar_pairs, thresholds, transactions

# The example of Kumar, Radha Krishna, De and Bapi Raju (2005). Their t1 is row 0.
TEN = [
    line.split()
    for line in [
        "Home Login Help Logout",
        "Register Regport Results Regform1 Regform2",
        "Catalog Product P_Info AddCart",
        "Home Login Help Fdback Shelf Promo Download Logout",
        "Register Regform1 Results",
        "Regport Regform2",
        "Fdback Shelf Promo Download",
        "Charge Pay_req Pay_rem Freeze",
        "Catalog Product P_Info Cart AddCart",
        "Charge Pay_req Pay_rem",
    ]
]
TEN_LABELS = np.array([0, 1, 2, 0, 1, 1, 0, 3, 2, 3])


@given(st.permutations(range(10)))
def test_the_ten_transactions_make_four_clusters_in_any_order(order):
    labels = RoughClustering(0.4).fit_predict([TEN[row] for row in order])
    assert_array_equal(labels, renumber(TEN_LABELS[order]))


def test_the_approximations_and_similarities_of_the_ten_transactions():
    model = RoughClustering(0.4).fit(TEN)
    assert [step.tolist() for step in model.upper_approximations(0)] == [[0, 3], [0, 3, 6]]
    assert model.similarity_class(1).tolist() == [1, 4, 5]
    assert model.most_similar(TEN[1]).similarities.tolist() == [1, 0.6, 0.4]
    assert np.array(model.most_similar(TEN[7])).tolist() == [[7, 9], [1, 0.75]]
    assert model.lower_approximation([0, 3]).tolist() == [0]
    assert model.boundary([0, 3]).tolist() == [3, 6]


@settings(max_examples=40)
@given(transactions(most=60), thresholds, st.randoms())
def test_approximations_follow_their_definitions(rows, threshold, random):
    model, similar = RoughClustering(threshold).fit(rows), similar_pairs(rows, threshold)
    chosen = random.sample(range(len(rows)), random.randint(0, len(rows)))
    classes = [set(np.flatnonzero(row)) for row in similar]
    upper = [row for row, members in enumerate(classes) if members & set(chosen)]
    lower = [row for row, members in enumerate(classes) if members and members <= set(chosen)]
    assert model.upper_approximation(chosen).tolist() == upper
    assert model.lower_approximation(chosen).tolist() == lower
    assert model.boundary(chosen).tolist() == sorted(set(upper) - set(lower))
    if rows[0]:
        assert_array_equal(model.upper_approximations(0)[-1], np.flatnonzero(model.labels_ == 0))


@settings(max_examples=40)
@given(transactions(most=60))
def test_the_most_similar_are_those_of_brute_force(rows):
    query = [*rows[-1], 777]
    both, either = (counts[-1, :-1] for counts in overlaps([*rows, query]))
    found = RoughClustering().fit(rows).most_similar(query, count=5)
    assert_allclose(found.similarities, np.sort((both / either)[both > 0])[::-1][:5])
    assert_allclose(found.similarities, (both / either)[found.rows])


@settings(max_examples=40)
@given(transactions(most=100), thresholds, st.integers(1, 40))
def test_fitting_in_parts_filters_and_clusters_as_brute_force(rows, threshold, size):
    model = RoughClustering(threshold, min_length=2, max_length=9)
    for start in range(0, len(rows), size):
        model = pickle.loads(pickle.dumps(model.partial_fit(rows[start : start + size])))
    kept = [row if 2 <= len(set(row)) <= 9 else [] for row in rows]
    expected = renumber(first_rows(similar_pairs(kept, threshold)))
    assert_array_equal(model.labels_, expected)
    assert_array_equal(model.predict(rows), expected)


def test_unknown_items_count_against_a_prediction():
    model = RoughClustering(0.5).fit([["a"], ["b", "c"]])
    assert model.predict([["b", "c", "x", "y"], ["b", "c", "x", "y", "z"], []]).tolist() == [
        1,
        -1,
        -1,
    ]


@pytest.mark.parametrize(
    ("wanted", "found", "threshold"),
    [(10, 10, 1), (7, 7, 0.6), (6, 5, 0.5), (4, 4, 0.4), (2, 4, 1 / 16)],
)
def test_a_target_count_picks_the_highest_threshold_that_meets_it(wanted, found, threshold):
    model = RoughClustering(n_clusters=wanted).fit(TEN)
    assert (model.n_clusters_, model.threshold_) == (found, threshold)


def test_a_sweep_gives_the_count_and_the_largest_share():
    assert RoughClustering().fit(TEN).sweep([0.4, 0.8]) == [(0.4, 4, 0.3), (0.8, 9, 0.2)]


def test_every_form_of_input_gives_the_same_clusters():
    names = sorted({name for row in TEN for name in row})
    counts = np.array([[2 * (name in row) for name in names] for row in TEN])
    forms = [
        (iter(row) for row in TEN),
        [set(row) for row in TEN],
        [dict(zip(names, row, strict=True)) for row in counts],
        pd.Series(TEN),
        pl.Series(TEN),
        counts,
        csr_array(counts),
        pd.DataFrame(counts, columns=names),
        pl.DataFrame(counts, schema=names),
    ]
    for form in forms:
        assert_array_equal(RoughClustering(0.4).fit_predict(form), TEN_LABELS)
    pipeline = make_pipeline(CountVectorizer(), RoughClustering(0.4))
    assert_array_equal(pipeline.fit_predict(map(" ".join, TEN)), TEN_LABELS)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["a"], "/b"], "row 1 is '/b', not a collection"),
        ([["a"], None], "row 1 is None, not a collection"),
        ([["a"], ["b", np.nan]], "row 1 has nan as an item"),
        ([[["a"]]], "an item must be a name or a number"),
        (pd.DataFrame({"home": [1, np.nan]}), "row 1, column 'home' is NaN"),
        (pd.DataFrame({"pages": [["a"], ["b", "c"]]}), "column 'pages' does not hold counts"),
    ],
)
def test_bad_transactions_are_named(rows, message):
    with pytest.raises(ValueError, match=message):
        RoughClustering().fit(rows)


def test_a_row_number_out_of_range_is_refused():
    with pytest.raises(ValueError, match="10 is not a row number from 0 to 9"):
        RoughClustering().fit(TEN).similarity_class(10)
