"""Segments are made of what visitors did, are named so, and keep their ids."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamclust.columns.durations import DAY, HOUR, SECOND
from streamclust.segments.bursts import in_bursts
from streamclust.segments.commands import Rename
from streamclust.segments.learner_kinds import DraftingLearner
from streamclust.segments.profiles.meanings import ANY, Claim
from streamclust.segments.profiles.segment_names import segment_name
from streamclust.sessions.batch import Sessions
from tests.segments import real_shop
from tests.segments.teaching import by_night, new_learner, sessions_of, teach

FIRST_DAY = 20_458
USUAL = {
    "": 300,
    "view_item": 150,
    "view_item search": 60,
    "view_item select_item add_to_cart": 50,
    "view_item add_to_cart begin_checkout purchase receipt_viewed": 25,
    "view_item add_to_cart begin_checkout": 15,
}
WITHOUT_SEARCH = {deeds: count for deeds, count in USUAL.items() if "search" not in deeds}


def site(days, settings=None):
    """Sessions of a few pages. Each day says how many of them send which events."""
    random, rows = np.random.default_rng(0), []
    for day, mix in enumerate(days, FIRST_DAY):
        for deeds in np.repeat([*mix], [*mix.values()]).tolist():
            visitor, start = len(rows), day * DAY + random.integers(DAY - HOUR)
            views = ["page_view", "scroll"] * int(random.integers(2, 7))
            for step, name in enumerate([*views, *deeds.split()]):
                page = f"/{min(step, len(views) - 1) // 2}"
                rows.append((visitor, int(start) + 20 * step * SECOND, page, name))
    events = pl.DataFrame(rows, ["visitor_id", "timestamp", "url", "event"], orient="row")
    return sessions_of(events, settings or {})


def learnt(days, settings=None):
    learner = new_learner(settings or {})
    list(teach(learner, site(days, settings)))
    return learner


def id_of(model, name):
    [label] = [label for label, each in model.names("segment").items() if each == name]
    return label


def test_segments_are_named_after_what_visitors_did():
    model = learnt([USUAL] * 3).model
    actions = ["begin_checkout", "add_to_cart", "search", "view_item"]
    assert model.behaviour.space.traits.actions == actions
    shares = {entry["name"]: entry["sessions"] for entry in model.describe()["segments"]}
    expected = {"Searched": 180, "Left a cart": 150, "Reached checkout": 120}
    assert shares.items() >= expected.items()


@pytest.mark.parametrize(
    ("settings", "left_out"),
    [
        ({"features.outcome.event": "begin_*"}, "begin_checkout"),
        ({"features.counters.searches.event": "search"}, "search"),
        ({"segments.features": {"event:search": 0}}, "search"),
        ({"segments.actions": ["view_item"]}, "search"),
    ],
)
def test_the_users_own_choices_win(settings, left_out):
    actions = learnt([USUAL], settings).model.behaviour.space.traits.actions
    assert "view_item" in actions
    assert left_out not in actions


@pytest.mark.parametrize(
    ("claim", "name"),
    [
        (Claim("carts", high=ANY), "No carts"),
        (Claim("carts", ANY), "With carts"),
        (Claim("carts", 3), "3+ carts"),
        (Claim("apparel", high=5), "Under 5 apparel"),
        (Claim("apparel/pages", ANY, 0.5), "Some but under 0.5 apparel per page"),
        (Claim("revisits/pages", ANY), "Revisits pages"),
        (Claim("revisits/pages", 0.25, 0.5), "25% to under 50% revisits"),
        (Claim("frequency", ANY), "Returning"),
        (Claim("recency", 1, 3), "Back soon"),
        (Claim("device:mobile", high=ANY), "Not mobile"),
        (Claim("pages", high=ANY), "No pages"),
    ],
)
def test_a_name_says_no_more_than_its_claim(claim, name):
    assert segment_name((claim,), few_buy=False) == name


@pytest.mark.parametrize(("weight", "expected"), [(0, []), (2, ["view_item"])])
def test_no_other_event_stands_in_for_one_that_the_user_weighs(weight, expected):
    day, settings = {"": 300, "view_item select_item": 100}, {"event:view_item": weight}
    model = learnt([day], {"segments.features": settings}).model
    assert model.behaviour.space.traits.actions == expected


def test_ten_thousand_rare_names_give_no_actions():
    names = {f"event_{number}": 1 for number in range(10_000)}
    model = learnt([names]).model
    assert not model.behaviour.space.traits.actions
    assert all("pages" in name for name in model.names("segment").values())


def test_an_open_session_is_forecast_by_what_it_has_done():
    model = learnt([USUAL] * 3).model
    begun = site([{"view_item search": 20}])
    assert set(model.label_open(begun)["segment"]) == {id_of(model, "Searched")}


def test_a_behaviour_that_returns_gets_its_id_and_name_back_and_its_absence_is_told():
    sessions = site([USUAL] * 3 + [WITHOUT_SEARCH] * 5 + [USUAL] * 3)
    days, learner = sessions.rows["end"] // DAY - FIRST_DAY, new_learner({"retention.age": "3d"})
    list(teach(learner, sessions.take(days < 3)))
    searched = id_of(learner.model, "Searched")
    learner.obey(Rename("segment", searched, "Hunters"))
    list(teach(learner, sessions.take((days >= 3) & (days < 8))))
    assert searched not in learner.model.names("segment")
    [notice] = learner.model.describe()["notices"]
    assert f'segment {searched}, "Hunters"' in notice["text"]

    state, learner = learner.to_state(), new_learner({"retention.age": "3d"})
    learner.restore(state)
    list(teach(learner, sessions.take(days >= 8)))
    assert id_of(learner.model, "Hunters") == searched
    assert not learner.model.notices


@given(st.lists(st.lists(st.sampled_from([0, 5, 50, 400]), min_size=3, max_size=3), max_size=5))
def test_bursts_equal_the_obvious_ones(days):
    sizes = {24 * day + hour: n for day, row in enumerate(days) for hour, n in enumerate(row) if n}
    peaks, bursts = sorted(max(row) for row in days if sum(row) > 40), set()
    for hour, size in sizes.items():
        alike = sorted(n for other, n in sizes.items() if other % 24 == hour % 24)
        alike = alike if len(alike) >= 3 else peaks
        if len(alike) >= 3 and size > 3 * alike[len(alike) // 2] + 40:
            bursts |= {hour - 1, hour, hour + 1}
    hours = np.random.default_rng(0).permutation(np.repeat([*sizes], [*sizes.values()])).astype(int)
    assert in_bursts((hours + 1) * HOUR - 1).tolist() == [hour in bursts for hour in hours]


def test_a_flood_in_an_hour_that_is_usually_empty_is_a_burst():
    office_hours = [day * DAY + hour * HOUR for day in range(5) for hour in range(9, 18)]
    ends = np.sort([*np.repeat(office_hours, 20), *[3 * DAY + 3 * HOUR] * 5000])
    assert in_bursts(ends).tolist() == (ends == 3 * DAY + 3 * HOUR).tolist()


@pytest.mark.parametrize("cap", [1_000_000, 5000])
def test_a_flood_changes_no_segment_and_is_reported(cap):
    sessions, settings = site([USUAL] * 7), {"retention.sessions": cap}
    calm = by_night(sessions, settings)
    stormy = by_night(real_shop.flooded(sessions, 4, (1, 5)), settings)
    assert stormy[-1][0].names("segment").items() >= calm[-1][0].names("segment").items()
    assert real_shop.unchanged_share(calm, stormy, first=5) > 0.99
    assert [notice.kind for notice in stormy[-1][0].notices] == ["burst"]
    assert not calm[-1][0].notices


def test_a_rise_that_lasts_is_followed():
    rise = USUAL | {"file_download": 3000}
    nights = by_night(site([USUAL] * 4 + [rise] * 5), {})
    names = [str(model.names("segment")) for model, _ in nights]
    assert ["Downloaded" in names[night] for night in (4, -1)] == [False, True]
    assert [bool(nights[night][0].notices) for night in (4, -1)] == [True, False]


@pytest.mark.parametrize("month", real_shop.MONTHS)
def test_the_real_shops_segments_say_who_buys_and_searches(public_data, month):
    sessions, learner = (
        real_shop.real_sessions(public_data, month),
        new_learner({}, DraftingLearner),
    )
    list(teach(learner, sessions, batch=len(sessions)))
    labels = learner.model.label(sessions)["segment"]
    assert real_shop.largest_share(labels, sessions) < 0.4
    assert real_shop.predicts(labels, sessions.rows["converted"]) > 0.96
    for event in ["view_search_results", *["add_to_cart"] * (month == "December")]:
        assert real_shop.predicts(labels, real_shop.had(sessions, event)) > 0.85


def test_the_real_shops_segments_last_through_new_tracking_a_pause_and_a_flood(public_data):
    sessions = Sessions.concat([real_shop.real_sessions(public_data, m) for m in real_shop.MONTHS])
    nights = by_night(sessions, {})
    assert real_shop.lasting_share(nights) > 0.97
    assert len({id_of(model, "Reached checkout") for model, _ in nights}) == 1
    stormy = by_night(real_shop.flooded(sessions, 14, (10, 40)), {})
    assert real_shop.unchanged_share(nights, stormy, first=15) > 0.95
