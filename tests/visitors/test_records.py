"""The record of a visitor, against sums over all their sessions."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamclust.columns.durations import DAY, HOUR, MINUTE
from streamclust.columns.strings import Strings
from streamclust.engine.inputs import EndOfInput
from streamclust.segments.commands import Pin, ReconcileNow
from streamclust.segments.labelling.labels import LABEL, Relabelled
from streamclust.segments.queries import retained_view
from streamclust.settings.features import BUILT_IN
from streamclust.shop import SETTINGS, Shop
from streamclust.visitors.mix import PLACES, ranked
from streamclust.visitors.records import VisitorRecords
from tests.segments.teaching import sessions_of, visits
from tests.visitors.driving import COUNTERS, Live, event

HISTORY = ["visits_before", "conversions_before", "days_away", "value_before"]


def on_days(*days):
    """Sessions of one visitor. Each one's value is its day, and those on odd days convert."""
    one = sessions_of(visits([("ann", 0, ["/"])]), {})
    sessions = one.take(np.zeros(len(days), np.int64))
    sessions.rows["start"] = sessions.rows["end"] = np.array(days) * DAY
    sessions.rows["value"], sessions.rows["converted"] = days, np.array(days) % 2
    return sessions


def histories(sessions):
    VisitorRecords(len(BUILT_IN)).add(sessions)
    return sessions.rows[HISTORY].tolist()


def test_a_record_takes_at_most_150_bytes_with_ten_audiences():
    records = VisitorRecords(len(BUILT_IN))
    assert records.rows.nbytes + records.mixes.nbytes + records.features.nbytes + 10 <= 150


def test_history_is_of_earlier_sessions_and_counts_the_late_ones_from_then_on():
    found = histories(on_days(1, 4, 2, 0, 5))
    assert found == [(0, 0, 0, 0), (1, 1, 3, 1), (1, 1, 1, 1), (0, 0, 0, 0), (4, 1, 1, 7)]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 99)), min_size=1, unique=True))
def test_sessions_in_any_order_give_the_sums_and_the_latest(plan):
    owners, days = zip(*plan, strict=True)
    sessions = replace(on_days(*days), visitors=Strings.of(map(str, owners)))
    records = VisitorRecords(len(BUILT_IN))
    records.add(sessions)
    for owner in set(owners):
        own = [day for visitor, day in plan if visitor == owner]
        [row] = records.rows[records.find(Strings.of([str(owner)]))]
        assert (row["first_seen"], row["end"]) == (min(own) * DAY, max(own) * DAY)
        assert (row["visits"], row["total_value"], row["value"]) == (len(own), sum(own), max(own))
        assert row["conversions"] == sum(day % 2 for day in own)


@given(st.lists(st.tuples(*[st.sampled_from([-1, 0, 7, 70_000, 2**20 + 3])] * 2), min_size=1))
def test_the_mix_follows_new_labels(plan):
    sessions, records = on_days(*range(len(plan))), VisitorRecords(len(BUILT_IN))
    records.add(sessions)
    labels = np.zeros(len(plan), LABEL)
    relabelled = Relabelled.first(sessions, labels)
    for segments in zip(*plan, strict=True):
        labels["segment"], labels["interest"] = segments, -1
        records.relabel(relabelled)
        relabelled.before[:, 0] = segments
    [found], [counts] = ranked(records.mixes[1:2], "segment", {*segments} - {-1})
    assert dict(zip(found[counts > 0], counts, strict=False)) == Counter(
        filter((-1).__ne__, segments)
    )
    assert records.rows["segment"][1] == segments[-1]


def test_a_full_mix_keeps_its_commonest_labels():
    segments = [0, 0, 0, 1, 1, *range(2, 20)]
    sessions, records = on_days(*range(len(segments))), VisitorRecords(len(BUILT_IN))
    records.add(sessions)
    labels = np.zeros(len(segments), LABEL)
    labels["segment"] = segments
    records.relabel(Relabelled.first(sessions, labels))
    [found], _ = ranked(records.mixes[1:2], "segment", range(20))
    assert found.tolist() == [0, 1, 19, 18, 17][:PLACES]


def test_a_look_up_outlasts_the_retained_sessions_and_counts_every_open_one():
    live = Live(COUNTERS | {"sessions.lateness": "2h"})
    live.send(event("ann", 0, user_id="lee"), event("ann", MINUTE, "purchase", value=30))
    live.send(*(event(f"v{day}", day * DAY) for day in range(1, 21)))
    live.step(ReconcileNow())
    assert "ann" not in live.engine.learner.retained.table.visitor_names.to_list()
    live.restart()
    assert (live.visitor("lee")["value"], live.visitor("lee")["provisional"]) == (30, False)

    live.send(event("ann", 20 * DAY, "purchase", value=5), event("ann", 20 * DAY + HOUR))
    found = live.visitor("ann")
    assert [found[key] for key in ("visits", "conversions", "total_value")] == [3, 2, 35]
    assert (found["provisional"], found["converted"], found["mix"]["sessions"]) == (True, False, 1)
    assert (found["first_seen"], found["user_id"]) == ("2026-01-05T00:00:00Z", "lee")


def test_a_closed_session_that_is_newer_goes_before_a_late_open_one():
    live = Live()
    live.send(event("ann", DAY, page="/new"), *(event("other", DAY + HOUR + n) for n in range(9)))
    live.send(event("ann", 0), event("ann", MINUTE, page="/old"))
    found = live.visitor("ann")
    assert (found["provisional"], found["visits"], found["events"]) == (False, 2, 1)


def test_a_user_is_not_answered_with_another_who_has_since_used_the_device():
    live = Live()
    live.send(event("phone", 0, user_id="lee"), event("pc", MINUTE, user_id="lee"))
    live.send(event("pc", HOUR, user_id="ann"), event("pc", HOUR + MINUTE, user_id="kim"))
    assert (live.visitor("ann"), live.visitor("kim")["visitor_id"]) == (None, "pc")
    live.idle(HOUR)
    assert [live.visitor(user)["visitor_id"] for user in ("lee", "kim")] == ["phone", "pc"]


@pytest.mark.parametrize("change", [ReconcileNow(), "rollback"])
def test_records_have_the_labels_of_the_latest_reconcile(change):
    live = Live(SETTINGS)
    for frame in Shop(2500).events():
        for part in frame.iter_slices(3000):
            live.send(*({**row, "timestamp": str(row["timestamp"])} for row in part.to_dicts()))
    live.step(EndOfInput(close_sessions=True))
    live.restart(SETTINGS | {"segments.count": 2})
    live.step(Pin(live.engine.learner.history()[0]["version"]) if change == "rollback" else change)
    [(sessions, labels, _)] = retained_view(live.engine.learner).batches()
    visitors = np.array(sessions.visitors.to_list())
    for visitor in visitors[::25]:
        own, found = labels["segment"][visitors == visitor].tolist(), live.visitor(visitor)
        shares = {label: round(own.count(label) / len(own), 3) for label in own if label >= 0}
        assert {share["id"]: share["share"] for share in found["mix"]["segments"]} == shares
        assert found["segment"] == (own[-1] if own[-1] >= 0 else None)
