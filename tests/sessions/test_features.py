from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamclust.columns.durations import DAY, SECOND
from streamclust.formats.catalog.usual import Kind
from streamclust.sessions.features import Features
from streamclust.sessions.open_sessions import OpenSessions
from streamclust.settings import Settings
from streamclust.state.encoding import pack, unpack
from tests.sessions.naive import Hit, outlines
from tests.sessions.test_sessionizer import add, close_all

SHOP = Settings(
    features={"counters": {"products": {"page": "/p/*"}, "cart": {"event": ["add_*", "buy_now"]}}}
)


def new_shard():
    return OpenSessions(SHOP.sessions, Features(SHOP), None)


def describe(hits):
    shard = new_shard()
    add(shard, hits)
    sessions = close_all(shard)
    names = Features(SHOP).names
    return sessions, [dict(zip(names, row, strict=True)) for row in sessions.features]


def order(time, number, value, visitor="a"):
    return Hit(time, visitor, "/thanks", "purchase", value=value, kind=Kind.ORDER, order=number)


def test_a_shopping_trip_is_described_in_plain_units():
    sessions, [features] = describe(
        [
            Hit(0, "a", "/"),
            Hit(10 * SECOND, "a", "/p/1"),
            Hit(20 * SECOND, "a", "/p/1", "add_to_cart", value=5, kind=Kind.ACTION),
            Hit(30 * SECOND, "a", "/"),
            order(60 * SECOND, 1, 25)._replace(user="u1"),
        ]
    )
    expected = {"pages": 4, "distinct_pages": 3, "duration": 60, "dwell": 20, "revisits": 1}
    assert features.items() >= {**expected, "bounce": 0, "products": 1, "cart": 1}.items()
    assert outlines(sessions)[0][3] == ["/", "/p/1", "/", "/thanks"]
    assert sessions.rows[["events", "converted", "value"]].tolist() == [(5, True, 25)]
    assert sessions.users.to_list() == ["u1"]


def test_an_order_counts_once_for_its_visitor_even_days_later_and_after_a_restart():
    shard = new_shard()
    add(shard, [order(0, 7, 50), order(SECOND, 7, 50), order(0, 7, 9, "b"), order(1, 0, 1, "b")])
    assert sorted(close_all(shard).rows["value"]) == [10, 50]
    restarted = new_shard()
    restarted.restore(unpack(pack(shard.to_state())))
    add(restarted, [Hit(DAY, "a", "/thanks"), order(DAY + 1, 7, 50)])
    assert close_all(restarted).rows[["converted", "value"]].tolist() == [(False, 0)]


def obvious(hits):
    """The rules for views, bounces, dwell and money, as the manual states them."""
    views, loaded, orders = [], None, {}
    for index, hit in enumerate(hits):
        is_showing = bool(views) and views[-1].page == hit.page
        if hit.kind == Kind.VIEW:
            if not (is_showing and hit.time - loaded <= 10 * SECOND):
                views.append(hit)
            loaded = hit.time
        elif hit.kind in (Kind.ACTION, Kind.ORDER) and all(hit.page != it.page for it in views):
            views.append(hit)
            loaded = hit.time
        if hit.kind == Kind.ORDER:
            orders.setdefault(hit.order or -1 - index, hit.value)
    if not views:
        return None
    stays = [after.time - before.time for before, after in pairwise(views)]
    if (last := hits[-1].time - views[-1].time) >= SECOND:
        stays.append(last)
    has_action = any(hit.kind in (Kind.ACTION, Kind.ORDER, Kind.REQUEST) for hit in hits)
    pages = [view.page for view in views]
    return pages, {
        "pages": len(pages),
        "distinct_pages": len(set(pages)),
        "revisits": len(pages) - len(set(pages)),
        "dwell": np.mean(stays or [0]) / SECOND,
        "bounce": len(pages) == 1 and not has_action and hits[-1].time < 10 * SECOND,
        "converted": bool(orders),
        "value": sum(orders.values()),
    }


steps = st.tuples(
    st.sampled_from([1, SECOND // 2, SECOND, 4 * SECOND, 10 * SECOND, 11 * SECOND]),
    st.sampled_from(["/", "/p/1", "/p/2"]),
    st.sampled_from([Kind.VIEW, Kind.VIEW, Kind.ACTION, Kind.ORDER, Kind.REQUEST, Kind.AUTOMATIC]),
    st.integers(0, 2),
    st.integers(0, 99),
)


@settings(max_examples=400)
@given(st.lists(steps, min_size=1, max_size=12))
def test_features_equal_the_obvious_ones(steps):
    times = np.cumsum([0, *(step[0] for step in steps[1:])]).tolist()
    hits = [
        Hit(time, "a", page, kind.name if kind else "", value=value, kind=kind, order=number)
        for time, (_, page, kind, number, value) in zip(times, steps, strict=True)
    ]
    sessions, found = describe(hits)
    if (expected := obvious(hits)) is None:
        assert not found
        return
    [features], [row], (pages, figures) = found, sessions.rows, expected
    features |= {"converted": row["converted"], "value": row["value"]}
    assert outlines(sessions)[0][3] == pages
    assert {name: float(features[name]) for name in figures} == pytest.approx(
        {name: float(figure) for name, figure in figures.items()}
    )
