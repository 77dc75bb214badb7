"""What a site's owner would count, on inputs that naive counting gets wrong."""

import json
from pathlib import Path

import pytest

from streamclust import Segmenter
from tests.formats.reading import FIREFOX, TEN, log_line
from tests.replay.running import click, read_lines, replay, summary_in

CASES = Path(__file__).parents[1] / "cases"
AGENT = f' "-" "{FIREFOX}"\n'


@pytest.fixture
def sessions_of(tmp_path):
    def replayed(lines, *settings):
        if isinstance(lines, str):
            lines = [(CASES / lines).read_bytes()]
        options = [word for setting in settings for word in ("--set", setting)]
        out = replay(lines, tmp_path / "out", "--sessions-only", *options)
        return sorted(read_lines(out / "sessions.jsonl"), key=lambda row: row["start"])

    return replayed


def pages_in(sessions):
    return [session["pages"] for session in sessions]


@pytest.mark.parametrize(
    ("case", "pages"),
    [
        ("access_methods.log", [["/a"]]),
        ("access_ranges.log", [["/film"]]),
        ("access_next_images.log", [["/shoes"]]),
        ("access_android_build.log", [["/a"]] * 3),
        ("iis_letter_case.log", [["/shop/cart.aspx"] * 2]),
    ],
)
def test_only_documents_that_people_asked_for_are_pages(sessions_of, case, pages):
    assert pages_in(sessions_of(case)) == pages


def test_each_request_that_is_no_view_is_counted_under_its_reason(sessions_of, tmp_path):
    [session] = sessions_of("access_methods.log")
    summary = summary_in(tmp_path / "out")
    assert summary["dropped"] == {"static": 4, "not_a_page": 1}
    assert (session["events"], session["features"]["bounce"]) == (2, 0)


def test_with_filters_off_every_request_is_in_a_session(sessions_of):
    [session] = sessions_of("access_methods.log", "filters.enabled=false")
    assert session["events"] == 7


def test_spellings_of_a_page_are_one_with_a_setting(sessions_of):
    assert pages_in(sessions_of("page_spellings.jsonl", "pages.merge_slashes=true")) == [
        ["/about"] * 3
    ]


def test_a_payment_page_refers_nobody(sessions_of):
    assert [row["channel"] for row in sessions_of("payment_return.jsonl")] == ["paid", "direct"]


def test_a_post_alone_makes_no_session_unless_it_is_the_outcome(sessions_of, tmp_path):
    post = [log_line(url="/subscribe", status=303, rest=AGENT).replace("GET", "POST").encode()]
    assert not sessions_of(post)
    assert summary_in(tmp_path / "out")["dropped"] == {"no_view": 1}
    [session] = sessions_of(post, "features.outcome.page=/subscribe")
    assert session["converted"]


def test_a_prefetch_is_no_view(sessions_of):
    lines = [click("a", TEN), click("a", TEN + 1, "/next", http_sec_purpose="prefetch;prerender")]
    assert pages_in(sessions_of(lines)) == [["/"]]


def test_a_table_with_a_price_on_each_row_is_worth_its_purchases(sessions_of):
    table = """event_time,event_type,product_id,price,user_id
        2026-01-05 10:00:00,view,17,30.5,8
        2026-01-05 10:00:20,view,18,99,8
        2026-01-05 10:00:40,cart,17,30.5,8
        2026-01-05 10:01:00,purchase,17,30.5,8
        2026-01-05 10:02:00,refund,17,30.5,8"""
    [session] = sessions_of([table.encode()])
    assert (session["pages"], session["converted"], session["value"]) == (["17", "18"], True, 30.5)


def test_a_purchase_sent_twice_counts_once(sessions_of):
    order = {"event": "purchase", "order_id": "T1", "value": 50}
    [session] = sessions_of([click("a", TEN, **order), click("a", TEN + 60_000_000, **order)])
    assert session["value"] == 50


def test_input_without_pages_takes_event_names_as_pages(sessions_of):
    names = "open_app", "heartbeat", "play_song"
    lines = [click("a", TEN + at, None, event=name) for at, name in enumerate(names)]
    assert pages_in(sessions_of(lines)) == [["open_app", "play_song"]]


def test_settings_overrule_what_a_name_means(sessions_of):
    names = "page_view", "scroll", "Debug Info", "booking"
    lines = [click("a", TEN + at, event=name, value=5) for at, name in enumerate(names)]
    [session] = sessions_of(lines, "events.ignore=debug*", "events.orders=booking")
    assert (session["events"], session["value"]) == (3, 5)
    assert sessions_of(lines[:2])[0]["features"]["bounce"]
    assert not sessions_of(lines[:2], "events.actions=scroll")[0]["features"]["bounce"]


@pytest.mark.parametrize(
    ("fields", "device", "channel"),
    [
        ({"device_type": "Mobile", "medium": "cpc", "utm_source": "google"}, "mobile", "paid"),
        ({"device_type": "iPad", "user_agent": FIREFOX, "medium": "organic"}, "desktop", "search"),
        ({"device_type": "iPad", "medium": "(none)", "utm_source": "(direct)"}, "tablet", "direct"),
        ({"medium": "referral", "utm_source": "m.facebook.com"}, "unknown", "social"),
        ({"medium": "referral", "utm_source": "shop.example"}, "unknown", "direct"),
        ({"medium": "referral", "utm_source": "paypal.com"}, "unknown", "direct"),
        ({"medium": "referral", "utm_source": "<Other>"}, "unknown", "referral"),
        ({"medium": "email", "url": "/?gclid=1"}, "unknown", "paid"),
    ],
)
def test_a_formats_own_fields_give_what_the_url_and_agent_do_not(fields, device, channel):
    segmenter = Segmenter()
    segmenter.process([json.loads(click("a", TEN, "https://www.shop.example/")) | fields])
    assert segmenter.finish().select("device", "channel").rows() == [(device, channel)]


@pytest.mark.parametrize(
    ("total", "settings", "value"),
    [("note", (), 30), ("revenue", (), 33), ("paid", ("input.value=paid",), 33)],
)
def test_an_order_with_a_row_for_each_product_counts_in_full_once(
    sessions_of, total, settings, value
):
    header = f"time,user_id,event_type,product_id,price,order_id,{total}\n"
    order = "1767607240,u,purchase,hat,10,o1,33\n1767607240,u,purchase,scarf,20,o1,33\n"
    table = header + "1767607200,u,view,hat,10,,\n" + order + order.replace("240", "299")
    assert [it["value"] for it in sessions_of([table.encode()], *settings)] == [value]
