"""What holds for every estimator."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import streamclust
from streamclust import (
    DBSCAN,
    OPTICS,
    Agglomerative,
    Birch,
    Diana,
    InterestMixture,
    KMeans,
    KMedoids,
    ProjectedClustering,
    RoughClustering,
)

FOR_POINTS = [
    ProjectedClustering(3),
    ProjectedClustering(3, distance="euclidean"),
    DBSCAN(),
    OPTICS(),
    Birch(n_clusters=3, max_leaves=40),
    KMeans(3),
    KMedoids(3),
    Agglomerative(3, linkage="single"),
    Agglomerative(3, linkage="complete"),
    Agglomerative(3),
    Diana(3),
]
FOR_SETS = [RoughClustering(0.4), InterestMixture(3), DBSCAN(0.6, 5, metric="jaccard")]

RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.integers(3, size=240)
POINTS = RANDOM.normal(15 * np.eye(3)[TRUTH])
SETS = [[f"/{topic}/{page}" for page in RANDOM.choice(6, 4, replace=False)] for topic in TRUTH]


def each(estimators):
    return pytest.mark.parametrize("model", estimators, ids=repr, indirect=True)


@pytest.fixture
def model(request):
    return clone(request.param)


@pytest.fixture
def rows(request, model):
    return POINTS if request.node.callspec.params["model"] in FOR_POINTS else SETS


def without_count(model):
    return model.set_params(n_clusters="auto") if hasattr(model, "n_clusters") else model


def test_every_public_estimator_is_covered():
    covered = {type(model).__name__ for model in FOR_POINTS + FOR_SETS}
    assert covered == set(streamclust.__all__) - {"Segmenter", "UserError"}


@each(FOR_POINTS + FOR_SETS)
def test_plain_groups_are_found(model, rows):
    labels = model.fit_predict(rows)
    assert np.mean(labels >= 0) > 0.8
    assert adjusted_rand_score(TRUTH[labels >= 0], labels[labels >= 0]) == 1
    assert model.predict(rows)[labels >= 0].tolist() == labels[labels >= 0].tolist()


@each(FOR_POINTS + FOR_SETS)
def test_predicting_changes_nothing(model, rows):
    model.fit(rows[:200])
    saved, first = pickle.dumps(model), model.predict(rows[200:])
    for _ in range(100):
        assert model.predict(rows[200:]).tolist() == first.tolist()
    assert pickle.dumps(model) == saved


@each(FOR_POINTS + FOR_SETS)
def test_a_seed_fixes_the_result_whatever_was_fitted_before(model, rows):
    if "random_state" in model.get_params():
        model.set_params(random_state=7)
    first = clone(model).fit(rows).labels_
    assert model.fit(rows[100:]).fit(rows).labels_.tolist() == first.tolist()


@each(FOR_POINTS + FOR_SETS)
def test_state_survives_saving(model, rows):
    loaded = pickle.loads(pickle.dumps(model.fit(rows[:200])))
    assert loaded.labels_.tolist() == model.labels_.tolist()
    if hasattr(model, "partial_fit"):
        loaded.partial_fit(rows[200:])
        model.partial_fit(rows[200:])
    assert loaded.predict(rows).tolist() == model.predict(rows).tolist()


@each(FOR_POINTS + FOR_SETS)
def test_it_ends_a_pipeline(model, rows):
    step = StandardScaler() if rows is POINTS else FunctionTransformer()
    expected = clone(model).fit_predict(step.fit_transform(rows))
    assert make_pipeline(step, model).fit_predict(rows).tolist() == expected.tolist()


@each(FOR_POINTS + FOR_SETS)
def test_no_rows_and_no_fit_are_refused(model, rows):
    with pytest.raises(NotFittedError):
        model.predict(rows)
    with pytest.raises(ValueError, match=r"0 sample|no transactions"):
        model.fit(rows[:0])


@each(FOR_POINTS)
@pytest.mark.parametrize("frame_of", [pd.DataFrame, pl.DataFrame])
def test_a_data_frame_gives_the_labels_of_its_array(model, frame_of):
    frame = frame_of(dict(zip("abc", POINTS.T, strict=True)))
    assert clone(model).fit_predict(frame).tolist() == model.fit_predict(POINTS).tolist()


@each(FOR_POINTS)
@pytest.mark.parametrize("cell", [np.nan, np.inf, -np.inf, None, "many"])
def test_a_bad_cell_is_named(model, cell):
    frame = pd.DataFrame({"pages": [1, 2, 3, 4], "seconds": [1.0, 2.0, cell, 4.0]})
    with pytest.raises(ValueError, match="row 2, column 'seconds'"):
        model.fit(frame)
    with pytest.raises(ValueError, match="row 2, column 1"):
        model.fit(frame.to_numpy().tolist())


@pytest.mark.parametrize("cell", [pd.NA, pd.Timestamp(2026, 1, 5), [1]])
def test_a_column_of_another_kind_is_named(cell):
    with pytest.raises(ValueError, match="row 0, column 'day'"):
        KMeans(2).fit(pd.DataFrame({"pages": [1, 2], "day": [cell, cell]}))


@each([Diana(height=np.nan), ProjectedClustering(min_share=np.nan), Birch(np.nan), DBSCAN(np.nan)])
def test_nan_as_a_setting_is_refused(model):
    with pytest.raises(ValueError, match=r"must be .* not nan"):
        model.fit(POINTS)


@each([model for model in FOR_POINTS if hasattr(model, "n_clusters")])
def test_more_clusters_than_rows_are_refused(model):
    with pytest.raises(ValueError, match="n_clusters=3 is more than the rows"):
        model.fit(POINTS[:2])


@each(FOR_POINTS)
def test_equal_points_one_point_and_a_constant_column_work(model):
    assert model.fit_predict(np.full((30, 2), 0.1)).tolist() == [0] * 30
    labels = model.fit_predict(np.column_stack([POINTS, np.full(len(POINTS), 0.1)]))
    assert adjusted_rand_score(labels, model.fit_predict(POINTS)) == 1
    assert without_count(model).fit_predict([[1.0, 2.0]]).tolist() in ([0], [-1])


@each([KMedoids(2), Diana(2), Agglomerative(2), OPTICS()])
def test_a_quadratic_method_refuses_a_large_table_and_says_what_to_do(model):
    with pytest.raises(ValueError, match=r"Birch\(method="):
        model.fit(np.zeros((15_001, 1)))


@each(list({type(model): model for model in FOR_POINTS}.values()))
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks_pass(model):
    results = check_estimator(model, on_fail=None)
    assert {
        r["check_name"]: str(r["exception"])[:300] for r in results if r["status"] == "failed"
    } == {}
