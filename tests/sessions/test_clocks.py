"""The time that a partition has reached, in order of arrival and when sorted."""

from itertools import pairwise
from statistics import median_low

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamclust.columns.durations import DAY, HOUR, MINUTE, SECOND
from streamclust.columns.strings import Strings
from streamclust.sessions.event_time.clocks import VOTE_EVERY, WINDOW, Clocks
from streamclust.sessions.event_time.timeline import Timeline, tally_minutes
from streamclust.sessions.event_time.watermarks import BEGINNING

START = 1_767_607_200 * SECOND
CAUGHT_UP = np.ones(1, np.bool_)
seeds = st.integers(0, 2**32)


def observe(clocks, times, visitors=None, partition=None):
    times = np.array(times, np.int64)
    names = Strings.of(map(str, visitors or range(len(times))))
    partition = np.zeros(len(times), np.int32) if partition is None else partition
    return clocks.observe(partition, times, names)


def steady(random, count, pause):
    return START + random.exponential(pause, count).cumsum().astype(np.int64)


@settings(max_examples=20)
@given(seeds, st.sampled_from([3, 10**9]), st.lists(st.integers(0, 4000), max_size=5))
def test_any_batches_give_the_plain_running_median(seed, spread, cuts):
    random, clocks = np.random.default_rng(seed), Clocks()
    times = START + np.arange(4000) * spread // 500 + random.integers(0, spread, 4000)
    partition = random.integers(0, 2, 4000, np.int32)
    seen, median, agreed, expected = [[], []], [BEGINNING] * 2, [BEGINNING] * 2, []
    for number, time in zip(partition.tolist(), times.tolist(), strict=True):
        seen[number].append(time)
        if not len(seen[number]) % VOTE_EVERY:
            median[number] = max(median[number], median_low(seen[number][-WINDOW:]))
        agreed[number] = max(agreed[number], min(median[number], time))
        expected.append(agreed[number])
    batches = (slice(*ends) for ends in pairwise([0, *sorted(cuts), 4000]))
    found = [observe(clocks, times[rows], partition=partition[rows]) for rows in batches]
    assert np.concatenate(found).tolist() == expected


@settings(max_examples=30)
@given(seeds, st.sampled_from([0.01, 0.1]), st.sampled_from([45 * MINUTE, 365 * DAY]))
def test_a_minority_of_wrong_clocks_neither_moves_nor_holds_the_time(seed, share, lead):
    random, clocks = np.random.default_rng(seed), Clocks()
    true = steady(random, 5000, SECOND)
    times = true + random.choice([0, lead, -3 * HOUR], len(true), p=[1 - 2 * share, share, share])
    for end in range(200, len(true), 200):
        observe(clocks, times[end - 200 : end])
        [reached] = clocks.settle(CAUGHT_UP, now=true[end - 1])
        assert true[end - 1] - MINUTE < reached <= true[end - 1]


def test_one_phones_batch_from_the_future_moves_nothing():
    clocks, true = Clocks(), steady(np.random.default_rng(0), 2000, SECOND)
    observe(clocks, true)
    assert clocks.settle(CAUGHT_UP, now=0) == true[-1]
    observe(clocks, true[-1] + HOUR + 10 * SECOND * np.arange(300), ["phone"] * 300)
    assert clocks.settle(CAUGHT_UP, now=0) == true[-1]


def test_the_time_of_a_thin_backlog_stands_still_during_a_late_batch():
    clocks, true = Clocks(), steady(np.random.default_rng(0), 2 * VOTE_EVERY - 3, MINUTE)
    before = observe(clocks, true)[-1]
    during = observe(clocks, START - 3 * HOUR + SECOND * np.arange(8), ["phone"] * 8)
    assert set(during) == {before}
    assert observe(clocks, [true[-1]])[0] > before + 30 * MINUTE


def test_a_lone_visitor_at_night_is_believed_at_the_pace_of_our_own_clock():
    clocks, day = Clocks(), steady(np.random.default_rng(0), 2000, SECOND)
    observe(clocks, day)
    clocks.settle(CAUGHT_UP, now=day[-1])
    for time in day[-1] + HOUR * np.arange(1, 5):
        observe(clocks, [time])
        assert clocks.settle(CAUGHT_UP, now=time) == time


def test_a_backlog_that_ends_after_a_silent_night_reaches_the_morning():
    clocks, times = Clocks(), steady(np.random.default_rng(0), 2000, 20 * SECOND)
    times[-100:] += 8 * HOUR
    observe(clocks, times)
    assert clocks.settle(CAUGHT_UP, now=0) >= times[-20]


def reached_by(*deliveries):
    timeline, reached = Timeline(), BEGINNING
    for times in deliveries:
        timeline.add(tally_minutes(np.array(times, np.int64)))
        reached = timeline.settle(reached)
    return reached


@pytest.mark.parametrize("lead", [0, 10 * MINUTE, 45 * MINUTE, 12 * HOUR, 2 * DAY, 365 * DAY])
@pytest.mark.parametrize("share", [0.01, 0.05])
def test_sorted_input_ends_where_its_bulk_does_night_after_night(lead, share):
    random = np.random.default_rng(0)
    true = steady(random, 20 * 8640, 10 * SECOND)
    times = true + lead * (random.random(len(true)) < share)
    for nights in 1, 20:
        reached = reached_by(*np.split(times, 20)[:nights])
        assert abs(reached - true[nights * 8640 - 1]) < 2 * MINUTE


def test_a_quiet_sorted_input_is_believed_to_its_last_record():
    assert reached_by([START] * 20, [START + 5 * HOUR]) == START + 5 * HOUR
    assert reached_by([START] * 3, [START + 3 * DAY]) == START + 3 * DAY


def test_a_small_start_after_a_long_pause_is_believed_once_it_has_grown():
    day, later = START + np.arange(80) * MINUTE, START + 9 * DAY + np.arange(12) * HOUR
    assert reached_by(day, later[:6]) == day[-1]
    assert reached_by(day, later[:6], later[6:]) == later[-1]


def test_after_an_old_backlog_a_few_records_dated_now_are_believed_unless_we_dated_them():
    backlog, now = steady(np.random.default_rng(0), 200, SECOND), START + 2 * DAY
    for retimed, expected in ([], now), ([0], backlog[-1] + MINUTE):
        clocks = Clocks()
        observe(clocks, backlog)
        clocks.settle(CAUGHT_UP, now - MINUTE)
        observe(clocks, [now])
        clocks.note_retimed(np.array(retimed, np.int32))
        assert clocks.settle(CAUGHT_UP, now) == expected


def test_the_end_of_a_flood_is_no_wrong_clock():
    day = START + np.arange(1000) * 86 * SECOND
    flood = START + 10 * HOUR + np.arange(90_000) * 60_000
    assert reached_by([*day, *flood]) == day[-1]


def test_an_input_that_has_become_quiet_is_believed_from_its_second_delivery():
    busy, quiet = START + np.arange(20_000) * SECOND, START + 3 * DAY + np.arange(48) * HOUR
    assert reached_by(busy, quiet[:24]) == busy[-1]
    assert reached_by(busy, quiet[:24], quiet[24:]) == quiet[-1]
