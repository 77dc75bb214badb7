"""The logs of proxies and CDNs, and the method and purpose of a request in every server's log."""

import codecs
import json
from pathlib import Path

import pytest

from streamclust.formats.events import METHODS
from streamclust.sessions.intake.filters import Intake
from streamclust.settings import Settings
from tests.formats.reading import FIREFOX, TEN, decode, lines, read, rows_of

CASES = Path(__file__).parents[1] / "cases"
TIME = "2026-01-05T10:00:00.000Z"
HAPROXY = "{}:5000 [05/Jan/2026:10:00:00.000] web~ app/s1 "
HTTP = '0/0/1/2/3 {} 1 - - ---- 1/1/0/0/0 0/0 {}"GET /a HTTP/1.1"'
ENVOY = f'[{TIME}] "{{}}" {{}} - 0 1 2 - "192.0.2.1" "{FIREFOX}" "id" "shop.example" "10.0.0.5:80"'
ISTIO = (
    f'[{TIME}] "{{}}" {{}} - via_upstream - "-" 0 1 2 1 "{{}}" "{FIREFOX}" "id" "shop.example" '
    '"10.0.0.5:80" outbound|80||shop 10.0.0.4:1 10.0.0.4:8443 {}:5000 - default'
)
MANAGER = (
    '[05/Jan/2026:10:00:00 +0000] {}200 - GET https shop.example "/a" [Client 192.0.2.1] '
    f'[Length 5] [Gzip -] {{}}"{FIREFOX}" "-"'
)
REALTIME = (
    "1767607200.000 192.0.2.1 {}0.002 200 1 GET https shop.example /a 1 FRA2-C1 id "
    f"d1.cloudfront.net 0.002 HTTP/2.0 IPv4 {FIREFOX.replace(' ', '%20')} - - - Hit - TLSv1.3 -"
)
GATEWAY = {
    **{"start_time": TIME, "method": "GET", "x-envoy-origin-path": "/a", "response_code": "200"},
    **{"x-forwarded-for": "192.0.2.1", "user-agent": FIREFOX, ":authority": "shop.example"},
    "downstream_remote_address": "10.0.0.9:5000",
}


def outline(events):
    assert not events.rejected
    return [
        (row["visitor"].split("-")[0], row["url"], row["status"], METHODS[method])
        for row, method in zip(rows_of(events), events.method, strict=True)
    ]


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("envoy", "envoy.log"),
        ("json", "envoy.jsonl"),
        ("haproxy", "haproxy.log"),
        ("cloudfront_realtime", "cloudfront_realtime.tsv"),
        ("proxy_manager", "proxy_manager.log"),
    ],
)
def test_a_sample_is_read_however_it_is_saved_or_sent(name, file, tmp_path):
    content, expected = (CASES / file).read_bytes(), outline(read(CASES / file))
    assert expected[0] in [(client, "/a", 200, "GET") for client in ("192.0.2.1", "203.0.113.9")]
    (path := tmp_path / file).write_bytes(
        codecs.BOM_UTF8 + b"\r\n" + content.replace(b"\n", b"\r\n\r\n")
    )
    shipped = [json.dumps({"log": line}) for line in content.decode().splitlines()]
    for settings in ({}, {"format": name.upper()}):
        assert outline(read(path, **settings)) == expected
        assert outline(decode(*content.splitlines(), **settings)) == expected
        assert outline(decode(*shipped, **settings)) == expected


@pytest.mark.parametrize(
    "line",
    [
        ENVOY.format("GET /a HTTP/2", 200),
        ISTIO.format("GET /a HTTP/2", 200, "192.0.2.1,10.0.0.8", "10.0.0.9"),
        ISTIO.format("GET /a HTTP/2", 200, "-", "192.0.2.1"),
        json.dumps(GATEWAY),
        MANAGER.format("MISS 502, 404 : 200 ", "[Sent-to a] "),
        MANAGER.format("- - ", "[Sent-to a] "),
        MANAGER.format("", ""),
        REALTIME.format("").replace(" ", "\t"),
        REALTIME.format("198.51.100.1 ").replace(" ", "\t"),
    ],
)
def test_the_variants_of_a_format_give_the_same_event(line, tmp_path):
    (path := tmp_path / "log").write_text(lines(line))
    for events in (decode(line), read(path)):
        assert outline(events) == [("192.0.2.1", "/a", 200, "GET")]
        assert (events.time[0], events.user_agent.text(0)) == (TEN, FIREFOX)
        assert events.host.text(0) == "shop.example"


def test_a_real_time_log_of_chosen_fields_is_read_by_their_names():
    events = decode(
        "1767607200.000\t192.0.2.1\t200\t/a", format="#Fields: timestamp c-ip sc-status cs-uri-stem"
    )
    assert outline(events) == [("192.0.2.1", "/a", 200, "")]


@pytest.mark.parametrize(
    "prefix", ["", "<134>Jan  5 10:00:00 198.51.100.7 haproxy[1]: ", f"{TIME} lb haproxy[1]: "]
)
@pytest.mark.parametrize("client", ["192.0.2.1", "2001:db8::1"])
def test_haproxy_gives_the_client_and_a_captured_agent(prefix, client):
    request = HTTP.format(200, f"{{shop.example|{FIREFOX}}} {{text/html}} ")
    events = decode(prefix + HAPROXY.format(client) + request + " 0/0/0/0/0 shop/TLSv1.3/AES")
    assert outline(events) == [(client, "/a", 200, "GET")]
    assert (events.time[0], events.user_agent.text(0)) == (TEN, FIREFOX)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (HAPROXY.format("192.0.2.1") + "0/0/5007 212 -- 0/0/0/0/3 0/0", "not_a_page"),
        (
            f'{TIME} lb 192.0.2.1:28 10.0.0.1:80 0.1 0.1 0.1 - - 82 305 "- - - " "-" - -',
            "not_a_page",
        ),
        (ENVOY.format("- - -", 0), "not_a_page"),
        (ISTIO.format("- - -", 0, "-", "192.0.2.1"), "not_a_page"),
        (HAPROXY.format("192.0.2.1") + HTTP.format(-1, ""), "failed"),
        (ENVOY.format("GET /a HTTP/2", 0), "failed"),
    ],
)
def test_a_tcp_connection_or_an_unanswered_request_is_counted_and_is_no_click(line, reason):
    clicks, _, dropped = Intake(Settings()).take(decode(line))
    assert (len(clicks), {key: count for key, count in dropped.items() if count}) == (
        0,
        {reason: 1},
    )


@pytest.mark.parametrize(
    ("value", "log_format"),
    [
        (
            {"ts": TEN, "request": {"remote_ip": "::1", "uri": "/", "method": "HEAD"}}
            | {"request.headers.Sec-Purpose": ["prefetch"]},
            "auto",
        ),
        (
            {"StartUTC": TIME, "ClientHost": "::1", "RequestPath": "/", "RequestMethod": "HEAD"}
            | {"request_Sec-Purpose": "prefetch"},
            "auto",
        ),
        (
            {"EdgeStartTimestamp": TIME, "ClientIP": "::1", "ClientRequestURI": "/"}
            | {"ClientRequestMethod": "HEAD", "RequestHeaders": {"sec-purpose": "prefetch"}},
            "auto",
        ),
        (GATEWAY | {"method": "HEAD", "sec-purpose": "prefetch"}, "auto"),
        (
            "2026-01-05 10:00:00 ::1 HEAD / prefetch",
            "#Fields: date time c-ip cs-method cs-uri-stem cs(Sec-Purpose)",
        ),
        (
            '::1 [05/Jan/2026:10:00:00 +0000] HEAD / "prefetch;prerender"',
            '%h %t %m %U "%{Sec-Purpose}i"',
        ),
        (
            f'::1 {TIME} HEAD / "prefetch"',
            '$remote_addr $time_iso8601 $request_method $uri "$http_sec_purpose"',
        ),
    ],
)
def test_every_server_gives_the_method_and_the_purpose(value, log_format):
    events = decode(value if isinstance(value, str) else json.dumps(value), format=log_format)
    assert (METHODS[events.method[0]], events.is_prefetch[0]) == ("HEAD", True)
