import json
import random
import re
import string
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from crawleruseragents import CRAWLER_USER_AGENTS_DATA
from hypothesis import given
from hypothesis import strategies as st

from streamclust.columns.distinct import Distinct
from streamclust.columns.strings import Strings
from streamclust.sessions.clicks import CHANNELS, DEVICES
from streamclust.sessions.intake.filters import Intake
from streamclust.sessions.intake.urls import MAX_PAGE_BYTES
from streamclust.settings import Settings
from tests.formats.reading import FIREFOX, TEN, click, decode


def new_intake(filters=None, key=None, **pages):
    return Intake(Settings(filters=filters or {}, pages=pages, privacy={"key": key}))


def named(taken, field):
    return taken.clicks.names.take(taken.clicks.rows[field].copy()).to_list()


def pages_of(*urls, **settings):
    events = decode(*(click(url=url) for url in urls))
    return named(new_intake({"enabled": False}, **settings).take(events), "page")


@pytest.mark.parametrize(
    ("url", "page"),
    [
        ("/p/1?token=secret#top", "/p/1"),
        ("/p#a?b", "/p"),
        ("/#/pricing?token=secret", "/#/pricing"),
        ("https://app.example?x=1#!/home", "/#!/home"),
        ("/app#/", "/app"),
        ("/#/callback#access_token=secret", "/#/callback"),
        ("/#/access_token=secret&state=1", "/"),
        ("/#/reset/aB3xK9mQ2pL7vN4z", "/#/reset/{id}"),
        ("/#/u/ann@example.org", "/#/u/{email}"),
        ("https://me:secret@shop.example:8443/p;jsessionid=1", "/p"),
        ("https://shop.example?x=/y", "/"),
        ("/go/http://other.example/p", "/go/http://other.example/p"),
        ("/caf%C3%A9%20bar", "/café bar"),
        ("/caf%E9%20bar", "/caf%E9 bar"),
        ("/a%2Fb%3F%0A%zz%", "/a%2Fb%3F%0A%zz%"),
        ("/o/123e4567-e89b-12d3-a456-426614174000/pay", "/o/{id}/pay"),
        ("/order-123E4567-E89B-12D3-A456-426614174000.html", "/order-{id}.html"),
        ("/u/507f191e810c19729de860ea", "/u/{id}"),
        ("/reset/Zk3xQ9-vB7mT2pLw8Rn4_Yc6Hd", "/reset/{id}"),
        ("/blog/the-10-best-4k-screens-of-2026", "/blog/the-10-best-4k-screens-of-2026"),
        ("/wiki/InternationalSpaceStation2", "/wiki/InternationalSpaceStation2"),
        ("507f191e810c19729de860ea", "507f191e810c19729de860ea"),
    ],
)
def test_a_url_becomes_its_pages_name(url, page):
    assert pages_of(url) == [page]


@pytest.mark.parametrize(
    ("url", "page"),
    [
        ("/unsubscribe/ann@example.org", "/unsubscribe/{email}"),
        ("/u/Ann.Lee+shop%40mail.example.co.uk/edit", "/u/{email}/edit"),
        ("/u/ann%252Bshop%2540example%252Eorg", "/u/{email}"),
        ("/u/%61%6E%6E%40%65%78.%6F%72%67", "/u/{email}"),
        ("/u/j%C3%BCrgen@m%C3%BCller.de,12345@163.com", "/u/{email},{email}"),
        ("/share/to%20o'neil@example.org%2Fnow", "/share/to {email}%2Fnow"),
        ("/" + "a/" * 250 + "annabel@example.org", "/" + "a/" * 250 + "{email}"),
        ("/u/ann@4x4.example", "/u/{email}"),
        ("mailto:ann@example.org", "mailto:{email}"),
        ("/login%3Femail=ann", "/login"),
        ("/login%253Fname%253Dann%2526next%253D/home", "/login"),
        ("/callback%23access_token%3Dabc", "/callback"),
        ("/cart%3Bjsessionid=1", "/cart"),
        ("/reset/aB3xK9mQ2pL7vN4z", "/reset/{id}"),
        ("/reset/k3j9x2m7q1w8e5r4.html", "/reset/{id}.html"),
        ("/reset/xKqPzRmWvTnLbYcD", "/reset/{id}"),
        ("/confirm-your-address-aB3xK9mQ2pL7vN4z", "/confirm-your-address-{id}"),
    ],
)
def test_what_may_tell_who_a_visitor_is_leaves_the_name(url, page):
    assert pages_of(url) == [page]


@pytest.mark.parametrize(
    "page",
    [
        "/img/logo@2x.png",
        "/img/logo@1.5x.min.webp",
        "/img/icon@dark.svg",
        "/@ann.lee/posts",
        "/@ann@mastodon.social",
        "/npm/vue@3.4.0-beta.one/dist",
        "/maps/place@52.37,4.89",
        "/tags/C%23/page=2",
        "/wiki/Who_Framed_Roger_Rabbit%3F",
        "/p/iPhone15ProMax256GB",
        "/p/WH1000XM4BLKUK2020",
        "/p/MZ-V8P1T0B-AM2021X",
        "/p/kindle-B07XJ8C8F5",
        "/p/ThinkPadX1CarbonGen11",
        "/docs/XMLHttpRequestUpload",
        "/wiki/Geschwindigkeitsbegrenzung",
    ],
)
def test_a_real_page_keeps_its_name(page):
    assert pages_of(page) == [page]


@pytest.mark.parametrize(
    ("alphabet", "length", "least"),
    [
        (string.ascii_letters + string.digits, 16, 0.97),
        (string.ascii_letters + string.digits + "-_", 16, 0.85),
        (string.ascii_letters + string.digits + "-_", 43, 0.97),
        (string.ascii_lowercase + string.digits, 16, 0.8),
    ],
)
def test_most_random_tokens_are_collapsed(alphabet, length, least):
    draw = random.Random(0).choices
    pages = pages_of(*("/r/" + "".join(draw(alphabet, k=length)) for _ in range(500)))
    assert pages.count("/r/{id}") >= least * len(pages)


def test_addresses_leave_kept_parameters_campaigns_and_event_names():
    url = "/s?q=ann%2Bx%40example.org&utm_campaign=for%20ann+x@example.org"
    events = decode(click(url=url, event="invited bob@example.org"), click(url="/s?q=a%2Bb@c"))
    taken = new_intake(keep_parameters=["q"]).take(events)
    assert named(taken, "page") == ["/s?q={email}", "/s?q=a%2Bb@c"]
    assert named(taken, "campaign") == ["for {email}", ""]
    assert named(taken, "event") == ["invited {email}", ""]
    assert b"example" not in taken.clicks.names.compact().data.tobytes()


def test_a_site_whose_pages_are_addresses_can_keep_them():
    assert pages_of("/list/dev@example.org", mask_emails=False) == ["/list/dev@example.org"]


@given(st.text(st.characters(codec="utf-8", min_codepoint=32, exclude_characters="/?#%\x7f")))
def test_escapes_are_decoded_as_python_made_them(text):
    assert pages_of(f"/{quote(text)}/", collapse_ids=False) == [f"/{text}/"]


def test_a_long_name_is_cut_between_characters():
    assert pages_of("/" + "é" * 9000) == ["/" + "é" * ((MAX_PAGE_BYTES - 1) // 2)]


def test_the_first_template_that_fits_names_the_page():
    templates = ["/p/new", "/p/{id}", "/{lang}/a.{kind}"]
    urls = "/p/new", "/p/7/", "/p/7/reviews", "/de/a.html", "/de/axhtml"
    expected = ["/p/new", "/p/{id}", "/p/7/reviews", "/{lang}/a.{kind}", "/de/axhtml"]
    assert pages_of(*urls, templates=templates) == expected


def test_spellings_of_a_page_are_merged_on_request():
    urls = "/About", "/about/", "//about/index.html", "/", "/Default.aspx", "/reindex.html", "/a#/b"
    assert pages_of(*urls) == list(urls)
    merged = pages_of(*urls, ignore_case=True, merge_slashes=True, keep_routes=False)
    assert merged == ["/about"] * 3 + ["/", "/", "/reindex.html", "/a"]


def test_only_a_server_that_ignores_case_has_its_paths_in_lower_case():
    def request(path, **more):
        return json.dumps({"cs-uri-stem": path, "c-ip": "192.0.2.1", "time": TEN, **more})

    events = decode(
        *(request(path) for path in ("/Cart", "/P/7", "/Admin/x", "/r/xKqPzRmWvTnLbYcD")),
        request("/Cart", **{"x-edge-location": "LHR"}),
    )
    taken = new_intake({"exclude": ["/Admin/*"]}, templates=["/P/{id}"]).take(events)
    assert named(taken, "page") == ["/cart", "/P/{id}", "/r/{id}", "/Cart"]
    assert named(new_intake(ignore_case=False).take(events), "page")[0] == "/Cart"


def test_only_the_named_parameters_are_kept_and_in_one_order():
    urls = "/s?page=2&token=x&q=a", "/s?q=a&page=2", "/s?faq=1"
    assert pages_of(*urls, keep_parameters=["q", "page"]) == ["/s?q=a&page=2"] * 2 + ["/s"]


def test_the_host_can_be_part_of_the_name():
    events = decode(
        click(url="https://www.A.example/p"), click(url="/p", host="a.example:80"), click()
    )
    assert named(new_intake(keep_host=True).take(events), "page") == ["a.example/p"] * 2 + ["/"]


TRAFFIC = [
    click(url="/a.CSS?v=1"),
    click(url="/js"),
    click(status=302),
    click(status=304),
    click(status=500),
    click(url="/a.png", user_agent="Mozilla/5.0 (compatible; Googlebot/2.1)"),
    click(url="/a.png", event="download", user_agent=FIREFOX),
    click(url="/admin/users"),
]


def test_the_default_filters_count_each_record_once():
    taken = new_intake().take(decode(*TRAFFIC))
    assert taken.rows.tolist() == [1, 3, 6, 7]
    assert taken.dropped == {"static": 1, "redirect": 1, "failed": 1, "crawler": 1}
    assert "/a.CSS" not in taken.clicks.names.to_list()


def test_with_filters_off_only_the_patterns_apply():
    assert not new_intake({"enabled": False}).take(decode(*TRAFFIC)).dropped
    filters = {"enabled": False, "include": ["/a*"], "exclude": ["/admin/*", "*.CSS"]}
    taken = new_intake(filters).take(decode(*TRAFFIC, click(url=None, event="buy")))
    assert (taken.rows.tolist(), taken.dropped) == ([5, 6, 8], {"excluded": 6})


def test_every_example_of_the_crawler_list_is_a_crawler():
    agents = [
        agent
        for crawler in CRAWLER_USER_AGENTS_DATA
        for agent in crawler["instances"]
        if re.search(crawler["pattern"], agent.strip().split("Build/AP3A")[0])
    ]
    taken = new_intake().take(decode(*(click(user_agent=agent) for agent in agents)))
    assert taken.dropped == {"crawler": len(agents)}


def test_settings_add_to_and_overrule_the_crawler_list():
    events = decode(click(user_agent="okhttp/4.12"), click(user_agent="OurMonitor/1"))
    intake = new_intake({"human_agents": ["okhttp"], "bot_agents": ["OurMonitor"]})
    assert (new_intake().take(events).rows.tolist(), intake.take(events).rows.tolist()) == (
        [1],
        [0],
    )


def test_page_views_have_no_event_name():
    events = decode(*(click(event=name) for name in ("$pageview", "Page Viewed", None, "buy")))
    assert named(new_intake().take(events), "event") == ["", "", "", "buy"]


def test_equal_event_ids_have_equal_hashes():
    events = decode(*(click(event_id=each) for each in ("a", "b", "a", None)))
    first, second, third, none = new_intake().take(events).clicks.rows["event_id"]
    assert first == third != second != none == 0


@pytest.mark.parametrize(
    ("agent", "device"),
    [
        (FIREFOX, "desktop"),
        ("Mozilla/5.0 (iPhone; CPU iPhone OS 18_5 like Mac OS X) Mobile/15E148", "mobile"),
        ("Mozilla/5.0 (Linux; Android 14; Pixel 8) Chrome/126.0 Mobile Safari/537.36", "mobile"),
        ("Mozilla/5.0 (Linux; Android 14; SM-X710) Chrome/126.0 Safari/537.36", "tablet"),
        ("Mozilla/5.0 (iPad; CPU OS 17_5 like Mac OS X) Mobile/15E148", "tablet"),
        (None, "unknown"),
    ],
)
def test_the_device_is_told_from_the_agent(agent, device):
    [row] = new_intake().take(decode(click(user_agent=agent))).clicks.rows
    assert DEVICES[row["device"]] == device


@pytest.mark.parametrize(
    ("url", "referrer", "channel"),
    [
        ("/", None, "direct"),
        ("/", "https://www.google.co.uk/", "search"),
        ("/", "https://mail.google.com/", "email"),
        ("/", "https://docs.google.com/", "referral"),
        ("/", "https://l.facebook.com/l.php", "social"),
        ("/", "https://notfacebook.com/", "referral"),
        ("/", "https://blog.own.example/", "direct"),
        ("https://shop.co.uk/", "https://www.shop.co.uk/p", "direct"),
        ("https://shop.co.uk/", "https://other.co.uk/p", "referral"),
        ("/", "https://www.paypal.com/", "direct"),
        ("/", "https://checkout.stripe.com/c/pay", "direct"),
        ("/", "https://accounts.google.com/", "direct"),
        ("/#/home?utm_medium=email", None, "email"),
        ("/?gclid=1", "https://www.google.com/", "paid"),
        ("/?utm_source=google&utm_medium=CPC", None, "paid"),
        ("/?utm_source=weekly&utm_medium=email", "https://t.co/x", "email"),
        ("/?utm_source=instagram", None, "social"),
    ],
)
def test_the_channel_is_told_from_tags_and_referrer(url, referrer, channel):
    [row] = (
        new_intake(own_hosts=["own.example"])
        .take(decode(click(url=url, referrer=referrer)))
        .clicks.rows
    )
    assert CHANNELS[row["channel"]] == channel


def test_the_campaign_is_decoded():
    events = decode(click(url="/?a=1&utm_campaign=spring+sale%21#x"), click())
    assert named(new_intake().take(events), "campaign") == ["spring sale!", ""]


def test_a_key_replaces_every_id():
    intake, events = (
        new_intake(key="secret"),
        decode(click("ann", user_id="ann@a.example"), click("bob")),
    )
    taken = intake.take(events)
    assert named(taken, "visitor") == [intake.visitor_name("ann"), intake.visitor_name("bob")]
    assert named(taken, "user") == [intake.visitor_name("ann@a.example"), ""]
    assert b"ann" not in taken.clicks.names.data.tobytes()
    assert new_intake(key="other").visitor_name("ann") not in ("ann", intake.visitor_name("ann"))
    assert new_intake().visitor_name("ann") == "ann"


def test_a_click_is_the_same_alone_in_a_batch_and_on_any_thread():
    def described(values):
        clicks = intake.take(decode(*values)).clicks
        return [clicks.take(slice(at, at + 1)).compact() for at in range(len(clicks))]

    intake = new_intake()
    values = [*TRAFFIC, click("/js", "/?utm_campaign=v&gclid=1", referrer="https://t.co/", value=2)]
    with ThreadPoolExecutor(4) as threads:
        alone = [
            each
            for found in threads.map(described, ([value] for value in values))
            for each in found
        ]
    for one, other in zip(alone, described(values), strict=True):
        assert (one.rows.tolist(), one.names.to_list()) == (
            other.rows.tolist(),
            other.names.to_list(),
        )


@given(st.lists(st.text("ab\0", max_size=40) | st.sampled_from(["", "a" * 17, "a" * 16 + "b"])))
def test_distinct_texts_are_numbered_in_order_of_appearance(texts):
    column = Distinct.of(Strings.of(texts))
    assert column.to_list() == list(dict.fromkeys(texts))
    assert column.texts.take(column.codes).to_list() == texts
