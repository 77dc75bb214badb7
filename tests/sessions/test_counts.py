from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import Vocabulary
from streamclust.sessions.counts import ALL_EVENTS, Counts
from streamclust.sessions.steps import STEP
from tests.sessions.naive import Hit, clicks_of

NAMES = ["cart", "search", "é"]
sessions = st.lists(st.lists(st.sampled_from(["", *NAMES]), min_size=1, max_size=20), min_size=1)


def counts_of(sessions):
    clicks = clicks_of([Hit(0, "a", event=name) for names in sessions for name in names])
    clicks.rows["category"] = clicks.rows["event"][::-1]  # A category may have an event's name.
    offsets = np.cumsum([0, *map(len, sessions)])
    return Counts.of(clicks.rows, offsets, clicks.names, np.zeros(len(clicks), STEP))


@given(sessions, sessions, st.sampled_from([ALL_EVENTS, 1, 3, 16]))
def test_counts_equal_the_obvious_ones_however_batches_are_joined_and_cut(one, other, first):
    counts = Counts.concat([counts_of(one), counts_of(other)]).take(slice(None, None, -2))
    chosen = (one + other)[::-2]
    columns = Vocabulary(Strings.of(NAMES)).find(counts.names)
    found = counts.of_events(columns, len(NAMES), np.full(len(chosen), first))
    expected = [Counter(names[: first or None]) for names in chosen]
    assert found.tolist() == [[seen[name] for name in NAMES] for seen in expected]
