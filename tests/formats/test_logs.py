from ipaddress import ip_address, ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from consumers.files.read import read_chunks
from streamclust.errors import UserError
from streamclust.settings.input import InputSettings
from tests.formats.reading import (
    FIREFOX,
    TEN,
    decode,
    decode_one,
    lines,
    log_line,
    read,
    reasons_of,
    rows_of,
)

COMBINED = f' "https://a.example/" "{FIREFOX}"'


def test_a_combined_line_gives_every_field():
    row = decode_one(log_line("shop.example:443 203.0.113.9 - ann lee", "/p?q=1", 304, COMBINED))
    assert row == {
        **{"visitor": "ann lee", "user_id": "ann lee", "host": "shop.example:443", "url": "/p?q=1"},
        **{"user_agent": FIREFOX, "referrer": "https://a.example/", "status": 304, "time": TEN},
        **{"event": "", "event_id": "", "value": 0, "record": 0},
    }


@pytest.mark.parametrize("quote", ['\\"', "\\x22"])
def test_an_escaped_quote_leaves_the_agent_intact(quote):
    row = decode_one(log_line(rest=f' "-" "Fancy {quote}Browser{quote} \\\\" "-"'))
    assert row["user_agent"] == 'Fancy "Browser" \\'


@pytest.mark.parametrize(
    ("request_line", "url"),
    [
        ("GET /a", "/a"),
        ("GET /a b   HTTP/1.0", "/a b"),
        ('GET /a"b HTTP/2', '/a"b'),
        ("POST http://a.example/b HTTP/1.1", "http://a.example/b"),
        ("GET /caf\\xc3\\xa9 HTTP/1.1", "/café"),
        ("GET /caf\\xe9 HTTP/1.1", "/caf%E9"),
        ("-", ""),
    ],
)
def test_odd_requests_are_read(request_line, url):
    assert decode_one(f'h - - [05/Jan/2026:10:00:00 +0000] "{request_line}" 200 -')["url"] == url


@pytest.mark.parametrize(
    ("client", "address"),
    [
        ("2001:db8::1 - -", "2001:db8::1"),
        ("host.example frank -", "host.example"),
        ('203.0.113.9 - ""', "203.0.113.9"),
        ("203.0.113.9:5123 - -", "203.0.113.9"),
        ("[2001:db8::1]:5123 - -", "2001:db8::1"),
        ("10.0.0.1:80 192.168.0.7 - -", "192.168.0.7"),
        ("203.0.113.9, 10.0.0.1 - -", "203.0.113.9"),
        ('"-" 10.0.0.1 - -', "10.0.0.1"),
        ("Jan  5 10:00:00 web nginx[71]: 203.0.113.9 - -", "203.0.113.9"),
    ],
)
def test_the_client_is_found_whatever_surrounds_it(client, address):
    assert decode_one(log_line(client))["visitor"] == address


def test_agents_at_one_address_are_different_visitors():
    agents = [FIREFOX, "Other/1", FIREFOX]
    visitors = decode(*(log_line(rest=f' "-" "{agent}"') for agent in agents)).visitor.to_list()
    assert visitors[0] == visitors[2] != visitors[1]


def client_of(peer, forwarded_for, **settings):
    line = log_line(f"{peer} - -", rest=f' "-" "-" "{forwarded_for}"')
    return decode_one(line, **settings)["visitor"]


def test_a_trusted_proxy_in_the_chain_leaves_the_visitor_the_same():
    for settings in ({}, {"trusted_proxies": ["198.51.100.0/24"]}):
        assert client_of("10.0.0.1", "203.0.113.9", **settings) == "203.0.113.9"
        assert client_of("10.0.0.1", "203.0.113.9, 198.51.100.4", **settings) == "203.0.113.9"


def test_a_stranger_cannot_claim_another_address():
    assert client_of("203.0.113.9", "192.0.2.1") == "203.0.113.9"
    trusted = ["198.51.100.0/24"]
    assert (
        client_of("198.51.100.4", "192.0.2.1, 203.0.113.9", trusted_proxies=trusted)
        == "203.0.113.9"
    )


NETWORKS = [
    "198.51.100.0/24",
    "2001:db8:0:7::/64",
    "2001:db8::100/120",
    "10.0.0.0/8",
    "fc00::/7",
    "::1/128",
]
STRANGERS = [
    "198.51.101.0/24",
    "2001:db8::/116",
    "2001:db8:0:8::/64",
    "2001:db8:1::/112",
    "::2/127",
]
addresses = st.one_of([st.ip_addresses(network=network) for network in NETWORKS + STRANGERS])


@given(st.lists(addresses, min_size=2, max_size=5))
def test_the_client_is_the_last_address_outside_the_trusted_networks(chain):
    strangers = [hop for hop in chain if not any(hop in ip_network(each) for each in NETWORKS)]
    found = client_of(chain[-1], ", ".join(map(str, chain[:-1])), trusted_proxies=NETWORKS[:3])
    assert ip_address(found) == (strangers[-1] if strangers else chain[0])


@pytest.mark.parametrize(
    ("log_format", "line"),
    [
        (
            '$time_iso8601|$cookie_uid|$status|$uri$is_args$args|"$http_user_agent"',
            '2026-01-05T11:00:00+01:00|v|200|/p?q=1|"A \\"B\\""',
        ),
        (
            "$msec $time_local $http_x_forwarded_for $cookie_uid $status $uri $http_user_agent",
            '1767607200.000 05/Jan/2026:10:00:00 +0000 192.0.2.1, 10.0.0.1 v 200 /p?q=1 A "B"',
        ),
        (
            '%v:%p %h %t \\"%r\\" %>s %{uid}C \\"%{User-Agent}i\\" %D',
            'a.example:80 ::1 [05/Jan/2026:10:00:00 +0000] "GET /p?q=1" 200 v "A \\"B\\"" 9',
        ),
        (
            "%{%Y-%m-%d %T}t.%{msec_frac}t %{%z}t\\t%{uid}C\\t%U%q\\t%s\\t%{User-agent}i",
            '2026-01-05 11:00:00.000 +0100\tv\t/p?q=1\t200\tA \\"B\\"',
        ),
    ],
)
def test_a_custom_format_is_read_from_files_and_values(save, log_format, line):
    events = read(save(lines(line, "noise")), format=log_format)
    assert reasons_of(events) == {2: "malformed"}
    for row in (*rows_of(events), decode_one(line, format=log_format)):
        found = [row[name] for name in ("visitor", "time", "url", "status", "user_agent")]
        assert found == ["v", TEN, "/p?q=1", 200, 'A "B"']


def test_fields_that_touch_are_refused():
    with pytest.raises(UserError, match="nothing between status and uri"):
        decode(format="$status$uri")


def test_a_named_cookie_identifies_the_visitor_where_it_is_sent():
    settings = {"format": '$remote_addr $msec $uri "$http_cookie"', "cookie": "id"}
    events = decode(
        '::1 1767607200 / "sid=1; id=abc; x=2"', '::1 1767607200 / "id=undefined"', **settings
    )
    assert events.visitor.to_list() == ["abc", "::1"]


BALANCER = (
    '2026-01-05T10:00:00.000000Z lb {}:2817 - 0.1 0.1 0.1 200 200 1 2 "GET /p HTTP/1.1" "A b" - -'
)
SNOWPLOW = dict.fromkeys(range(131), "") | {1: "web", 3: "2026-01-05 10:00:00.000", 13: "192.0.2.1"}


@pytest.mark.parametrize(
    ("line", "address"),
    [
        ("h2 " + BALANCER.format("2001:db8::1"), "2001:db8::1"),
        (BALANCER.format("192.0.2.1"), "192.0.2.1"),
        ("2026-01-05 10:00:00 ::1 GET /p - 80 - 192.0.2.1 A+b - 200 0 0 15", "192.0.2.1"),
        (
            "2026-01-05\t10:00:00\tFRA2\t1\t192.0.2.1\tGET\td\t/p\t200\t-\tA%2520b" + "\t-" * 15,
            "192.0.2.1",
        ),
        ("\t".join((SNOWPLOW | {29: "/p", 77: "A b"}).values()), "192.0.2.1"),
    ],
)
def test_headerless_formats_are_recognised_in_files_and_values(save, line, address):
    for row in (*rows_of(read(save(line))), decode_one(line)):
        assert (row["time"], row["url"], row["user_agent"]) == (TEN, "/p", "A b")
        assert row["visitor"].startswith(f"{address}-")


W3C = lines(
    "#Software: Microsoft Internet Information Services 10.0",
    "#Fields: date time c-ip cs-uri-stem cs-uri-query cs(User-Agent)",
    "2026-01-05 10:00:00 192.0.2.1 /a x=1 A+b",
    "#Date: 2026-01-05 10:00:00",
    "#Fields: cs-uri-stem sc-status time date c-ip",
    "/b\\c 404 10:00:01 2026-01-05 192.0.2.2",
)


def test_a_w3c_log_may_change_its_fields(save):
    found = [
        (row["record"], row["time"], row["url"], row["status"]) for row in rows_of(read(save(W3C)))
    ]
    assert found == [(3, TEN, "/a?x=1", 0), (6, TEN + 1_000_000, "/b\\c", 404)]


def test_w3c_lines_give_the_same_events_as_values(save):
    path = save(W3C)
    values = [value for chunk in read_chunks(path, InputSettings()) for value in chunk.values()]
    for sent, read_here in zip(rows_of(decode(*values)), rows_of(read(path)), strict=True):
        assert sent | {"record": 0} == read_here | {"record": 0}


def test_a_request_cannot_forge_its_status():
    row = decode_one(log_line(url='/a\\" 200 1', status=400, rest=COMBINED))
    assert (row["url"], row["status"], row["user_agent"]) == ('/a" 200 1', 400, FIREFOX)


@pytest.mark.parametrize(
    "log_format", ["#Fields: time cs-uri-stem c-ip sc-status", "$msec $uri $remote_addr $status"]
)
def test_a_url_that_ends_in_a_comma_takes_no_other_field(log_format):
    row = decode_one("1767607200 /a, 192.0.2.1 200", format=log_format)
    assert (row["url"], row["visitor"], row["status"]) == ("/a,", "192.0.2.1", 200)
