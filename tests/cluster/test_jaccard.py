from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from benchmarks.page_sets import as_arrays, read_transactions
from streamclust.cluster.graph import jaccard, prefixes
from streamclust.cluster.graph.jaccard import JaccardGraph, component_roots
from streamclust.cluster.sets import distinct_sets
from streamclust.state.encoding import pack, unpack
from tests.cluster.transactions import first_rows, similar_pairs, thresholds, transactions

# Lists that count as crowded at once take small inputs deep into the tries.
crowding = st.sampled_from([1, 6, prefixes.CROWDED]).map(
    lambda length: patch.object(prefixes, "CROWDED", length)
)


def add(graph, rows, first=0):
    return graph.add(*as_arrays(rows), first + np.arange(len(rows)))


@given(transactions(), thresholds, crowding)
def test_a_batch_has_the_components_of_brute_force(rows, threshold, crowding):
    sets, _ = distinct_sets(*as_arrays([*rows, [0]]))
    distinct = [part.tolist() for part in np.split(sets.items, sets.offsets[1:-1])]
    assert sorted(map(sorted, distinct)) == sorted(
        map(sorted, {*map(frozenset, [*rows, [0]])} - {frozenset()})
    )
    with crowding:
        found = component_roots(sets, threshold)
    assert_array_equal(found, first_rows(similar_pairs(distinct, threshold)))


@given(transactions(), thresholds, crowding, st.sampled_from([0, 400]))
def test_a_stream_has_the_components_of_brute_force(rows, threshold, crowding, patience):
    with crowding, patch.multiple(jaccard, _WORK_PER_ORDERING=patience, _STRIDE=64):
        graph = JaccardGraph(threshold)
        nodes, given_out = add(graph, rows)
    similar = similar_pairs(rows, threshold)
    expected = first_rows(similar)
    assert_array_equal(graph.components(nodes), expected)
    assert_array_equal(graph.resolve(given_out), expected)
    for row in range(0, len(rows), 29):
        assert given_out[row] == first_rows(similar[: row + 1, : row + 1])[row]
    sizes = np.bincount(expected[expected >= 0], minlength=len(rows))
    assert (graph.count, graph.largest) == (np.count_nonzero(sizes), sizes.max())
    assert_array_equal(graph.sizes(given_out), np.where(expected < 0, 0, sizes[expected]))


@given(transactions(), thresholds, st.lists(st.integers(0, 300), max_size=3))
def test_batches_saving_and_item_numbers_change_nothing(rows, threshold, cuts):
    graph, parts = JaccardGraph(threshold), []
    renamed = [[(item * 7919) % 1009 for item in row] for row in rows]
    for start, end in zip([0, *sorted(cuts)], [*sorted(cuts), len(rows)], strict=True):
        parts.append(add(graph, renamed[start:end], start))
        graph = JaccardGraph.from_state(unpack(pack(graph.to_state())))
    assert_array_equal(np.hstack(parts), add(JaccardGraph(threshold), rows))


@given(transactions(), thresholds, crowding, st.floats(0, 1), st.floats(0, 1))
def test_a_rebuild_is_exact_and_keeps_lasting_ids(rows, threshold, crowding, expiry, snapshot):
    cut = int(snapshot * len(rows))
    retained = np.flatnonzero(np.random.default_rng(0).random(cut) > expiry)
    old = JaccardGraph(threshold)
    old_nodes, _ = add(old, rows[:cut])
    nodes = old.nodes
    add(old, rows[cut:], cut)  # Must leave `nodes` as they were.
    kept, session_nodes = nodes.retain(old_nodes[retained])
    with crowding:
        graph = JaccardGraph.of(threshold, kept.renumbered(np.arange(500)[::-1]))
        later, _ = add(graph, [[499 - item for item in row] for row in rows[cut:]], cut)

    serials = [*retained, *range(cut, len(rows))]
    sets = [frozenset(row) for row in rows]
    survivors = {sets[serial] for serial in retained}
    ids = [sets.index(sets[at], 0 if sets[at] in survivors else cut) for at in serials]
    labels = first_rows(similar_pairs(rows, threshold)[np.ix_(serials, serials)])
    ids = np.array(ids, int)
    expected = [ids[labels == label].min() if label >= 0 else -1 for label in labels]
    assert_array_equal(graph.components(np.concatenate([session_nodes, later])), expected)
    assert graph.nodes.sets.weights.sum() == (labels >= 0).sum()
    expired = np.setdiff1d(np.arange(len(rows)), ids)
    assert (graph.resolve(expired) == -1).all()


@given(transactions(), thresholds, crowding)
def test_a_look_up_finds_the_lowest_component_and_joins_nothing(rows, threshold, crowding):
    cut = len(rows) * 2 // 3
    queries, query_of = distinct_sets(*as_arrays(rows[cut:]))
    with crowding:
        graph = JaccardGraph(threshold)
        add(graph, rows[:cut])
        found = np.append(graph.look_up(queries), -1)[query_of]
        nodes, _ = add(graph, rows[cut:], cut)
    similar = similar_pairs(rows, threshold)
    before = first_rows(similar[:cut, :cut])
    assert found.tolist() == [min(before[row], default=-1) for row in similar[cut:, :cut]]
    assert_array_equal(graph.components(nodes), first_rows(similar)[cut:])


@pytest.mark.parametrize("threshold", [0.5, 0.8])
@pytest.mark.parametrize("common", [0, 1, 8])
def test_pages_in_every_session_do_not_make_the_work_quadratic(common, threshold):
    count = 20_000
    graph = JaccardGraph(threshold)
    add(graph, [[*range(common), common + number] for number in range(count)])
    assert graph.count == (1 if common == 8 else count)
    assert graph._index.status["work"][0] < count**2 / 40


@pytest.mark.parametrize("threshold", [0, -0.1, 1.1, np.nan])
def test_a_threshold_out_of_range_is_refused(threshold):
    with pytest.raises(ValueError, match="threshold must be above 0"):
        JaccardGraph(threshold)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("T10I4D100K", [(9445, 489, 71_704), (55_046, 3803, 417), (73_431, 1834, 118)]),
        ("BMS-WebView-1", [(1406, 42, 58_130), (8905, 1143, 16_388), (17_744, 2548, 1533)]),
        ("Kosarak subset", [(11_740, 237, 57_917), (28_429, 801, 32_374), (46_497, 2051, 3210)]),
    ],
)
def test_public_sets_have_their_reference_components(public_data, name, counts):
    rows = read_transactions(public_data, name)
    sets, _ = distinct_sets(*as_arrays(rows))
    for threshold, expected in zip([0.4, 0.6, 0.8], counts, strict=True):
        sizes = np.bincount(component_roots(sets, threshold), sets.weights)
        assert ((sizes > 0).sum(), (sizes > 1).sum(), sizes.max()) == expected
    graph = JaccardGraph(0.8)
    add(graph, rows)
    assert (graph.count, graph.largest) == counts[2][::2]
