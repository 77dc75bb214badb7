"""Who is in an audience, and what is published when that changes."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamclust.columns.durations import DAY, HOUR, MINUTE, SECOND
from streamclust.engine.inputs import Define, Tick
from streamclust.errors import UserError
from streamclust.segments.commands import ReconcileNow, Rename
from streamclust.settings.visitors import MAX_AUDIENCES
from streamclust.visitors.audiences import Definition, Parsed
from streamclust.visitors.rules import Rule
from tests.daemon.kafka.checks import members_after
from tests.replay.running import read_lines, replay
from tests.visitors.driving import COUNTERS, MIDNIGHT, Live, event

LEFT_CART = "NOT provisional AND cart > 0 AND NOT converted"


def crowd(count, time=0, name="page_view", **more):
    return [event(f"v{number}", time, name, **more) for number in range(count)]


def arms(live, audience):
    """The visitors, converted and value of the members and the held out together."""
    return live.engine.shard.roster.tallies()[audience].arms.sum(axis=0)[:3].tolist()


def test_a_visitor_enters_when_the_session_closes_and_leaves_on_coming_back():
    live = Live(left_cart=LEFT_CART)
    live.send(event("ann", 0, "add_to_cart", user_id="lee"))
    assert not live.moves
    live.idle(HOUR)
    [entry] = live.moves
    assert entry.items() >= {"type": "track", "anonymousId": "ann", "userId": "lee"}.items()
    assert entry["properties"] == {"audience_key": "left_cart", "left_cart": True}
    assert live.visitor("ann")["audiences"] == ["left_cart"]
    live.send(event("ann", 2 * HOUR))
    assert [move["event"] for move in live.moves] == ["Audience Entered", "Audience Exited"]


def test_a_visitor_enters_and_leaves_by_time_alone():
    live = Live(recent="cart_3d > 0", lapsed="days_away >= 5")
    live.send(event("ann", 23 * HOUR, "add_to_cart"))
    days = []
    for _ in range(100):
        days.append((bool(live.members("recent")), bool(live.members("lapsed"))))
        live.idle(DAY)
    assert days == [(day < 3, 5 <= day <= 90) for day in range(100)]
    assert live.visitor("ann") is None


def test_the_day_does_not_go_back_when_clicks_follow_a_silent_midnight():
    live = Live(today="cart_1d > 0")
    live.send(event("ann", DAY - MINUTE, "add_to_cart"))
    live.idle(HOUR)
    live.step(Tick((False,), SECOND))
    live.send(event("bob", DAY + HOUR))
    assert [move["properties"]["today"] for move in live.moves] == [True, False]


def test_stray_dates_in_a_replay_forget_nobody(tmp_path):
    events = [*crowd(300), *crowd(300, DAY), *(event(f"x{n}", 340 * DAY) for n in range(6))]
    lines = [json.dumps(each).encode() + b"\n" for each in events]
    out = replay(lines, tmp_path / "out", "--set", "audiences.all.when=visits = 2")
    assert len(members_after(read_lines(out / "audiences.jsonl"))["all"]) == 300


def test_an_order_that_is_reported_late_ends_a_left_cart():
    live = Live(left_cart=LEFT_CART)
    live.send(event("ann", 0, "add_to_cart"), event("ann", 2 * MINUTE), *crowd(9, 3 * HOUR))
    live.send(event("ann", MINUTE, "purchase"))
    live.idle(HOUR)
    assert [move["properties"]["left_cart"] for move in live.moves] == [True, False]


def test_an_erasure_does_not_apply_the_earlier_ones_again():
    live = Live(all="true")
    live.send(event("laptop", 0))
    live.erase("lee")
    live.send(event("laptop", DAY, user_id="lee"))
    live.erase("somebody else")
    assert (live.members("all"), live.visitor("lee")["visits"]) == ({"laptop"}, 2)


def test_a_rule_that_fails_on_some_values_stops_no_other(caplog):
    live = Live(all="true", failing="true")
    rule = Rule(frozenset({"visitor_id"}), pl.col("visitor_id").cast(int) > 0)
    live.engine.shard.roster.audiences["failing"].parsed = Parsed(rule, None)
    live.send(event("ann", 0))
    assert (live.members("all"), live.members("failing")) == ({"ann"}, set())
    assert "the rule of the audience failing failed" in caplog.text


def test_an_order_late_in_a_long_session_is_noticed_at_once():
    live = Live(undecided="provisional AND NOT converted")
    live.send(*(event("ann", 20 * SECOND * n, page=f"/{n}") for n in range(130)))
    live.send(event("ann", HOUR, "purchase"))
    assert (len(live.moves), live.members("undecided")) == (2, set())


def test_a_session_that_turns_out_to_be_a_bots_leaves():
    live = Live(here="provisional")
    live.send(*(event("bot", n * 1000, page=f"/{n}") for n in range(60)))
    live.idle(HOUR)
    assert (len(live.moves), live.members("here"), live.visitor("bot")) == (2, set(), None)


def test_a_new_rule_or_counter_applies_at_once_and_a_removed_one_lets_everyone_go():
    live = Live({})
    live.send(event("ann", 0, "add_to_cart"), event("bob", 0), event("cy", DAY, "add_to_cart"))
    live.restart(COUNTERS)
    live.define("carts", "cart_2d = 1 AND cart = 1")
    assert live.members("carts") == {"ann", "cy"}
    live.define("carts", "visitor_id < 'c'")
    assert live.members("carts") == {"ann", "bob"}
    live.define("carts", None)
    assert (live.members("carts"), live.visitor("ann")["audiences"]) == (set(), [])


def test_the_settings_change_their_own_audiences_and_no_other():
    live = Live(old="true", changed="true")
    live.send(event("ann", 0))
    live.define("mine", "true")
    live.restart(COUNTERS | {"audiences.changed.when": "false", "audiences.new.when": "true"})
    assert live.visitor("ann")["audiences"] == ["mine", "new"]
    assert [live.members(name) for name in ("old", "changed", "new")] == [set(), set(), {"ann"}]


def test_a_rule_whose_counter_is_gone_holds_still_until_it_is_back(caplog):
    live = Live()
    live.send(event("ann", 0, "add_to_cart"))
    live.define("carts", "cart > 0")
    live.restart({"sessions.gap": "30m"})
    live.send(event("bob", 0, "add_to_cart"))
    assert live.members("carts") == {"ann"}
    assert "nobody enters or leaves the audience carts" in caplog.text
    live.restart(COUNTERS)
    live.idle(SECOND)
    assert live.members("carts") == {"ann", "bob"}


def test_a_rule_on_a_name_follows_a_renaming():
    live = Live(named="segment_name = 'Gone'")
    live.send(*crowd(50), *(event("long", n * MINUTE, page=f"/{n}") for n in range(3)))
    live.idle(HOUR)
    live.step(ReconcileNow())
    live.step(Rename("segment", live.visitor("v0")["segment"], "Gone"))
    assert len(live.members("named")) == 50


def test_a_refused_change_changes_nothing():
    live = Live(kept="true")
    live.send(event("ann", 0))
    before = live.stored
    with pytest.raises(UserError, match="the audience bad: at character 1, there is no 'kart'"):
        live.step(Define({"kept": None, "bad": Definition("kart > 0")}))
    with pytest.raises(UserError, match="at most 100 audiences"):
        live.step(Define({f"a{n}": Definition("true") for n in range(MAX_AUDIENCES)}))
    assert live.stored == before
    with pytest.raises(UserError, match="the audience bad: at character 1"):
        Live(bad="kart > 0")


def test_the_held_out_are_never_sent_and_leave_when_the_share_grows():
    live = Live()
    live.send(*crowd(400))
    for share in (0.25, 0.5, 0):
        live.define("all", "true", control=share)
        held_out = {f"v{n}" for n in range(400) if live.visitor(f"v{n}")["held_out"]}
        assert len(held_out) == pytest.approx(400 * share, abs=30)
        assert live.members("all") == {f"v{n}" for n in range(400)} - held_out


def test_a_trial_counts_from_entry_even_after_leaving_and_being_forgotten():
    live = Live()
    live.define("carts", "cart > 0", control=0.5)
    live.send(*crowd(10, 0, "purchase", value=100), *crowd(10, MINUTE, "add_to_cart"))
    live.idle(HOUR)
    assert arms(live, "carts") == [10, 0, 0]
    live.send(*crowd(4, DAY, "purchase", value=7))
    live.send(*crowd(2, 2 * DAY, "add_to_cart"))
    live.idle(HOUR)
    assert arms(live, "carts") == [10, 4, 28]
    live.idle(100 * DAY)
    live.restart()
    assert (live.visitor("v0"), arms(live, "carts")) == (None, [10, 4, 28])


@pytest.mark.parametrize("name", ["secret-visitor", "secret-user"])
@pytest.mark.parametrize("wait", [0, HOUR, 30 * DAY])
def test_an_erased_visitor_leaves_every_audience_and_every_figure(name, wait):
    live = Live(all="true", carts="cart_30d >= 0")
    live.define("trial", "true", control=1e-9)
    live.send(event("secret-visitor", 0, "add_to_cart", user_id="secret-user"), event("bob", 0))
    live.send(event("secret-visitor", MINUTE, "purchase", value=9))
    live.idle(wait)
    live.erase(name)
    assert [live.members(name) for name in ("all", "carts", "trial")] == [{"bob"}] * 3
    assert (arms(live, "trial"), live.visitor(name)) == ([1, 0, 0], None)
    assert b"secret" not in live.stored


def test_past_the_cap_those_away_longest_are_forgotten_but_nobody_who_is_here():
    live = Live(COUNTERS | {"visitors.max_records": 16}, all="true")
    for number in range(40):
        live.send(event(f"v{number}", number * HOUR))
        assert len(live.members("all")) <= 16
    assert live.members("all") >= {f"v{number}" for number in range(26, 40)}
    live.send(*(event(f"new{number}", 40 * HOUR) for number in range(30)))
    live.idle(SECOND)
    assert live.members("all") >= {f"new{number}" for number in range(30)}


_RULES = {
    "left_cart": LEFT_CART,
    "window": "cart_2d >= 2 AND conversions = 0",
    "loyal": "visits >= 3 OR total_value > 1",
    "lapsed": "days_away > 1",
}
_EVENTS = st.tuples(
    st.sampled_from("abc"),
    st.sampled_from([MINUTE, MINUTE, 2 * HOUR, 17 * HOUR]),
    st.sampled_from(["page_view", "add_to_cart", "add_to_cart", "purchase"]),
)


def naive_members(events, now):
    found = {name: set() for name in _RULES}
    for visitor in {each["visitor_id"] for each in events}:
        own = [each for each in events if each["visitor_id"] == visitor]
        times = np.array([each["timestamp"] for each in own])
        names = np.array([each["event"] for each in own])
        parts = np.flatnonzero(np.diff(times) > 30 * MINUTE) + 1
        sessions = list(zip(np.split(times, parts), np.split(names, parts), strict=True))
        recent = [names for times, names in sessions if times[-1] // DAY > now // DAY - 2]
        is_open, last = times[-1] + 31 * MINUTE >= now, sessions[-1][1]
        met = {
            "left_cart": not is_open and "add_to_cart" in last and "purchase" not in last,
            "window": sum(sum(it == "add_to_cart") for it in recent) >= 2
            and "purchase" not in names,
            "loyal": len(sessions) >= 3 or sum(names == "purchase") > 1,
            "lapsed": now // DAY - times[-1] // DAY > 1,
        }
        for name in filter(met.get, met):
            found[name].add(visitor)
    return found


@settings(max_examples=25)
@given(st.lists(st.tuples(st.lists(_EVENTS, min_size=1, max_size=4), st.booleans()), max_size=6))
def test_audiences_equal_the_rules_over_all_events_after_every_batch(batches):
    live, events, time = Live(**_RULES), [], 0
    for plan, restarts in batches:
        for visitor, pause, name in plan:
            time += pause
            events.append(event(visitor, time, name, value=1))
            live.send(events[-1])
        if restarts:
            live.restart()
        assert {name: live.members(name) for name in _RULES} == naive_members(
            events, MIDNIGHT + time
        )
