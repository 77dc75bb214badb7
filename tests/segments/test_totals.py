from collections import Counter

import numpy as np
import pytest

from streamclust.columns.durations import DAY, HOUR
from streamclust.segments.labelling.traits import Traits
from streamclust.segments.profiles.totals import MAX_STEPS, Totals
from streamclust.sessions.batch import SESSION
from streamclust.settings.features import BUILT_IN
from streamclust.state.encoding import pack, unpack


@pytest.mark.parametrize("span", [HOUR, 3 * DAY, 90 * DAY, 9000 * DAY])
def test_totals_are_bounded_and_the_same_however_they_are_cut_and_stored(span):
    random, count = np.random.default_rng(span), 3000
    rows, traits = np.zeros(count, SESSION), Traits({"pages": 1, "dwell": 1}, BUILT_IN)
    rows["start"] = rows["end"] = random.integers(-span // 3, span, count)
    rows["value"] = random.lognormal(3, 2, count)
    features = random.integers(0, 2, (count, len(BUILT_IN))).astype(float)
    segments, interests = random.integers(-1, 2 + np.arange(count) // 300, (2, count))

    whole, cut = Totals(), Totals()
    whole.add(rows, features, segments, interests, traits)
    for part in np.split(np.arange(count), np.sort(random.integers(0, count, 30))):
        cut = Totals.from_state(unpack(pack(cut.to_state())))
        cut.add(rows[part], features[part], segments[part], interests[part], traits)
    assert pack(cut.to_state()) == pack(whole.to_state())

    assert len(whole.times) <= MAX_STEPS
    assert Counter(zip(segments, rows["end"] // whole.step * whole.step, strict=True)) == {
        (label, time): sessions
        for label in whole.segments.labels()
        for time, sessions in zip(whole.times, whole.segments.of(label).by_time, strict=True)
        if sessions
    }
