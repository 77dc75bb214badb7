from itertools import pairwise
from unittest.mock import patch

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from streamclust.columns.durations import DAY, HOUR, MINUTE
from streamclust.columns.strings import Strings
from streamclust.sessions import sessionizer
from streamclust.sessions.batch import ENDINGS, Sessions
from streamclust.sessions.erasures import Erasure
from streamclust.sessions.event_time.watermarks import BEGINNING, Watermarks
from streamclust.sessions.features import Features
from streamclust.sessions.open_sessions import OpenSessions
from streamclust.settings import Settings
from streamclust.settings.sessions import BotSettings, SessionSettings
from streamclust.state.encoding import pack, unpack
from tests.sessions import naive
from tests.sessions.naive import Hit, clicks_of, outlines

SMALL = SessionSettings(gap="10us", lateness="6us", max_duration="35us", remembered_events=0)
LIMITS = {"gap": SMALL.gap, "max_duration": SMALL.max_duration}

hits = st.tuples(
    st.integers(0, 150), st.sampled_from("abc"), st.sampled_from(["/", "/a", "/é"])
).map(lambda fields: Hit(*fields))


def new_shard(settings=SMALL, bots=None):
    return OpenSessions(settings, Features(Settings(pages={"same_view_within": "0"})), bots)


def add(shard, hits, now=BEGINNING, capped=False):
    closed, _ = shard.advance(clicks_of(hits), np.full(len(hits), BEGINNING), now, capped=capped)
    return Sessions.concat(list(closed))


def close_all(shard):
    return Sessions.concat(list(shard.close_all(BEGINNING)))


def run(arrivals, cuts=(), partitions=1, settings=SMALL, restore=False):
    """The closed sessions in their order."""
    shard, watermarks = new_shard(settings), Watermarks(settings.lateness)
    watermarks.tick([False] * partitions, 0)
    closed = []
    for first, last in pairwise([0, *sorted(cuts), len(arrivals)]):
        batch = [hit for _, hit in arrivals[first:last]]
        sources = np.array([source for source, _ in arrivals[first:last]], np.int32)
        clicks = clicks_of(batch)
        found = watermarks.observe(sources, clicks.rows["time"].copy())
        closed += shard.advance(clicks, found, watermarks.watermark)[0]
        if restore:
            state, shard = unpack(pack(shard.to_state())), new_shard(settings)
            shard.restore(state)
    return Sessions.concat([*closed, *shard.close_all(BEGINNING)])


@st.composite
def disordered(draw, delay, partitions=1):
    delayed = st.tuples(hits, st.integers(0, delay), st.integers(0, partitions - 1))
    drawn = draw(st.lists(delayed, min_size=draw(st.integers(0, 60)), max_size=80))
    return [(source, hit) for hit, _, source in sorted(drawn, key=lambda d: d[0].time + d[1])]


cuts = st.lists(st.integers(0, 80), max_size=12)


@settings(max_examples=200)
@given(disordered(delay=40, partitions=2), cuts, st.booleans(), st.sampled_from([0, 5, 100]))
def test_any_disorder_and_batches_give_the_naive_sessions(arrivals, cuts, restore, dead_allowed):
    with patch.object(sessionizer, "_DEAD_CLICKS_ALLOWED", dead_allowed):
        sessions = run(arrivals, cuts, partitions=2, restore=restore)
    expected = naive.stream(arrivals, 2, lateness=SMALL.lateness, **LIMITS)
    assert sorted(outlines(sessions)) == sorted(map(naive.outline, expected))
    assert outlines(sessions) == outlines(run(arrivals, partitions=2))


@given(disordered(delay=SMALL.lateness), cuts)
def test_disorder_within_lateness_changes_nothing(arrivals, cuts):
    sessions = run(arrivals, cuts)
    in_order = run(sorted(arrivals))
    assert outlines(sessions) == outlines(in_order)
    assert sessions.ids.to_list() == in_order.ids.to_list()
    assert len(set(sessions.ids.to_list())) == len(sessions)
    expected = naive.split([hit for _, hit in arrivals], **LIMITS)
    assert sorted(outlines(sessions)) == sorted(map(naive.outline, expected))


def test_a_visitor_whose_clicks_all_come_late_gets_whole_sessions_that_say_so():
    slow = [Hit(time - 1000, "slow") for time in (*range(8, 40, 8), 80, 88)]
    others = [Hit(time, f"v{time}") for time in range(0, 200, 2)]
    arrivals = sorted(slow + others, key=lambda hit: hit.time + 1000 * (hit.visitor == "slow"))
    sessions = run([(0, hit) for hit in arrivals], range(0, 100, 3), restore=True)
    late = sessions.take(sessions.rows["ending"] == ENDINGS.index("late"))
    assert outlines(late) == [naive.outline(slow[:4]), naive.outline(slow[4:])]
    assert sessions.visitors.to_list()[-1] != "slow"


@given(st.lists(hits, max_size=40), st.integers(0, 200))
def test_exactly_the_due_sessions_close(hits, now):
    shard = new_shard()
    add(shard, hits)
    due = [s for s in naive.split(hits, **LIMITS) if naive.deadline(s, **LIMITS) < now]
    assert sorted(outlines(add(shard, [], now))) == sorted(map(naive.outline, due))


def test_a_pause_of_exactly_the_gap_continues_the_session():
    times = [0, 30 * MINUTE, 60 * MINUTE + 1]
    settings = SessionSettings(lateness="0")
    sessions = run([(0, Hit(time, "a")) for time in times], [1, 2], settings=settings)
    assert sessions.rows["events"].tolist() == [2, 1]


def test_a_hit_a_minute_for_three_days_is_cut_daily_and_marked():
    arrivals = [(0, Hit(time, "a")) for time in range(0, 3 * DAY, MINUTE)]
    sessions = run(arrivals, range(0, len(arrivals), 100), settings=SessionSettings())
    assert sessions.rows["events"].tolist() == [1441, 1441, 1438]
    assert {ENDINGS[ending] for ending in sessions.rows["ending"]} == {"max_duration"}


def test_a_long_shuffled_session_comes_out_in_order():
    random = np.random.default_rng(0)
    hits = [Hit(int(time), "a", f"/{page}") for time, page in random.integers(0, 900, (5000, 2))]
    shard = new_shard(SessionSettings())
    add(shard, hits)
    assert outlines(close_all(shard)) == [naive.outline(sorted(hits))]


def test_ever_new_visitors_leave_no_names_behind():
    shard = new_shard(SessionSettings())
    for hour in range(30):
        add(shard, [Hit(hour * HOUR, f"{hour}-{n}") for n in range(10_000)], now=hour * HOUR)
    assert shard.sessionizer.open_sessions == 10_000
    assert shard.sessionizer._vocabulary.size < 130_000


def test_a_snapshot_is_unchanged_by_the_steps_before_it_is_encoded(monkeypatch):
    monkeypatch.setattr(sessionizer, "_DEAD_CLICKS_ALLOWED", 3)
    monkeypatch.setattr("streamclust.sessions.clicks._PART", 2)
    shard, held = new_shard(), []
    for time in range(0, 200, 4):
        add(shard, [Hit(time, f"v{time}", f"/{time % 3}"), Hit(time, f"v{time - 4}")], now=time)
        clicks = shard.sessionizer.open_clicks()
        held.append((shard.sessionizer.snapshot(), pack({"open": [clicks.rows, clicks.names]})))
    for snapshot, expected in held:
        assert pack({"open": snapshot}) == expected
    restored = new_shard()
    restored.restore(shard.to_state())
    assert outlines(close_all(restored)) == outlines(close_all(shard))


def test_a_repeated_event_id_counts_once():
    shard = new_shard()
    add(shard, [Hit(3, "a", "/x", event_id=7), Hit(1, "a", "/x", event_id=7), Hit(2, "a", "/y")])
    assert outlines(close_all(shard)) == [("a", 1, 2, ["/x", "/y"])]
    assert shard.discarded == {"duplicate": 1}


def test_at_the_cap_the_longest_silent_close_early_and_are_marked():
    shard = new_shard(SessionSettings(max_open=3))
    closed = add(shard, [Hit(time, visitor) for time, visitor in enumerate("abcdea")], capped=True)
    assert closed.visitors.to_list() == ["b", "c"]
    assert {ENDINGS[ending] for ending in closed.rows["ending"]} == {"capacity"}


def test_at_the_event_cap_the_largest_session_closes():
    shard = new_shard(SessionSettings(max_open_events=5))
    closed = add(shard, [Hit(time, visitor) for time, visitor in enumerate("abbbbc")], capped=True)
    assert closed.visitors.to_list() == ["b"]


def test_sessions_too_fast_or_too_long_are_counted_as_bots():
    shard = new_shard(SessionSettings(), BotSettings(max_pages=100))
    add(shard, [Hit(n, "fast") for n in range(60)] + [Hit(n, "brief") for n in range(5)])
    add(shard, [Hit(n * MINUTE, "long") for n in range(101)])
    assert close_all(shard).visitors.to_list() == ["brief"]
    assert shard.discarded == {"bot_rate": 60, "bot_length": 101}


def test_an_open_session_is_found_by_visitor_or_user_id(monkeypatch):
    monkeypatch.setattr(sessionizer, "_DEAD_CLICKS_ALLOWED", 2)
    shard = new_shard()
    add(shard, [Hit(-50, visitor, user="nobody") for visitor in "abc"])
    add(shard, [Hit(1, "cookie"), Hit(2, "cookie", user="u7"), Hit(50, "other"), Hit(1, "other")])
    assert len(add(shard, [], now=0)) == 3
    add(shard, [])  # Reclaims those three, and so gives the others new codes.
    names = Strings.of(["u7", "other", "", "/", "nobody"])
    assert shard.sessionizer.visitors_of(names).to_list() == ["cookie", "", "", "", ""]
    found = outlines(shard.describe(shard.sessionizer.slots_of(names)))
    assert sorted(found) == [("other", 1, 1, ["/"]), ("other", 50, 50, ["/"])]


def test_an_erased_visitor_stays_erased_until_the_cutoff_and_leaves_no_trace():
    shard = new_shard()
    old = [Hit(1, "erase-me", "/private"), Hit(1, "keep")]
    add(shard, old)
    shard.erase([Erasure.of("erase-me", cutoff=5)])
    stored = pack(shard.to_state())
    assert b"erase-me" not in stored
    assert b"/private" not in stored
    shard = new_shard()
    shard.restore(unpack(stored))
    add(shard, [old[0], Hit(6, "erase-me", "/new")])
    assert outlines(close_all(shard)) == [("keep", 1, 1, ["/"]), ("erase-me", 6, 6, ["/new"])]


def test_one_visitors_late_sessions_do_not_pile_up():
    shard, hits = new_shard(), [Hit(100 * number, "a") for number in range(1000)]
    closed, _ = shard.advance(clicks_of(hits), np.full(1000, DAY), DAY)
    assert outlines(Sessions.concat(list(closed))) == [naive.outline([hit]) for hit in hits[:-65]]
