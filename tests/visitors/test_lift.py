"""Lift on campaigns whose true effect is known."""

import numpy as np
import polars as pl
import pytest

from streamclust import Segmenter
from streamclust.visitors.lift import lift

CLAIMS = {"higher", "lower", "mixed"}
RUNS = 200


def looks(seed, visitors, rate, share, orders, *, effect=0.0, spend=0.0, days=30):
    """The lift after each day. Visitors enter evenly, and convert up to some days afterwards."""
    random, sums = np.random.default_rng(seed), np.zeros((days, 2, 4))
    held_out = random.binomial(visitors // days, share, days)
    groups = (visitors // days - held_out, 1 + effect, 1 + spend), (held_out, 1, 1)
    for arm, (entering, gain, size) in enumerate(groups):
        entered = np.repeat(np.arange(days), random.binomial(entering, rate * gain))
        converted = entered + random.geometric(0.5, len(entered)) - 1
        value = size * orders(random, len(entered))
        daily = [np.bincount(converted, value**power, days)[:days] for power in range(3)]
        sums[:, arm] = np.column_stack([entering, *daily])
    return [lift(arms) for arms in sums.cumsum(axis=0)]


def usual(random, count):
    return random.lognormal(3.5, 0.8, count)


def wild(random, count):
    """These have no variance, and barely a mean."""
    return 10 + 10 * random.pareto(1.1, count)


def share_of_runs(is_so, *campaign, **options):
    return np.mean([any(map(is_so, looks(seed, *campaign, **options))) for seed in range(RUNS)])


@pytest.mark.parametrize(
    "campaign",
    [(60_000, 0.03, 0.1, usual), (30_000, 0.002, 0.1, wild), (60_000, 0.05, 0.02, wild)],
    ids=["usual", "rare", "tiny control group"],
)
def test_daily_looks_at_no_effect_seldom_claim_one(campaign):
    assert share_of_runs(lambda it: it["verdict"] in CLAIMS, *campaign) <= 0.05


def test_the_visitors_that_the_docs_ask_for_find_an_effect_and_its_size():
    runs = [looks(seed, 170_000, 0.03, 0.1, usual, effect=0.2) for seed in range(RUNS)]
    assert np.mean([any(it["verdict"] == "higher" for it in run) for run in runs]) >= 0.75
    differences = [run[-1]["conversion"]["difference"] for run in runs]
    assert np.mean([it["low"] < 0.006 < it["high"] for it in differences]) >= 0.95


@pytest.mark.parametrize(
    ("effect", "spend", "verdict", "words"),
    [
        (-0.3, 0, "lower", "convert less often"),
        (0, 0.5, "higher", "members spend more"),
        (0.3, -0.5, "mixed", ") and spend less"),
        (0, 0, "alike", "No clear effect"),
    ],
)
def test_each_kind_of_result_is_told(effect, spend, verdict, words):
    last = looks(0, 600_000, 0.03, 0.5, usual, effect=effect, spend=spend)[-1]
    assert last["verdict"] == verdict
    assert words in last["summary"]


@pytest.mark.parametrize(
    "arms",
    [
        [[0, 0, 0, 0], [0, 0, 0, 0]],
        [[50, 20, 90, 900], [0, 0, 0, 0]],
        [[900, 0, 0, 0], [100, 0, 0, 0]],
        [[1, 1, 5, 25], [1, 0, 0, 0]],
        [[9900, 300, 9000, 4e5], [100, 4, 1e6, 1e12]],  # One huge order.
    ],
)
def test_little_evidence_is_too_early(arms):
    assert lift(np.array(arms, float))["summary"].startswith("Too early to say: ")


def test_a_planted_effect_is_found_through_the_engine_and_no_other():
    random, rule = np.random.default_rng(0), "cart > 0 AND NOT provisional"
    segmenter = Segmenter({"features.counters.cart.event": "add_to_cart"})
    for name in "reminded", "ignored":
        segmenter.define_audience(name, rule, control=0.5)

    def visit(visitors, day, event, **more):
        when = f"2026-01-0{day}T10:00:00Z"
        view = pl.DataFrame({"visitor_id": visitors, "timestamp": when, "url": "/p"})
        views = view.with_columns(event=pl.lit("page_view"))
        segmenter.process(
            pl.concat([views, view.with_columns(event=pl.lit(event), **more)], how="diagonal")
        )
        segmenter.finish()

    everyone = pl.Series([f"v{number}" for number in range(3000)])
    visit(everyone, 1, "add_to_cart")
    assert {it["lift"]["verdict"] for it in segmenter.audiences()} == {"too_early"}
    is_reminded = everyone.is_in(segmenter.visitors(audience="reminded")["visitor_id"].to_list())
    buys = random.random(len(everyone)) < np.where(is_reminded, 0.2, 0.1)
    visit(everyone.filter(buys), 2, "purchase", value=pl.lit(40.0))

    ignored, reminded = (it["lift"] for it in segmenter.audiences())
    assert (ignored["verdict"], reminded["verdict"]) == ("too_early", "higher")
    # The buyers have left the audience, and still count.
    assert sum(reminded["entered"].values()) == len(everyone)
    for group, rows in ("members", is_reminded), ("held_out", ~is_reminded):
        rate = buys[rows.to_numpy()].mean()
        assert reminded["conversion"][group]["mean"] == pytest.approx(rate, rel=1e-3)
        assert reminded["value"][group]["mean"] == pytest.approx(40 * rate, rel=1e-3)
