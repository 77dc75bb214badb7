import math
import pickle

import numpy as np
import pytest
from river import checks, feature_extraction, metrics, preprocessing
from sklearn.datasets import make_blobs

from benchmarks.stopwatch import predict_then_learn
from streamclust import online
from tests.cluster.transactions import first_rows, similar_pairs

POINTS, TRUTH = make_blobs(3000, centers=[[0, 0], [20, 0], [0, 20]], random_state=0)
SAMPLES = [{"x": x, "y": y} for x, y in POINTS.tolist()]
TEXTS = 200 * ["tent stove map", "skis wax boots", "tent stove", "wax boots"]
MODELS = [online.Birch(n_clusters=3), online.RoughClustering(0.5), online.InterestMixture(2)]


def agreement(truth, labels):
    metric = metrics.AdjustedRand()
    for pair in zip(truth, labels, strict=True):
        metric.update(*pair)
    return metric.get()


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_rivers_checks_pass(model):
    checks.check_estimator(model)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_predicting_and_pickling_change_nothing(model):
    samples = [{f"page {int(value) // 4}": value for value in row} for row in POINTS[:300]]
    quiet, asked = model.clone(), model.clone()
    assert asked.predict_one(samples[0]) == asked.predict_one({}) == -1
    for sample in samples:
        quiet.learn_one(sample)
    predict_then_learn(asked, samples[:101])
    asked = pickle.loads(pickle.dumps(asked))
    predict_then_learn(asked, samples[101:])
    assert list(map(asked.predict_one, samples)) == list(map(quiet.predict_one, samples))


def test_birch_keeps_its_numbers_behind_a_scaler():
    labels = predict_then_learn(
        preprocessing.StandardScaler() | online.Birch(n_clusters=3), SAMPLES
    )
    assert agreement(TRUTH[100:], labels[100:]) > 0.99


def test_birch_has_centres_for_the_silhouette():
    model, metric = online.Birch(n_clusters=3), metrics.Silhouette()
    for sample in SAMPLES[:500]:
        model.learn_one(sample)
        metric.update(sample, model.predict_one(sample), model.centers)
    assert 0 < metric.get() < 0.1


def test_birch_finds_a_cluster_that_comes_late():
    model = online.Birch(n_clusters=3)
    predict_then_learn(model, [SAMPLES[row] for row in np.argsort(TRUTH)])
    assert agreement(TRUTH, map(model.predict_one, SAMPLES)) == 1


def test_birch_takes_features_that_come_and_go():
    model = online.Birch(n_clusters=2)
    predict_then_learn(model, [{}] + 20 * [{"a": 9}] + 20 * [{"b": 9, "a": 0}, {"b": 9}])
    assert model.centers[model.predict_one({"b": 8, "c": 1})] == pytest.approx({"a": 0, "b": 9})


@pytest.mark.parametrize("value", [np.nan, np.inf, "high", None])
def test_birch_names_a_bad_value_and_goes_on(value):
    model = online.Birch(n_clusters=3)
    predict_then_learn(model, SAMPLES[:50])
    for call in (model.learn_one, model.predict_one):
        with pytest.raises(ValueError, match="feature 'y' is"):
            call({"x": 1, "y": value})
    assert agreement(TRUTH[50:200], predict_then_learn(model, SAMPLES[50:200])) == 1


@pytest.mark.parametrize("model", MODELS[1:], ids=str)
def test_set_clusterers_follow_a_bag_of_words(model):
    labels = predict_then_learn(feature_extraction.BagOfWords() | model.clone(), TEXTS)
    assert agreement(np.arange(700) % 2, labels[100:]) == 1


def test_rough_clustering_is_exact():
    rows = np.random.default_rng(0).integers(60, size=(2500, 4)).tolist()
    model = online.RoughClustering(0.6)
    for row in rows:
        model.learn_one(row)
    assert list(map(model.predict_one, rows)) == first_rows(similar_pairs(rows, 0.6)).tolist()


@pytest.mark.parametrize("spread", [0.5, 10])
def test_birch_predicts_the_nearest_centre(spread):
    random, model = np.random.default_rng(0), online.Birch(n_clusters=6)
    points = random.normal(size=(6, 3))[random.integers(6, size=1500)] * spread
    for row in (points + random.normal(size=points.shape)).tolist():
        sample = dict(enumerate(row))
        distances = {n: math.dist(row, c.values()) for n, c in model.centers.items()}
        assert model.predict_one(sample) == min(distances, key=distances.get, default=-1)
        model.learn_one(sample)
