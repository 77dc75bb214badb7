import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamclust.columns.strings import Strings
from streamclust.replay.runs import Run, merged
from streamclust.replay.scratch import Scratch
from streamclust.replay.sorting import ClickSorter
from streamclust.sessions.clicks import CLICK, Clicks, in_time_order
from tests.sessions.naive import Hit, clicks_of

hits = st.tuples(st.integers(0, 60), st.text("ab", min_size=1, max_size=2)).map(lambda f: Hit(*f))


@given(st.lists(st.lists(hits, max_size=20), max_size=12), st.integers(1, 4000), st.integers(1, 30))
def test_any_chunks_come_out_as_sorted_would_give(tmp_path_factory, chunks, memory, batch):
    with Scratch(tmp_path_factory.getbasetemp(), memory) as scratch:
        sorter = ClickSorter(scratch, batch)
        for chunk in chunks:
            sorter.add(Run.of(clicks_of(chunk)))
        found = [
            Hit(time, clicks.names.text(visitor))
            for clicks in sorter.batches()
            for time, visitor in clicks.rows[["time", "visitor"]].tolist()
        ]
    expected = sorted(hit for chunk in chunks for hit in chunk)
    assert [hit.time for hit in found] == [hit.time for hit in expected]
    assert sorted(found) == expected


@pytest.mark.parametrize("span", [5, 1 << 62])
@pytest.mark.parametrize("seed", range(10))
def test_packed_runs_merge_as_whole_clicks_would(seed, span):
    random, batches = np.random.default_rng(seed), []
    for size in random.integers(1, 60, 4):
        rows, names = np.zeros(size, CLICK), ["", *map(str, random.permutation(50))]
        for field in random.choice(CLICK.names, 6):
            rows[field] = random.integers(0, len(names), size)
        rows["time"] = random.integers(0, span, size)
        batches.append(Clicks(rows, Strings.of(names)))
    found = merged([Run.of(batch) for batch in batches]).compact()
    expected = in_time_order(Clicks.concat(batches)).compact()
    assert found.rows.tolist() == expected.rows.tolist()
    assert found.names.to_list() == expected.names.to_list()
