from hypothesis import given
from hypothesis import strategies as st

from streamclust.columns.durations import SECOND
from streamclust.sessions.features import Features
from streamclust.sessions.open_sessions import OpenSessions
from streamclust.settings.features import FeatureSettings
from streamclust.settings.sessions import SessionSettings
from tests.sessions.naive import Hit, outlines
from tests.sessions.test_sessionizer import add

SHOP = FeatureSettings(
    counters={"products": {"page": "/p/*"}, "cart": {"event": ["add_*", "buy_now"]}},
    outcome={"event": "purchase"},
)


def describe(hits):
    features = Features(SHOP)
    shard = OpenSessions(SessionSettings(), features, None)
    add(shard, hits)
    [sessions] = shard.close_all(0)
    return sessions, dict(zip(features.names, sessions.features[0], strict=True))


def test_a_shopping_trip_is_described_in_plain_units():
    sessions, features = describe(
        [
            Hit(0, "a", "/"),
            Hit(10 * SECOND, "a", "/p/1"),
            Hit(20 * SECOND, "a", "/p/1", "add_to_cart", value=5),
            Hit(30 * SECOND, "a", "/"),
            Hit(60 * SECOND, "a", "/thanks", "purchase", user="u1", value=25),
        ]
    )
    expected = {"pages": 4, "distinct_pages": 3, "duration": 60, "dwell": 20, "revisits": 1}
    assert features.items() >= {**expected, "bounce": 0, "products": 1, "cart": 1}.items()
    assert outlines(sessions)[0][3] == ["/", "/p/1", "/", "/thanks"]
    assert sessions.rows[["events", "converted", "value"]].tolist() == [(5, True, 25)]
    assert sessions.users.to_list() == ["u1"]


def test_one_event_without_a_page_is_a_bounce_with_no_pages():
    _, features = describe([Hit(0, "a", "", "identify")])
    assert (features["bounce"], features["pages"], features["dwell"]) == (1, 0, 0)


@given(st.lists(st.sampled_from(["/", "/p/1", "/p/2", "/p.x"]), min_size=1, max_size=30))
def test_page_counts_equal_the_obvious_ones(pages):
    _, features = describe([Hit(time, "a", page) for time, page in enumerate(pages)])
    assert features["distinct_pages"] == len(set(pages))
    assert features["revisits"] == len(pages) - len(set(pages))
    assert features["products"] == sum(page.startswith("/p/") for page in pages)
