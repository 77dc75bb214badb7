"""The columns of `Events` that say how a request was made, and whose it is."""

import json

import pytest

from streamclust.formats.catalog import FORMATS
from streamclust.formats.events import METHODS
from tests.formats.reading import TEN, click, decode, log_line, reasons_of


def posthog(distinct_id, **properties):
    properties = {f"${name}": value for name, value in properties.items()}
    event = {"event": "x", "timestamp": TEN, "distinct_id": distinct_id, "properties": properties}
    return json.dumps(event)


def identity_of(value, **settings):
    events = decode(value, **settings)
    return events.visitor.text(0), events.user_id.text(0), bool(events.is_user_only[0])


def test_each_record_has_the_index_of_its_format():
    properties = json.dumps({"$device_id": "d", "$current_url": "/a"})
    embedded = json.dumps({"event": "x", "timestamp": TEN, "properties": properties})
    events = decode(click(), click(messageId="m"), embedded, log_line(), click(properties="{"))
    names = [FORMATS[index].name for index in events.format]
    assert names == ["", "Segment or RudderStack", "PostHog", "", ""]
    assert (events.visitor.text(2), events.url.text(2)) == ("d", "/a")


@pytest.mark.parametrize(
    ("value", "method"),
    [
        (log_line().replace("GET", "HEAD"), "HEAD"),
        (click(url="POST /a HTTP/2"), "POST"),
        (click(request="PUT /a HTTP/1.1"), "PUT"),
        (click(request_method="options"), "OPTIONS"),
        (click(method="email"), ""),
        (click(url="Post"), ""),
        (click(url="DELETE account"), ""),
    ],
)
def test_the_method_comes_from_its_field_or_the_request_line(value, method):
    assert METHODS[decode(value).method[0]] == method


def test_a_prefetch_is_known_by_any_of_its_headers():
    headers = {"http_sec_purpose": "prefetch;prerender", "purpose": "prefetch", "X-Moz": "Prefetch"}
    values = [click(**{name: text}) for name, text in headers.items()]
    events = decode(*values, click(purpose="billing"), click())
    assert events.is_prefetch.tolist() == [True, True, True, False, False]


def test_a_sequence_is_a_whole_number():
    events = decode(*(click(seq=each) for each in (7, "8.0", "12ab", None, 2**40 + 3)))
    assert events.sequence.tolist() == [7, 8, 0, 0, 3]


def test_settings_name_the_fields_of_every_role():
    roles = ["order_id", "device", "medium", "source", "campaign", "category"]
    record = click(my={role: role.upper() for role in roles} | {"n": 3, "verb": "POST"}, device="x")
    events = decode(record, sequence="my.n", method="my.verb", **{it: f"my.{it}" for it in roles})
    assert [getattr(events, role).text(0) for role in roles] == [role.upper() for role in roles]
    assert (events.sequence[0], METHODS[events.method[0]]) == (3, "POST")


@pytest.mark.parametrize(
    ("value", "identity"),
    [
        (click("v", user_id="u"), ("v", "u", False)),
        (click(None, user_id="u", ip="192.0.2.1"), ("u", "u", True)),
        (click(None, ip="192.0.2.1"), ("192.0.2.1", "", False)),
        (posthog("u"), ("u", "u", True)),
        (posthog("u", user_id="u"), ("u", "u", True)),
        (posthog("u", device_id="d"), ("d", "u", False)),
        (posthog("d", device_id="d"), ("d", "", False)),
        (posthog("a", device_id="d", is_identified=False), ("d", "", False)),
        (posthog("a", is_identified=False), ("a", "", False)),
        (posthog("a", user_id="u"), ("a", "u", False)),
        (posthog("$device:other", device_id="d"), ("d", "", False)),
        (posthog("$device:d"), ("d", "", False)),
    ],
)
def test_a_visitor_is_a_user_only_for_want_of_a_device(value, identity):
    assert identity_of(value) == identity
    among_others = decode(value, posthog("x", device_id="y"), click(None, user_id="z"))
    assert (among_others.visitor.text(0), among_others.is_user_only[0]) == identity[::2]


def test_a_visitor_that_the_settings_name_is_never_only_a_user():
    assert identity_of(click(user_id="u"), visitor="user_id") == ("u", "u", False)
    assert identity_of(posthog("u", device_id="d"), visitor="distinct_id") == ("u", "", False)


@pytest.mark.parametrize("placeholder", ["anonymous", "Guest", "UNKNOWN", False, 0, "0"])
def test_a_placeholder_is_nobodys_id(placeholder):
    assert identity_of(click(placeholder, ip="192.0.2.1")) == ("192.0.2.1", "", False)
    assert identity_of(click("v", user_id=placeholder)) == ("v", "", False)
    assert reasons_of(decode(posthog(placeholder))) == {0: "missing_field"}


def test_visitors_may_be_numbered_from_zero():
    assert decode(click(0), click(None, user_id=0), click(1)).visitor.to_list() == ["0", "0", "1"]


@pytest.mark.parametrize(
    ("peer", "forwarded_for", "settings", "client"),
    [
        ("162.158.1.1", "203.0.113.9", {}, "203.0.113.9"),
        ("2606:4700::1", "198.51.100.1, 203.0.113.9", {}, "203.0.113.9"),
        ("10.0.0.1", "198.51.100.1, 203.0.113.9, 172.70.2.2", {}, "203.0.113.9"),
        ("10.0.0.1", "203.0.113.9, 198.51.100.1", {}, "203.0.113.9"),
        ("198.51.100.1", "203.0.113.9", {}, "198.51.100.1"),
        ("162.158.1.1", None, {}, "162.158.1.1"),
        ("162.158.1.1", "203.0.113.9", {"trusted_proxies": []}, "162.158.1.1"),
        ("::ffff:162.158.1.1", "::FFFF:203.0.113.9", {}, "203.0.113.9"),
        ("::ffff:203.0.113.9", None, {}, "203.0.113.9"),
        ("[0:0:0:0:0:ffff:203.0.113.9]:443", None, {}, "203.0.113.9"),
        ("::ffff:1", None, {}, "::ffff:1"),
    ],
)
def test_the_client_is_found_behind_cloudflare_and_ipv6(peer, forwarded_for, settings, client):
    assert identity_of(click(None, ip=peer, xff=forwarded_for), **settings)[0] == client
