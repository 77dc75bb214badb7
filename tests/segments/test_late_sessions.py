"""Sessions that reach the learner after newer ones."""

from dataclasses import replace

import numpy as np

from streamclust.columns.durations import HOUR
from streamclust.segments.queries import stats
from streamclust.shop import SETTINGS
from tests.segments.teaching import new_learner, teach
from tests.segments.test_learner import taught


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
