import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn.metrics import adjusted_rand_score, roc_auc_score

from streamclust import ProjectedClustering
from streamclust.cluster.points import NOISE
from streamclust.cluster.projected import ProjectedFit, ProjectedRules, fit_projected
from streamclust.state.encoding import pack, unpack


def planted(count, clusters=4, seed=0):
    """Each cluster is tight in three of ten features, and uniform in the others."""
    random = np.random.default_rng(seed)
    points, labels = random.random((count, 10)), random.integers(clusters, size=count)
    for cluster in range(clusters):
        members = np.flatnonzero(labels == cluster)
        tight = random.normal(0.15 + 0.7 * (cluster % 2), 0.02, (len(members), 3))
        points[members, 2 * cluster : 2 * cluster + 3] = tight
    return points, labels


def slow_scores(points, labels, rules):
    standard = (points - points.mean(axis=0)) / points.std(axis=0)
    scores = []
    for cluster in np.unique(labels):
        members = standard[labels == cluster]
        mean, variance = members.mean(axis=0), members.var(axis=0)
        subspace = 1 - variance >= rules.min_relevance
        subspace[variance.argmin()] = True
        if rules.distance == "euclidean":
            terms, prior = -((standard - mean) ** 2), 0
        else:
            spread = np.sqrt(np.maximum(variance, rules.variance_floor))
            terms = norm.logpdf(standard, mean, spread) - norm.logpdf(standard)
            prior = np.log(len(members) / len(points)) * rules.prior
        scores.append((terms * rules.feature_weights)[:, subspace].sum(axis=1) + prior)
    return np.column_stack(scores)


RULES = st.builds(
    ProjectedRules,
    distance=st.sampled_from(["likelihood", "euclidean"]),
    min_relevance=st.sampled_from([0.2, 0.5, 0.99]),
    variance_floor=st.sampled_from([0.02, 0.5]),
    prior=st.booleans(),
    min_share=st.just(0.0),
    max_iter=st.just(1),
    feature_weights=st.sampled_from([(1.0,), tuple(range(1, 11))]),
)


@given(st.integers(0, 1000), RULES)
def test_a_pass_scores_and_moves_points_as_the_formulas_say(seed, rules):
    points, start = planted(300, seed=seed)
    points = points * np.arange(1, 11) + 1e4
    fit, labels = fit_projected(points, np.ones(300), start, rules)
    expected = slow_scores(points, start, rules)
    used, best = np.unique(expected.argmax(axis=1), return_inverse=True)
    assert labels.tolist() == best.tolist()
    assert fit.scores(points) == pytest.approx(expected[:, used], abs=1e-6)


def test_the_five_sessions_of_the_worked_example_keep_their_labels():
    sessions = [[2, 40, 0, 0], [1, 30, 0, 0], [10, 420, 6, 1], [12, 600, 8, 1], [9, 300, 3, 0]]
    fit, labels = fit_projected(
        np.array(sessions), np.ones(5), np.array([0, 0, 1, 1, 1]), ProjectedRules("euclidean")
    )
    assert labels.tolist() == [0, 0, 1, 1, 1]
    assert fit.relevance.round(3).tolist() == [[0.987, 0.999, 1, 1], [0.921, 0.687, 0.588, 0.074]]
    assert fit.variances[1, 0].round(3) == 1.556


def test_silhouette_finds_the_planted_count_and_subspaces():
    points, truth = planted(800)
    model = ProjectedClustering().fit(points)
    assert adjusted_rand_score(truth, model.labels_) > 0.99
    assert model.scores(points).argmax(axis=1).tolist() == model.labels_.tolist()
    subspaces = sorted(np.flatnonzero(row).tolist() for row in model.subspaces_)
    assert subspaces == [[0, 1, 2], [2, 3, 4], [4, 5, 6], [6, 7, 8]]


def test_more_points_than_the_warm_up_sample_all_count_in_the_fit():
    points, truth = planted(50_000)
    fit, labels = fit_projected(points, np.ones(len(points)), 4)
    assert adjusted_rand_score(truth, labels) > 0.99
    assert fit.weights.sum() == len(points)
    assert fit.label(points).tolist() == labels.tolist()


def test_a_small_cluster_is_noise_for_old_and_new_points():
    random = np.random.default_rng(0)
    points = np.repeat([[9.0, 9.0], [0.0, 0.0], [5.0, 0.0]], [4, 100, 100], axis=0)
    model = ProjectedClustering(3, min_share=0.05).fit(random.normal(points, 0.1))
    assert model.labels_[:4].tolist() == [NOISE] * 4
    assert sorted(set(model.labels_[4:])) == [0, 1]
    assert model.predict([[9, 9], [0, 0]]).tolist() == [NOISE, model.labels_[4]]


def test_a_refit_from_a_stored_fit_keeps_the_numbering():
    points, _ = planted(2000)
    fit, labels = fit_projected(points[:1000], np.ones(1000), 4)
    stored = ProjectedFit(**unpack(pack(fit._asdict())))
    _, relabelled = fit_projected(points[::-1], np.ones(2000), stored)
    assert np.mean(relabelled[::-1][:1000] == labels) > 0.99


def test_a_constant_column_is_in_no_subspace():
    points, _ = planted(300)
    model = ProjectedClustering(4).fit(np.column_stack([points, np.full(300, 0.1)]))
    assert not model.subspaces_[:, -1].any()
    assert model.labels_.tolist() == ProjectedClustering(4).fit(points).labels_.tolist()


@pytest.mark.parametrize(
    ("name", "distance", "expected"),
    [
        ("subspaces-5d.csv", "likelihood", 0.98),
        ("subspaces-5d.csv", "euclidean", 0.71),
        ("subspace-overlapping-4-5d.ascii", "likelihood", 0.63),
        ("subspace-overlapping-4-5d.ascii", "euclidean", 0.59),
    ],
)
def test_labelled_subspace_clusters_are_recovered(public_data, name, distance, expected):
    rows = np.genfromtxt(public_data / "tables" / name, str)
    labels = ProjectedClustering(4, distance=distance).fit_predict(rows[:, :-1].astype(float))
    assert round(adjusted_rand_score(rows[:, -1], labels), 2) == expected


@pytest.mark.parametrize(("distance", "expected"), [("likelihood", 0.86), ("euclidean", 0.72)])
def test_segments_of_online_shoppers_tell_who_buys(public_data, distance, expected):
    path = public_data / "tables" / "online_shoppers_intention.csv.gz"
    frame = pl.read_csv(path, infer_schema_length=None)
    bought = frame["Revenue"].to_numpy()
    labels = ProjectedClustering(6, distance=distance).fit_predict(np.log1p(frame[:, :10]))
    rates = np.bincount(labels, bought) / np.bincount(labels)
    assert round(roc_auc_score(bought, rates[labels]), 2) == expected
