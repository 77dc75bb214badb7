"""Sessions that reach the learner after newer ones."""

from dataclasses import replace

import numpy as np
import pytest

from streamclust.columns.durations import DAY, HOUR
from streamclust.columns.strings import Strings
from streamclust.engine.answers import combine, find_closed
from streamclust.segments.commands import ReconcileNow
from streamclust.segments.learner import Learner
from streamclust.segments.queries import stats
from streamclust.shop import SETTINGS
from streamclust.state.encoding import pack, unpack
from tests.segments.teaching import new_learner, sessions_of, settle, teach, visits
from tests.segments.test_learner import erasures_of, taught

HISTORY = ["visits_before", "days_away", "value_before"]


def on_days(*days):
    """Sessions of the visitor "ann" and the user "lee". Each one's value is its day."""
    plans = [sessions_of(visits([("ann", 24 * day, ["/"])]), SETTINGS) for day in days]
    sessions = plans[0].concat(plans)
    sessions.rows["value"] = days
    return replace(sessions, users=Strings.of(["lee"] * len(days)))


def history(learner, sessions):
    learnt, rows = learner.learn([sessions]), []
    while True:
        rows += [row for batch in learnt.labelled for row in batch.sessions.rows[HISTORY].tolist()]
        if not learnt.job:
            return rows
        learnt = learner.adopt(learnt.job.run())


def restored(learner):
    fresh = new_learner(SETTINGS)
    fresh.restore(unpack(pack(learner.to_state())))
    return fresh


@pytest.mark.parametrize("name", ["ann", "lee"])
def test_a_look_up_gives_the_latest_session_and_not_the_last_to_come(name):
    learner = taught(on_days(1, 3, 2, 0))
    [found] = find_closed(learner, learner.model, Strings.of([name]))
    assert (found["last_event"][:10], found["mix"]["sessions"]) == ("2026-01-08", 4)


def test_history_is_of_earlier_sessions_and_counts_the_late_ones_from_then_on():
    found = history(new_learner(SETTINGS), on_days(1, 4, 2, 0, 5))
    assert found == [(0, 0, 0), (1, 3, 1), (1, 1, 1), (0, 0, 0), (4, 1, 7)]


def test_history_outlasts_the_expiry_of_its_first_sessions():
    learner = new_learner({**SETTINGS, "retention.sessions": 2})
    history(learner, on_days(1, 3, 2))
    list(settle(learner, learner.obey(ReconcileNow())))
    assert history(restored(learner), on_days(4)) == [(3, 1, 6)]


def test_history_starts_again_after_an_erasure():
    learner = new_learner(SETTINGS, kind=Learner)
    history(learner, on_days(0.1, 0.3))
    learner.erase(erasures_of("ann"))
    assert history(learner, on_days(2, 1, 3)) == [(0, 0, 0), (0, 0, 0), (2, 1, 3)]


@pytest.mark.parametrize("batch", [7, 300])
def test_any_disorder_gives_the_history_and_order_of_a_plain_search(sessions, batch):
    random = np.random.default_rng(0)
    mixed = sessions.take(random.permutation(900)[:300])
    owners = random.integers(8, size=300)
    mixed = replace(mixed, visitors=Strings.of(map(str, owners)))
    rows, learner, found = mixed.rows, new_learner(SETTINGS), []
    for first in range(0, 300, batch):
        found += history(learner, mixed.take(slice(first, first + batch)))
        learner = restored(learner)
    for at, row in enumerate(rows):
        earlier = rows[:at][(owners[:at] == owners[at]) & (rows["end"][:at] <= row["start"])]
        away = (row["start"] - earlier["end"].max()) / DAY if len(earlier) else 0
        assert found[at] == pytest.approx((len(earlier), away, earlier["value"].sum()), abs=1e-3)
    listed, _ = learner.retained.rows_of(Strings.of(["3"]), 200)
    assert rows["end"][listed].tolist() == sorted(rows["end"][owners == 3], reverse=True)


def test_a_session_behind_a_crowd_of_one_id_is_learnt_without_a_search_to_the_end(sessions):
    crowd = sessions.take(np.zeros(1500, np.int64))
    crowd.rows["start"] = crowd.rows["end"] = crowd.rows["end"] - np.arange(1500)
    learner = taught(crowd)
    listed, _ = learner.retained.rows_of(crowd.visitors.take(slice(1)), 1500)
    assert (stats(learner).retained, listed.tolist()) == (1500, list(range(1000)))


def test_the_count_keeps_the_newest_sessions(sessions):
    learner = taught(sessions.take(np.r_[200:600, :200]), {"retention.sessions": 300})
    expected = np.sort(sessions.rows["end"][:600])[-300:]
    assert sorted(learner.retained.table.rows["end"]) == expected.tolist()


def test_the_trend_goes_by_time(sessions):
    is_bounce = sessions.rows["events"] == 1
    early, later = np.flatnonzero(is_bounce[:1000]), 1100 + np.flatnonzero(~is_bounce[1100:])
    segments = taught(sessions.take(np.r_[later[:100], early[:100]])).model.describe()["segments"]
    assert [entry["trend"] for entry in segments if entry["name"] == "bounces"] == [-1]


def test_a_late_session_does_not_bring_the_daily_reconcile_forward(sessions):
    batch = sessions.take(slice(45))
    batch = replace(batch, rows=batch.rows.copy())
    for field in ("start", "end"):
        batch.rows[field][39] -= 72 * HOUR  # The first reconcile begins after this one.
    learner = new_learner(SETTINGS)
    list(teach(learner, batch, last=False))
    assert stats(learner).reconciles == 1


def test_a_newer_closed_session_goes_before_an_older_open_one():
    learner = taught(on_days(2))
    [closed] = find_closed(learner, learner.model, Strings.of(["ann"]))
    older, newer = (
        {**closed, "provisional": True, "last_event": f"2026-01-0{day}T00:00:00.5Z"}
        for day in (6, 7)
    )
    assert (combine(older, closed), combine(newer, closed)) == (closed, newer)
