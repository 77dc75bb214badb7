import json
import random
import signal
import time

import polars as pl
import pytest

from streamclust import Segmenter, shop
from streamclust.formats.values import ValueDecoder
from streamclust.runner.checks.fields import fields_of_json
from streamclust.runner.checks.observer import InputChecks
from streamclust.sessions.intake.filters import Intake
from streamclust.settings.loader import load_settings
from tests.daemon.test_follow import append, eventually, following

NOON = 1_767_614_400
WRONG_CASE = {"features.outcome.event": "Purchase"}


def traffic(count, **fields):
    """Views by many visitors. A field that is a function is given the event's number."""
    return [
        {"visitor_id": f"who{n % 97}", "timestamp": NOON + n, "url": f"/product/{n % 7}"}
        | {name: value(n) if callable(value) else value for name, value in fields.items()}
        for n in range(count)
    ]


def orders(count, **fields):
    return traffic(count, event="purchase", **fields)


def wrapped(events):
    return [{"@timestamp": NOON, "message": json.dumps(event)} for event in events]


def encoded(events):
    return [json.dumps(event).encode() + b"\n" for event in events]


class Watched:
    def __init__(self, changes=None):
        self.settings = load_settings(base=changes or {})
        self.checks = InputChecks(self.settings, Intake(self.settings))

    def send(self, events, batch=10_000):
        values = encoded(events)
        for at in range(0, len(values), batch):
            self.checks.observe(ValueDecoder(self.settings.input).decode(values[at : at + batch]))
            self.checks.note_fields(fields_of_json(values[at : at + batch]))
        return self

    def found(self, is_complete=True):
        return {it.check: it.message for it in self.checks.findings(is_complete=is_complete)}


@pytest.mark.parametrize(
    ("changes", "events", "check", "words"),
    [
        (WRONG_CASE, traffic(5) + orders(1), "outcome", "occur are 'purchase'"),
        ({"features.outcome.event": "purchse"}, traffic(30) + orders(1), "outcome", "'purchase'"),
        ({"features.outcome.event": "pageview"}, traffic(30), "outcome", "occur are 'page_view'"),
        (
            {"events.orders": "bookd"},
            traffic(30) + traffic(1, event="booked"),
            "outcome",
            "'booked'",
        ),
        ({"input.value": "sun"}, wrapped(traffic(30, suns=3)), "field", "are 'suns'"),
        ({"features.counters.c.event": "zap"}, traffic(600), "counter", "commonest event names"),
        ({"features.counters.c.page": "/products/*"}, traffic(99), "counter", "'/product/"),
        ({"features.counters.c.campaign": "sale"}, traffic(600), "counter", "no campaign names"),
        (
            {"features.outcome": {"event": "purchase", "page": "/product/1"}},
            traffic(600) + orders(1, url="/thanks"),
            "outcome",
            "not together",
        ),
        ({"input.user_id": "acount"}, traffic(30, account="k"), "field", "occur are 'account'"),
        ({"input.value": "data.sum"}, traffic(30, sum=3), "field", "occur are 'sum'"),
        ({"input.visitor": "visitr_id"}, traffic(30), "field", "occur are 'visitor_id'"),
        ({"input.referrer": "zap"}, traffic(600), "field", "all of 600 records. "),
        ({}, traffic(5) + orders(2, value="n/a!"), "bad_value", "2 outcome events"),
        ({}, traffic(300, event="pageLoad"), "no_views", "'pageLoad'. Add them"),
        ({}, traffic(300, event="heartbeat"), "no_views", "commonest names are 'heartbeat'"),
        ({}, traffic(300, event="page_view", url=None), "no_views", "input.page"),
        ({"filters.include": ["/shop/*"]}, traffic(300), "no_views", "all are left out"),
        ({}, traffic(400, visitor_id=lambda n: f"who{n * (n % 4 == 1)}"), "one_visitor", "75%"),
        ({}, traffic(300, timestamp=NOON), "equal_times", "2026-01-05T12:00:00Z"),
    ],
)
@pytest.mark.parametrize("batch", [40, 10_000])
def test_each_mistake_gets_one_line(changes, events, check, words, batch):
    found = Watched(changes).send(events, batch).found()
    assert list(found) == [check]
    assert words in found[check]
    assert "\n" not in found[check]
    assert "who" not in found[check]


@pytest.mark.parametrize(
    ("changes", "events"),
    [
        ({}, traffic(50, visitor_id="me", timestamp=NOON)),
        (shop.SETTINGS, traffic(100, url="/toys/product/1")),
        ({}, traffic(2000, url=None, event=lambda n: ("login", "search")[n % 2])),
        ({}, traffic(300) + traffic(2000, visitor_id="monitor", url="/robots.txt")),
        ({}, traffic(300) + traffic(50, event="pick_colour", value="blue")),
        ({"input.user_id": "account"}, traffic(100, account=None, accounts=1)),
        ({"input.user_id": "account, auto"}, traffic(600)),
    ],
)
def test_ordinary_input_gets_none(changes, events):
    assert Watched(changes).send(events).found() == {}


def test_the_generated_shop_gets_none_at_any_point(shop_lines):
    watched = Watched(shop.SETTINGS)
    for at in range(0, len(shop_lines), 100):
        assert watched.send(map(json.loads, shop_lines[at : at + 100])).found(False) == {}
    assert watched.found() == {}


def test_one_match_in_a_large_batch_counts_and_ends_the_finding():
    watched = Watched({"features.outcome.event": "purchase"}).send(traffic(5000))
    assert (list(watched.found()), watched.found(is_complete=False)) == (["outcome"], {})
    assert list(watched.send(traffic(5000)).found(is_complete=False)) == ["outcome"]
    assert watched.send(traffic(4321) + orders(1) + traffic(4000)).found() == {}


@pytest.mark.parametrize(("percent", "checks"), [(40, []), (60, ["one_visitor"])])
def test_a_visitor_s_share_is_sampled_from_many_large_batches(percent, checks):
    events = traffic(40_000, visitor_id=lambda n: f"v{n * (n % 100 >= percent)}")
    assert list(Watched().send(events, 2000).found()) == checks


def test_a_busy_site_s_first_second_is_not_taken_for_equal_times():
    assert Watched().send(traffic(2000, timestamp=int(time.time()))).found(False) == {}


def test_a_page_of_one_visitor_is_not_quoted():
    events = traffic(600) + traffic(9, visitor_id="ann", url="/account/ann-smith")
    found = Watched({"features.counters.own.page": "/accounts/*"}).send(events).found()
    assert "smith" not in found["counter"]


def test_endless_names_do_not_hide_a_common_one():
    names = traffic(20_000, event=lambda n: "purchase" if n % 100 == 7 else f"e{n}" * (n % 2))
    assert "'purchase'" in Watched(WRONG_CASE).send(names, 3000).found()["outcome"]


@pytest.mark.parametrize("seed", range(10))
def test_a_counter_is_reported_exactly_if_it_is_0_in_every_session(seed):
    choose = random.Random(seed).choice
    names, pages = [None, "page", "cart", "heartbeat", "purchase"], ["/a", "/A/", "/b/1", "/c"]
    events = traffic(600, url="/")
    events += traffic(6, event=lambda _: choose(names), url=lambda _: choose(pages))
    rules = [
        {"event": event, "page": page}
        for event in ([], "page_view", "page", "c*", "heartbeat")
        for page in ([], "/a", "/A/", "/b/*", "/c")
    ]
    changes = {"features.counters": {f"c{n}": rule for n, rule in enumerate(rules) if n}}
    changes |= {"pages.ignore_case": seed % 2 == 1, "pages.merge_slashes": seed % 3 == 1}
    segmenter = Segmenter(changes)
    sessions = pl.concat([segmenter.process(events), segmenter.finish()])
    totals = sessions["features"].struct.unnest().select(r"^c\d+$").sum().row(0, named=True)
    findings = Watched(changes).send(events).checks.findings(is_complete=True)
    assert {it.setting for it in findings} == {
        f"features.counters.{name}" for name, total in totals.items() if not total
    }


def test_a_segmenter_logs_each_finding_once_but_not_for_a_few_events(caplog):
    segmenter = Segmenter(WRONG_CASE | {"features.counters.zap.event": "zap"})
    segmenter.process(traffic(2) + orders(1))
    assert caplog.messages == []
    segmenter.process(traffic(300))
    segmenter.process(traffic(600)[300:])
    assert [message.split()[0] for message in caplog.messages] == ["features.outcome"]
    segmenter.finish()
    assert [message.split()[0] for message in caplog.messages[1:]] == ["features.counters.zap"]


def test_a_frame_s_columns_are_offered_for_a_field(caplog):
    segmenter = Segmenter({"input.user_id": "acount"})
    segmenter.process(pl.DataFrame(traffic(30, account="k")))
    segmenter.finish()
    assert "occur are 'account'" in caplog.text


def test_a_follower_logs_a_finding_once_and_its_gauge_ends_with_the_cause(tmp_path):
    append(tmp_path / "access.log", encoded(traffic(30) + orders(1)))
    with following(tmp_path, "features.outcome.event=Purchase") as (daemon, client):

        def gauge_is(value):
            return f'input_findings{{check="outcome"}} {value}' in client.get("/metrics").text

        eventually(lambda: gauge_is(1))
        append(tmp_path / "access.log", encoded(traffic(1, event="Purchase")))
        eventually(lambda: gauge_is(0))
        daemon.send_signal(signal.SIGTERM)
        assert daemon.stderr.read().count("occur are 'purchase'") == 1


def test_an_order_by_a_name_of_your_own_gives_no_finding():
    events = traffic(600) + traffic(1, event="Booked")
    assert not Watched({"events.orders": "booked"}).send(events).found()
