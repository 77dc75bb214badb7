from dataclasses import replace

import numpy as np
import polars as pl

from streamclust.columns.durations import MINUTE
from streamclust.engine.change_feed import MAX_MOVES, ChangeFeed
from streamclust.segments.labelling.labels import LABEL, UNASSIGNED, Labelled
from streamclust.sessions.batch import ENDINGS
from streamclust.sessions.erasures import Erasure, Erasures
from streamclust.state.encoding import pack, unpack
from tests.segments.teaching import sessions_of


def tell(feed, segment, ending="open", minute=0, visitor="visitor-1", user="user-1", chance=np.nan):
    """Whether the feed publishes a sure label of a session of one event."""
    click = {
        "visitor_id": visitor,
        "user_id": user,
        "timestamp": "2026-01-05T10:00:00Z",
        "url": "/",
    }
    sessions = sessions_of(pl.DataFrame([click]), {})
    rows, labels = sessions.rows.copy(), np.zeros(1, LABEL)
    rows["start"] = rows["end"] = rows["start"] + minute * MINUTE
    rows["ending"] = ENDINGS.index(ending)
    labels[["segment", "confidence", "interest"]] = segment, 1, UNASSIGNED
    labels["conversion_chance"] = chance
    labelled = Labelled.without_components(replace(sessions, rows=rows), labels)
    return bool(len(feed.select(labelled).labels))


def test_a_session_that_closes_after_the_next_began_does_not_overrule_it():
    feed = ChangeFeed()
    assert tell(feed, 1)
    assert tell(feed, 2, minute=31)
    assert not tell(feed, 3, "gap")
    assert not tell(feed, 2, minute=31)


def test_ids_that_are_64_apart_are_different_labels():
    feed = ChangeFeed()
    assert [tell(feed, segment) for segment in (1, 65, 129, 1, 65)] == 3 * [True] + 2 * [False]
    assert not tell(feed, 129, "gap")


def test_an_open_session_gets_six_segments_at_most_and_then_its_final_one():
    feed = ChangeFeed()
    assert [tell(feed, segment) for segment in range(7)] == 6 * [True] + [False]
    assert tell(feed, 6, "gap")


def published(feed, chances, **more):
    return [chance for chance in chances if tell(feed, UNASSIGNED, chance=chance, **more)]


def test_a_chance_is_published_when_it_has_moved_far_and_withdrawn_at_the_close():
    before, feed = ChangeFeed(), ChangeFeed()
    assert published(before, [0.001, 0.04, 0.06, 0.1, 0.2, 0.1, 0.21, 0.1]) == [0.06, 0.2]
    feed.restore(unpack(pack(before.to_state())))
    assert published(feed, [0.25, np.nan, 0.05, 0.6, 1, 1]) == [0.05, 0.6, 1]
    assert tell(feed, UNASSIGNED, "gap")
    assert not feed.to_state()["visitors"].size


def test_a_chance_that_went_out_with_another_label_is_not_news_again():
    feed = ChangeFeed()
    assert [tell(feed, 1, chance=0.3), tell(feed, 1, chance=0.31)] == [True, False]


def test_a_session_has_only_so_many_moves_but_its_outcome_is_always_published():
    feed, swings = ChangeFeed(), 10 * [0.9, 0.01]
    assert published(feed, [*swings, 1]) == [*swings[:MAX_MOVES], 1]
    assert published(feed, swings, minute=31) == swings[:MAX_MOVES]


def test_erasing_a_user_forgets_their_visitors_and_nobody_else():
    before, feed, erasures = ChangeFeed(), ChangeFeed(), Erasures()
    tell(before, 1, "gap", visitor="gone", user="")
    tell(before, 1)
    tell(before, 1, visitor="visitor-2", user="user-2")
    feed.restore(unpack(pack(before.to_state())))
    erasures.add(Erasure.of("user-1", 2**60))
    feed.erase(erasures)
    assert feed.to_state()["visitors"].to_list() == ["visitor-2", "user-2"]
    assert not tell(feed, 1, visitor="visitor-2", user="user-2")
