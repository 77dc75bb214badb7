"""The chance of converting, mostly on a site where the true chance is known."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from streamclust.cluster.graph.jaccard import JaccardGraph
from streamclust.columns.durations import DAY, SECOND
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import Vocabulary
from streamclust.engine.feature_changes import FeatureChange
from streamclust.engine.roles import live_engine
from streamclust.formats.values import events_from_frame
from streamclust.segments import scorecard
from streamclust.segments.commands import Pin, ReconcileNow
from streamclust.segments.labelling.moments import WIDTH, Inputs, moments_before_outcome
from streamclust.segments.learner_kinds import DraftingLearner
from streamclust.segments.model import Model
from streamclust.segments.reconcile import chance as fitting
from streamclust.segments.reconcile.logistic import fit_logistic
from streamclust.segments.retained import Retained, SessionTable
from streamclust.segments.scorecard import Scorecard
from streamclust.sessions.erasures import Erasure, Erasures
from streamclust.sessions.event_time.watermarks import BEGINNING
from streamclust.sessions.steps import UNNAMED, Steps
from streamclust.settings.loader import load_settings
from streamclust.state.encoding import pack, unpack
from streamclust.visitors.records import VisitorRecords
from tests.segments.beginnings import beginnings, describe
from tests.segments.real_shop import real_sessions
from tests.segments.teaching import new_learner, settle, teach

START = 1_767_571_200 * SECOND
WITH_CART, WITHOUT = 0.5, 0.1  # The true chances, however long the session has been.
OUTCOMES = {"order": {}, "event": {"event": "wished"}, "page": {"page": "/thanks"}}


def traffic(count, seed=0, days=6):
    """After a view, 4% leave and 1% fill a cart. With a cart, 2% leave and 2% buy.

    A buyer's three outcomes come at once, after an event of the same time, and they browse on.
    """
    random = np.random.default_rng(seed)
    browsed, has_cart = random.geometric(0.05, count), random.random(count) < 0.2
    decided, buys = (
        has_cart * random.geometric(0.04, count),
        has_cart & (random.random(count) < 0.5),
    )
    lengths = browsed + decided + 3 * buys
    visitor = np.repeat(np.arange(count), lengths)
    place = np.arange(len(visitor)) - (np.cumsum(lengths) - lengths)[visitor] + 1
    views = pl.DataFrame(
        {
            "visitor_id": visitor,
            "timestamp": START + visitor * (days * DAY // count) + place * 20 * SECOND,
            "url": random.integers(30, size=len(visitor)),
        }
    ).with_columns(url=pl.format("/{}", "url"), event=pl.lit("page_view"))
    later = pl.col("timestamp") + 5 * SECOND
    carts = views.filter(has_cart[visitor] & (place == browsed[visitor]))
    orders = views.filter(buys[visitor] & (place == (browsed + decided)[visitor]))
    orders = orders.with_columns(timestamp=later)
    parts = [
        carts.with_columns(timestamp=later, event=pl.lit("add_to_cart")),
        *(orders.with_columns(event=pl.lit(name)) for name in ("paid", "purchase", "wished")),
        orders.with_columns(
            url=pl.lit("/thanks"), user_agent=pl.lit("Mozilla/5.0 (iPhone) Mobile")
        ),
    ]
    return pl.concat([views, *parts], how="diagonal")


def visits_of(events):
    shard = live_engine(load_settings()).shard
    clicks = shard.intake.take(events_from_frame(events, shard.settings.input)).clicks
    shard.sessions.advance(clicks, np.full(len(clicks), BEGINNING), BEGINNING)
    [visits] = shard.sessions.sessionizer.close_all()
    return visits


@cache
def past():
    return visits_of(traffic(6000))


@cache
def future():
    return describe(visits_of(traffic(1500, seed=1)))


def fit(sessions):
    retained = Retained(SessionTable.empty(sessions.features.shape[1]), JaccardGraph(0.5))
    retained.add(sessions, np.arange(len(sessions)), join=False)
    return fitting.fit_chance(retained.table, np.ones(len(sessions), bool))


@pytest.fixture(scope="module")
def chance():
    return fit(describe(past()))


def mean_chances(chance, shortest=0, longest=1000):
    """Those of later sessions with and without a cart, at moments with so many events."""
    moments = moments_before_outcome(future().steps)
    moments = moments[(shortest <= moments["events"]) & (moments["events"] <= longest)]
    chances, has_cart = chance.at(future(), moments), moments["events"] > moments["views"]
    return chances[has_cart].mean(), chances[~has_cart].mean()


def are_true(chances, within=0.25):
    return chances == pytest.approx((WITH_CART, WITHOUT), rel=within)


def learner_of(sessions, batch=1000):
    learner = new_learner({})
    list(teach(learner, sessions, batch))
    return learner


@pytest.mark.parametrize("lengths", [(1, 5), (6, 16), (17, 50), (51, 200)])
def test_the_chance_is_true_at_any_length(chance, lengths):
    assert are_true(mean_chances(chance, *lengths))


def test_small_samples_of_sessions_and_moments_leave_it_true(monkeypatch):
    monkeypatch.setattr(fitting, "_SESSIONS", 1500)
    monkeypatch.setattr(fitting, "_MOMENTS", 8000)
    assert are_true(mean_chances(fit(describe(past()))))


@pytest.mark.parametrize("outcome", OUTCOMES.values(), ids=OUTCOMES)
def test_a_moment_of_a_closed_session_is_just_what_was_seen_while_it_was_open(outcome):
    visits, settings = visits_of(traffic(400)), {"features": {"outcome": outcome}}
    closed = describe(visits, settings)
    model, moments = Model(chance=fit(closed)), moments_before_outcome(closed.steps)
    begun = describe(beginnings(visits, moments["session"], moments["events"]), settings)
    live = model.label_open(begun)["conversion_chance"]
    np.testing.assert_allclose(model.chance.at(closed, moments), live, rtol=1e-6)
    np.testing.assert_array_equal(moments["converts"], closed.rows["converted"][moments["session"]])
    assert live.max() < 1

    # There is one at every event before the time of the outcome, and at no other.
    clicks, expected = visits.clicks.rows, []
    is_paid = clicks["event"] == visits.clicks.names.to_list().index("paid")
    for session, (first, last) in enumerate(zip(visits.offsets, visits.offsets[1:], strict=False)):
        times = clicks["time"][first:last]
        before = np.sum(times < times[is_paid[first:last]].min(initial=2**62))
        expected += [(session, events) for events in range(1, before + 1)]
    assert moments[["session", "events"]].tolist() == expected


def test_it_is_null_with_few_outcomes_or_once_closed_and_one_after_the_outcome(chance):
    sessions = future().take(slice(200))
    converted = sessions.rows["converted"]
    assert 0 < converted.sum() < fitting.MIN_OUTCOMES
    unfitted = Model(chance=fit(sessions)).label_open(sessions)["conversion_chance"]
    np.testing.assert_array_equal(unfitted, np.where(converted, 1, np.nan))
    model = Model(chance=chance)
    np.testing.assert_array_equal(model.label_open(sessions)["conversion_chance"] == 1, converted)
    assert np.isnan(model.label(sessions)["conversion_chance"]).all()


def test_there_is_none_if_nothing_comes_before_the_outcome_or_everyone_converts():
    assert fit(describe(past(), {"features": {"outcome": {"page": "/*"}}})) is None
    assert fit(future().take(future().rows["converted"])) is None


@pytest.mark.parametrize("untracked", ["add_to_cart", "purchase"])
def test_it_follows_tracking_that_begins_mid_week(untracked):
    is_early = pl.col("timestamp") < START + 4 * DAY
    events = traffic(6000).filter(~(is_early & (pl.col("event") == untracked)))
    assert are_true(mean_chances(fit(describe(visits_of(events)))))


def test_a_visitors_history_counts():
    events = traffic(3000)
    buyers = events.filter(event="purchase")["visitor_id"].implode()
    is_buyer = pl.col("visitor_id").is_in(buyers)
    events = events.with_columns(
        pl.when(is_buyer).then(pl.col("visitor_id") % 40 - 40).otherwise("visitor_id")
    )
    visits = visits_of(events)
    sessions = describe(visits)
    VisitorRecords(sessions.features.shape[1]).add(sessions)
    first_views = describe(beginnings(visits, np.zeros(2, int), np.ones(2, int)))
    first_views.rows[["visits_before", "conversions_before"]][1] = 3, 3
    stranger, regular = Model(chance=fit(sessions)).label_open(first_views)["conversion_chance"]
    assert stranger < 0.1 < 0.7 < regular


def test_a_burst_is_not_learnt_from():
    flood = (
        traffic(4000, seed=2, days=1)
        .filter(event="page_view")
        .with_columns(
            visitor_id=-1 - pl.col("visitor_id"),
            timestamp=pl.col("timestamp") - pl.col("visitor_id") * (DAY // 4100) + 5 * DAY,
        )
    )
    learner = new_learner({}, DraftingLearner)
    list(
        teach(
            learner, describe(visits_of(pl.concat([traffic(3000), flood], how="diagonal"))), 10**6
        )
    )
    assert are_true(mean_chances(learner.model.chance))


def test_sessions_stored_without_steps_are_passed_over():
    sessions = describe(past())
    old = replace(sessions.take(slice(5000)), steps=Steps.unknown(5000))
    new = sessions.take(slice(5000, None))
    assert fit(old) is None
    assert pack(fit(sessions.concat([old, new])).to_state()) == pack(fit(new).to_state())


def test_neither_batches_nor_a_restart_change_the_model_or_its_scores(monkeypatch):
    monkeypatch.setattr(scorecard, "_MAX_OUTCOMES", 25)
    sessions, first, second = future().take(slice(1200)), new_learner({}), new_learner({})
    list(teach(first, sessions.take(slice(900)), batch=77, last=False))
    second.restore(unpack(pack(first.to_state())))
    list(teach(second, sessions.take(slice(900, None)), batch=77))
    whole = learner_of(sessions, batch=1200)
    assert pack(second.model.chance.to_state()) == pack(whole.model.chance.to_state())
    assert second.scorecard.scores() == whole.scorecard.scores()
    assert 25 <= whole.scorecard.scores()[1].converted < 50


def test_an_erased_visitors_page_and_event_leave_a_pinned_model_and_the_earlier_ones():
    is_theirs = pl.col("visitor_id") % 30 == 0
    is_secret = is_theirs & (pl.col("event") == "page_view")
    events = traffic(700).with_columns(
        visitor_id=pl.when(is_theirs).then(-1).otherwise("visitor_id"),
        url=pl.when(is_theirs).then(pl.lit("/secret")).otherwise("url"),
        event=pl.when(is_secret).then(pl.lit("secret")).otherwise("event"),
    )
    learner, erasures = learner_of(describe(visits_of(events))), Erasures()
    earlier = learner.publisher.kept[-1]
    list(settle(learner, learner.obey(ReconcileNow())))
    list(settle(learner, learner.obey(Pin(earlier.version))))
    assert learner.model.chance is earlier.chance
    assert "/secret" in earlier.chance.pages.to_list()
    assert "secret" in earlier.chance.events.to_list()
    erasures.add(Erasure.of("-1", 2**60))
    list(settle(learner, learner.erase(erasures)))
    assert b"secret" not in pack(learner.publisher.to_state())
    assert mean_chances(learner.model.chance) == mean_chances(earlier.chance)


def test_a_forgotten_page_or_event_leaves_the_others_their_coefficients(chance):
    others = Vocabulary(chance.pages.take(slice(1, None)))
    limited = chance.limited_to(others, Strings.of(["add_to_cart"]))
    unaffected = future().take(
        np.add.reduceat(
            others.find(future().page_names)[future().pages] < 0, future().page_offsets[:-1]
        )
        == 0
    )
    moments = moments_before_outcome(unaffected.steps)
    np.testing.assert_array_equal(limited.at(unaffected, moments), chance.at(unaffected, moments))
    assert mean_chances(limited) != mean_chances(chance)


def test_other_counters_keep_the_chance_and_another_outcome_starts_it_afresh():
    def reopened(features):
        other = new_learner({"features": features})
        change = FeatureChange(learner.rules.settings.features, other.rules.settings.features)
        other.restore(change.learner_state(unpack(pack(learner.to_state()))))
        return other

    learner = learner_of(future().take(slice(700)))
    counting = reopened({"counters": {"cart": {"event": "add_to_cart"}}})
    assert mean_chances(counting.model.chance) == mean_chances(learner.model.chance)
    assert counting.scorecard.scores() == learner.scorecard.scores() != {}

    carting = reopened({"outcome": {"event": "add_to_cart"}})
    assert not any(model.chance for model in (carting.model, *carting.publisher.kept))
    assert not carting.scorecard.scores()
    list(settle(carting, carting.obey(ReconcileNow())))
    assert mean_chances(carting.model.chance)[1] == pytest.approx(0.2, rel=0.3)

    unknown = reopened({"outcome": {"category": "hats"}}).retained.table
    assert pack({"steps": unknown.steps}) == pack({"steps": Steps.unknown(unknown.size)})


def test_the_scores_are_those_of_the_chances_that_were_given(chance):
    card, moments = Scorecard(), moments_before_outcome(future().steps)
    card.add(chance, future())
    moments = moments[np.isin(moments["views"], scorecard.VIEWS) & (moments["since_view"] == 0)]
    chances, truth = chance.at(future(), moments), moments["converts"]
    assert tuple(card.scores()) == scorecard.VIEWS
    for views, score in card.scores().items():
        at = moments["views"] == views
        assert score[:3] == pytest.approx((at.sum(), truth[at].sum(), chances[at].sum()))
        assert score.auc == pytest.approx(roc_auc_score(truth[at], chances[at]), abs=0.02)
    assert sum(band.scored for band in card.reliability()) == len(moments)
    for low, high, *figures in card.reliability():
        at = (low <= chances) & (chances < high)
        assert figures == pytest.approx([at.sum(), chances[at].mean(), truth[at].mean()])


def test_a_session_with_more_names_than_a_step_can_hold_still_has_its_outcome():
    names = [*(f"event {n}" for n in range(300)), "purchase"]
    events = pl.DataFrame({"visitor_id": "a", "event": names, "url": "/"})
    steps = describe(visits_of(events.with_row_index("timestamp", START // SECOND))).steps
    assert steps.entries["entry"].tolist() == [*range(1, 256), *46 * [UNNAMED]]
    assert moments_before_outcome(steps)["converts"].tolist() == 300 * [True]


def test_the_solver_agrees_with_scipy():
    random, count, width = np.random.default_rng(0), 500, 6
    values, fading = random.random((count, width), np.float32), 1 / random.integers(1, 9, count)
    values[:, 0], weights = 1, random.random(count) * 2
    columns = np.tile(np.arange(width, dtype=np.uint16), count)
    inputs = Inputs(width * np.arange(count + 1), columns, values.ravel(), fading)
    dense = np.hstack([values, values * fading[:, None]])
    outcomes = random.random(count) < expit(dense @ random.normal(size=2 * width))
    spreads = np.full((WIDTH, 2), 0.5)
    spreads[0, 0] = 1e4

    def loss(coefficients):
        odds, sizes = dense @ coefficients, coefficients[1:] / 0.5
        return weights @ (np.logaddexp(0, odds) - outcomes * odds) + 2 * np.hypot(2, sizes).sum()

    found = fit_logistic(inputs, outcomes, weights, spreads)[:width].T.ravel()
    assert loss(found) == pytest.approx(minimize(loss, np.zeros(2 * width)).fun, abs=0.1)


def test_the_real_shops_later_days_are_foretold(public_data):
    sessions, learner = real_sessions(public_data, "December"), new_learner({})
    sessions = sessions.take(np.arange(len(sessions)))
    VisitorRecords(sessions.features.shape[1]).add(sessions)
    list(teach(learner, sessions))
    for score in learner.scorecard.scores().values():
        assert score.auc > 0.75
        assert 0.7 < score.converted / score.expected < 1.3
