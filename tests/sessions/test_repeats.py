import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamclust.sessions.repeats import SeenClicks
from streamclust.state.encoding import pack, unpack
from tests.sessions.naive import Hit, clicks_of

hits = st.tuples(st.integers(0, 30), st.sampled_from("ab"), st.sampled_from(["/", "/a"])).map(
    lambda fields: Hit(*fields)
)
arrivals = st.lists(st.tuples(hits, st.integers(0, 1)), max_size=15)


def sift(seen, hits, watermarks):
    seen.begin_delivery()
    return seen.sift(clicks_of(hits), np.array(watermarks, np.int64)).tolist()


@given(st.lists(arrivals, max_size=12))
def test_repeats_are_those_of_the_plain_rule(deliveries):
    seen, earlier, watermark = SeenClicks(1000), set(), 0
    for delivery in deliveries:
        found = [(hit, watermark := watermark + step) for hit, step in delivery]
        behind = [
            hit.time < now and (hit in earlier or any(hit == it and at < now for it, at in found))
            for hit, now in found
        ]
        distinct = {hit for hit, _ in found}
        is_mostly_known = len(distinct) >= 3 and 2 * len(distinct & earlier) > len(distinct)
        expected = [
            is_behind or ((any(behind) or is_mostly_known) and hit in earlier)
            for is_behind, (hit, _) in zip(behind, found, strict=True)
        ]
        assert sift(seen, [hit for hit, _ in found], [now for _, now in found]) == expected
        earlier |= distinct
        state, seen = unpack(pack(seen.to_state())), SeenClicks(1000)
        seen.restore(state)


def test_memory_is_bounded_and_only_what_is_forgotten_and_old_is_too_late():
    seen = SeenClicks(1600)
    for time in range(1000):
        sift(seen, [Hit(time, f"v{number}") for number in range(20)], [time] * 20)
    assert len(pack(seen.to_state())) < 1.3 * 8 * 1600
    assert sift(seen, [Hit(920, "v1"), Hit(800, "v1")], [1000] * 2) == [True, False]
    times, watermarks = np.array([400, 600, 920]), np.full(3, 1000)
    assert seen.too_late(times, watermarks, age=500).tolist() == [True, False, False]
    assert seen.too_late(times, watermarks, age=10).tolist() == [True, True, False]
