"""The route for scripts in a page gives the public audiences of an anonymous id, and no more."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from streamclust.columns.threads import on_a_thread
from streamclust.engine.inputs import Define
from streamclust.errors import UserError
from streamclust.settings.loader import load_settings
from streamclust.visitors.audiences import Definition
from tests.daemon.http.audiences import EVERYONE, SHOPPERS, deployed, with_audiences
from tests.daemon.http.daemons import daemon, new_service, step, visitor_path
from tests.daemon.http.groups import url_of
from tests.report.conftest import browser  # noqa: F401

SHOP = {"origin": "https://shop.example"}
LISTED = "server.public_origins=https://shop.example"
USERS = ("kim", "lee", "max", "sam")


@pytest.fixture(scope="module")
def group():
    with deployed(with_audiences(LISTED, "server.token=secret")) as group:
        yield group


def ask(client, visitor, headers=SHOP, method="GET"):
    return client.request(method, f"/v1/public/audiences/{quote(visitor, '')}", headers=headers)


def as_sent(response):
    headers = [header for header in response.headers.raw if header[0] != b"date"]
    return response.status_code, headers, response.content


def test_every_instance_gives_the_public_audiences_of_a_look_up(group):
    def by_look_up(visitor):
        found = group.clients["active"].get(visitor_path(visitor), auth=("", "secret")).json()
        return {"audiences": [name for name in found.get("audiences", ()) if name != "private"]}

    visitors = [visitor for visitor in EVERYONE if visitor not in USERS]
    expected = list(map(by_look_up, visitors))
    assert {len(it["audiences"]) for it in expected} == {0, 1, 2}
    with ThreadPoolExecutor(8) as pool:
        for client in group.clients.values():
            answers = pool.map(ask, [client] * len(visitors), visitors)
            assert [answer.json() for answer in answers] == expected


def test_a_user_or_an_unknown_id_gets_the_very_answer_of_a_visitor_in_no_audience(group):
    for user in USERS:
        found = group.clients["active"].get(visitor_path(user), auth=("", "secret")).json()
        assert "carts" in found["audiences"]
        assert (found["visitor_id"] == user) == (user in ("max", "sam"))
    expected = as_sent(ask(group.clients["active"], "phone"))
    assert expected[::2] == (200, b'{"audiences":[]}')
    for client in group.clients.values():
        for name in (*USERS, "nobody", "", "\0", "left\n", "x" * 10_000):
            assert as_sent(ask(client, name)) == expected, name


def test_a_change_of_public_counts_at_once_and_ids_are_raw_under_a_privacy_key():
    service = with_audiences(LISTED, "privacy.key=0123456789abcdef0123456789abcdef")
    with daemon(service) as client:
        for public, audiences in (True, ["carts", "new"]), (False, ["carts"]):
            step(service, Define({"new": Definition("visits = 1", public=public)}))
            assert ask(client, "left").json() == {"audiences": audiences}
        for name in (*USERS, service.stored_name("left")):
            assert ask(client, name).json() == {"audiences": []}


def test_only_the_shard_of_the_id_is_asked(group, monkeypatch):
    for visitor in (*USERS, "nobody", *SHOPPERS[:3]):
        expected, home = as_sent(ask(group.clients["active"], visitor)), group.home(visitor)
        with monkeypatch.context() as patch:
            entry = group.services["standby"]
            owners = [url if n == home else None for n, url in enumerate(entry.directory.shards)]
            patch.setattr(entry, "directory", entry.directory._replace(learner=None, shards=owners))
            for number in group.shards.keys() - {home}:
                patch.setattr(group.shards[number], "shard", None)
            assert as_sent(ask(group.clients["standby"], visitor)) == expected


def test_an_error_tells_nothing_of_the_group_or_of_who_is_known(group, monkeypatch):
    monkeypatch.setattr(group.whole.status, "not_ready", "the broker at kafka-1 is away")
    for service in group.services.values():
        monkeypatch.setattr(service, "directory", service.directory._replace(shards=(None,) * 4))
    answers = [ask(client, name) for client in group.clients.values() for name in ("left", "who")]
    assert all(as_sent(answer) == as_sent(answers[0]) for answer in answers)
    assert (answers[0].status_code, answers[0].json()) == (503, {"detail": "try again later"})
    assert answers[0].headers["access-control-allow-origin"] == SHOP["origin"]


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"authorization": "Bearer secret"},
        {"origin": "null"},
        {"origin": "http://shop.example"},
        {"origin": "https://shop.example:8443"},
        {"origin": "https://shop.example.other.example"},
        {"origin": "https://other.example", "host": "shop.example"},
        {"sec-fetch-site": "cross-site", "host": "shop.example"},
        {"sec-fetch-site": "same-origin", "host": "rebound.example"},
    ],
)
def test_an_origin_that_is_not_listed_is_refused(group, headers):
    response = ask(group.clients["active"], "left", headers)
    assert response.status_code == 403
    assert "access-control-allow-origin" not in response.headers


def test_a_listed_site_may_ask_through_its_own_proxy(group):
    headers = {"host": "shop.example", "sec-fetch-site": "same-origin"}
    assert ask(group.clients["active"], "left", headers).json() == {"audiences": ["carts"]}


def test_a_listed_origin_gets_this_route_uncached_and_nothing_else(group):
    client = group.clients["active"]
    headers = ask(client, "left").headers
    assert (headers["cache-control"], headers["vary"]) == ("no-store", "Origin")
    assert "access-control-allow-credentials" not in headers
    for method in ("POST", "PUT", "DELETE"):
        assert ask(client, "left", method=method).status_code == 405
    for path in ("/", "/metrics", "/v1/visitors/left", "/v1/public/audiences", "/v1/segments"):
        assert client.get(path, headers=SHOP).status_code == 403
    assert ask(client, "../../visitors/left").json() == {"audiences": []}
    paths = client.get("/openapi.json", auth=("", "secret")).json()["paths"]
    assert paths["/v1/public/audiences/{id}"]["get"]["security"] == []


def test_the_route_is_off_by_default():
    with daemon(new_service()) as client:
        assert ask(client, "left").status_code == 403
        assert ask(client, "left", {}).status_code == 404


def test_origins_are_read_as_a_browser_writes_them():
    given = '["HTTPS://Shop.example:443/", "http://localhost:3000", "https://bücher.example", ""]'
    settings = load_settings(environment={"STREAMCLUST_SERVER_PUBLIC_ORIGINS": given})
    assert settings.server.public_origins == (
        *("https://shop.example", "http://localhost:3000", "https://xn--bcher-kva.example"),
    )


@pytest.mark.parametrize(
    "origin",
    ["*", "null", "shop.example", "https://*.example", "https://a.example/b", "https://a:99999"],
)
def test_what_is_not_an_origin_is_refused(origin):
    with pytest.raises(UserError, match=r"server\.public_origins: expected origins such as"):
        load_settings(pairs=[f"server.public_origins={origin}"])


@contextmanager
def site():
    """The origin of a web server whose every page is a hidden banner."""

    class Banner(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()
            self.wfile.write(b'<p id="banner" hidden>Free delivery today</p>')

    with ThreadingHTTPServer(("127.0.0.1", 0), Banner) as server:
        on_a_thread(lambda: server.serve_forever(0.01))
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_the_script_in_the_docs_shows_a_banner_on_a_listed_origin_only(browser):  # noqa: F811
    docs = (Path(__file__).parents[3] / "docs/flags.md").read_text(encoding="utf-8")
    [script] = re.findall(r'<script type="module">(.*?)</script>', docs, re.DOTALL)
    status_of = "([url, headers]) => fetch(url, {headers}).then(it => it.status, it => it.name)"
    with (
        site() as listed,
        site() as other,
        daemon(with_audiences(f"server.public_origins={listed}")) as client,
        browser.new_context() as context,
    ):
        page, url = context.new_page(), url_of(client)
        script = script.replace("https://audiences.shop.example", url)
        script = script.replace("likely_buyers", "carts")

        def open_as(visitor, origin):
            page.goto(origin)
            page.evaluate("id => localStorage.setItem('visitor_id', id)", visitor)
            page.evaluate(f"async () => {{ try {{ {script} }} catch {{}} }}")
            return page.locator("#banner")

        expect(open_as("a?b#c", listed)).to_be_visible()
        expect(open_as("phone", listed)).to_be_hidden()
        # A header of the page's own makes the browser ask for permission first.
        traced = [f"{url}/v1/public/audiences/left", {"traceparent": "1"}]
        assert page.evaluate(status_of, traced) == 200
        assert page.evaluate(status_of, [f"{url}/v1/visitors/left", {}]) == "TypeError"
        expect(open_as("a?b#c", other)).to_be_hidden()
        for request in traced, [traced[0], {}]:
            assert page.evaluate(status_of, request) == "TypeError"
