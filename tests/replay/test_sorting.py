from hypothesis import given
from hypothesis import strategies as st

from streamclust.replay.scratch import Scratch
from streamclust.replay.sorting import ClickSorter
from streamclust.sessions.clicks import in_time_order
from tests.sessions.naive import Hit, clicks_of

hits = st.tuples(st.integers(0, 60), st.text("ab", min_size=1, max_size=2)).map(lambda f: Hit(*f))


@given(st.lists(st.lists(hits, max_size=20), max_size=12), st.integers(1, 4000), st.integers(1, 30))
def test_any_chunks_come_out_as_sorted_would_give(tmp_path_factory, chunks, memory, batch):
    with Scratch(tmp_path_factory.getbasetemp(), memory) as scratch:
        sorter = ClickSorter(scratch, batch)
        for chunk in chunks:
            sorter.add(in_time_order(clicks_of(chunk)))
        merged = [
            Hit(time, clicks.names.text(visitor))
            for clicks in sorter.batches()
            for time, visitor in clicks.rows[["time", "visitor"]].tolist()
        ]
    expected = sorted(hit for chunk in chunks for hit in chunk)
    assert [hit.time for hit in merged] == [hit.time for hit in expected]
    assert sorted(merged) == expected
