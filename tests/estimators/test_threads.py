"""Threads that share a model lose nothing."""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from streamclust import Birch, InterestMixture, KMeans, RoughClustering, online

POINTS = np.random.default_rng(0).normal(size=(40, 500, 2))


@pytest.fixture(autouse=True)
def _switch_often():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


def on_threads(work, tasks):
    with ThreadPoolExecutor(4) as threads:
        return list(threads.map(work, tasks))


def test_birch_keeps_every_point_and_predicts_meanwhile():
    model = Birch(n_clusters=None, max_leaves=200)
    on_threads(lambda batch: model.partial_fit(batch).predict(batch), POINTS)
    assert model.leaves_.weights.sum() == 40 * 500


def test_two_birches_may_merge_each_other():
    pair = [Birch(n_clusters=None, max_leaves=50).fit(batch) for batch in POINTS[:2]]
    on_threads(lambda turn: pair[turn % 2].merge(pair[1 - turn % 2]), range(20))
    assert min(model.leaves_.weights.sum() for model in pair) >= 11 * 500


def test_rough_clustering_keeps_every_transaction():
    model = RoughClustering()
    on_threads(lambda batch: model.partial_fit([[(batch, n)] for n in range(50)]), range(40))
    assert model.labels_.tolist() == list(range(40 * 50))


def test_interests_keep_every_item():
    model = InterestMixture(2)
    on_threads(lambda batch: model.partial_fit(20 * [[batch, -1], [batch, -2]]), range(40))
    assert sorted(model.items_) == list(range(-2, 40))


def test_fit_predict_gives_the_labels_of_its_own_rows():
    model, sizes = KMeans(2), list(range(10, 30))
    assert on_threads(lambda size: len(model.fit_predict(POINTS[0, :size])), sizes) == sizes


def test_online_birch_keeps_every_sample():
    def learn(batch):
        for x, y in batch.tolist():
            model.learn_one({"x": x, "y": y})

    model = online.Birch(n_clusters=1)
    on_threads(learn, POINTS)
    # The centre lags by one batch at most, and these samples are the mean itself.
    mean = POINTS.mean(axis=(0, 1))
    learn(np.tile(mean, (2048, 1)))
    np.testing.assert_allclose(list(model.centers[0].values()), mean, rtol=1e-6)


def test_online_rough_clustering_keeps_every_sample():
    def learn(item):
        model.learn_one([item])
        return model.predict_one([item])

    model = online.RoughClustering()
    assert sorted(on_threads(learn, range(2000))) == list(range(2000))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_can_be_shared_too(duplicate):
    model = duplicate(Birch(n_clusters=None, max_leaves=200).fit(POINTS[0]))
    on_threads(model.partial_fit, POINTS[1:])
    assert model.leaves_.weights.sum() == 40 * 500
