from unittest.mock import patch

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from benchmarks.page_sets import as_arrays
from streamclust import InterestMixture, RoughClustering
from streamclust.cluster.mixture import fit as mixture
from streamclust.cluster.mixture.fit import Mixture, OnlineMixture, fit_mixture
from streamclust.cluster.sets import distinct_sets
from streamclust.state.encoding import pack, unpack

PAGES_PER_TOPIC = 40


def planted(sessions, topics, seed=0, strays=0.15):
    """Sessions that mostly view the long-tailed pages of one topic, and each one's topic."""
    random = np.random.default_rng(seed)
    truth = random.integers(topics, size=sessions)
    rows = []
    for topic, length in zip(truth, 1 + random.geometric(0.25, sessions), strict=True):
        owners = np.where(
            random.random(length) < strays, random.integers(topics, size=length), topic
        )
        pages = (random.random(length) ** 2 * PAGES_PER_TOPIC).astype(int)
        rows.append((owners * PAGES_PER_TOPIC + pages).tolist())
    return rows, truth


def fit(rows, **options):
    return fit_mixture(distinct_sets(*as_arrays(rows))[0], **options)


def labels_of(model, rows):
    return model.assign(*as_arrays(rows))[0]


def test_a_bridging_session_joins_components_but_not_interests():
    rows = 50 * [["a", "b"]] + 50 * [["c", "d"]] + [["a", "b", "c", "d"]]
    assert RoughClustering(0.5).fit(rows).n_clusters_ == 1
    model = InterestMixture().fit(rows)
    assert model.n_clusters_ == 2
    assert sorted(map(sorted, model.top_items(2))) == [["a", "b"], ["c", "d"]]


@pytest.mark.parametrize("topics", [1, 2, 7, 20])
def test_the_planted_number_of_interests_is_found(topics):
    rows, truth = planted(6000, topics)
    model = fit(rows)
    assert model.count == topics
    assert adjusted_rand_score(truth, labels_of(model, rows)) > 0.85


def test_interests_are_not_cut_up_along_their_rare_pages():
    random = np.random.default_rng(0)
    topics, lengths = random.integers(8, size=8000), random.geometric(0.2, 8000)
    rows = [
        topic * 2000 + random.zipf(1.2, length) % 2000
        for topic, length in zip(topics, lengths, strict=True)
    ]
    model = fit(rows)
    assert model.count == fit(rows, start=model, seed=1).count == 8


def test_more_interests_than_are_chosen_automatically_can_be_asked_for():
    rows, truth = planted(8000, 40)
    assert fit(rows).count <= 30
    model = fit(rows, count=40)
    assert model.count == 40
    assert adjusted_rand_score(truth, labels_of(model, rows)) > 0.8


@pytest.mark.parametrize("count", [None, 6])
def test_refits_on_steady_traffic_keep_every_interest_in_its_place(count):
    probe, _ = planted(500, 6, seed=9)
    first = model = fit(planted(3000, 6)[0], count=count)
    for seed in range(1, 5):
        model = fit(planted(3000, 6, seed)[0], count=count, start=model, seed=seed)
        assert model.count == 6
        assert (labels_of(model, probe) == labels_of(first, probe)).mean() > 0.93


def test_a_refit_adds_a_new_topic_and_retires_one_that_has_gone():
    five, (rows, truth) = fit(planted(3000, 5)[0]), planted(3000, 6, seed=1)
    six = fit(rows, start=five)
    labels = labels_of(six, rows)
    assert six.count == 6
    assert adjusted_rand_score(truth, labels) > 0.85
    assert fit(planted(3000, 4, seed=2)[0], start=six).count == 4


@pytest.mark.parametrize("pages", [1, 2, 3])
def test_the_probability_after_a_few_pages_is_about_the_accuracy(pages):
    rows, truth = planted(6000, 5, strays=0.4)
    model = fit(rows, count=5)
    topic_of = model.items[model.counts.argmax(axis=0)] // PAGES_PER_TOPIC
    rows, truth = planted(3000, 5, seed=1, strays=0.4)
    labels, chances = model.assign(*as_arrays([row[:pages] for row in rows]))
    assert abs(chances.mean() - (topic_of[labels] == truth).mean()) < 0.07


def test_probabilities_are_those_of_the_plain_formula():
    rows, _ = planted(500, 3)
    model = fit(rows, count=3)
    counts = model.counts.astype(float)
    smoothed = counts + (5 / counts.sum() + 0.004) * counts.sum(axis=1, keepdims=True)
    logs = dict(zip(model.items, np.log(smoothed / smoothed.sum(axis=0)), strict=True))
    queries = [*rows[:100], model.items[:50].tolist()]
    for row, found in zip(queries, model.probabilities(*as_arrays(queries)), strict=True):
        evidence = sum(logs[page] for page in set(row)) * len(set(row)) ** -0.15
        odds = model.priors * np.exp(evidence - evidence.max())
        assert_allclose(found, odds / odds.sum(), rtol=0.15, atol=1e-9)


def test_item_numbers_change_nothing():
    rows, _ = planted(1000, 4)
    renamed = [[item * 7919 % 1009 for item in row] for row in rows]
    assert_array_equal(fit(rows).counts, fit(renamed).counts)


def test_online_learning_ignores_batches_and_saving_and_takes_up_new_pages():
    model = fit(planted(1000, 4)[0])
    rows = [[*row, 1000 + row[0] // PAGES_PER_TOPIC] for row in planted(600, 4, seed=1)[0]]
    whole, parts = OnlineMixture(model), OnlineMixture(model)
    whole.learn(*as_arrays(rows))
    for start, end in [(0, 1), (1, 1), (1, 250), (250, 600)]:
        parts.learn(*as_arrays(rows[start:end]))
        parts = OnlineMixture.from_state(unpack(pack(parts.to_state())))
    assert pack(parts.to_state()) == pack(whole.to_state())
    learnt = Mixture.from_state(unpack(pack(whole.mixture.to_state())))
    assert_array_equal(learnt.counts, whole.mixture.counts)
    assert labels_of(model, [[1002], [-1], []]).tolist() == [-1, -1, -1]
    assert labels_of(learnt, [[1002]]) == labels_of(model, [[2 * PAGES_PER_TOPIC]])
    assert_allclose(learnt.sizes.sum(), 1600)


def test_ever_new_pages_fill_only_the_stated_room():
    rows = [[number % 2, 2 + number % 2, 4 + number] for number in range(3000)]
    with patch.multiple(mixture, MAX_PAGES=120, _FITTED_PAGES=100, _SAMPLE=500):
        online = OnlineMixture(fit(rows))
        online.learn(*as_arrays(rows))
    assert online.mixture.counts.shape == (120, 2)
    assert_allclose(online.mixture.sizes, [3000, 3000], rtol=0.01)


@pytest.mark.parametrize(
    ("rows", "count"), [([[]], 0), ([[3]], 1), (9 * [[1, 2]], 1), ([list(range(5000))], 1)]
)
def test_too_few_distinct_sets_give_fewer_interests(rows, count):
    model = fit(rows, count=3)
    assert model.count == count
    assert labels_of(model, rows).tolist() == [count - 1] * len(rows)


def test_partial_fits_from_one_session_on_find_the_topics_whatever_the_batches():
    rows, truth = planted(2000, 4)
    models = [InterestMixture(4).partial_fit(rows[:1]) for _ in range(2)]
    for model, size in zip(models, [130, 2000], strict=True):
        for start in range(1, len(rows), size):
            model.partial_fit(rows[start : start + size])
    assert adjusted_rand_score(truth, models[0].predict(rows)) > 0.8
    assert_array_equal(models[0].predict_proba(rows), models[1].predict_proba(rows))
