"""The read token reads everything and changes nothing, on every instance."""

import re
from contextlib import contextmanager

import httpx
import pytest
from fastapi import Request

from streamclust.daemon.http.access import may_change
from streamclust.daemon.http.app import create_app
from streamclust.daemon.http.peer_queries import PEER_QUERIES, is_active
from streamclust.daemon.http.peers import NotActive
from streamclust.daemon.http.server import bind, serve, serve_app
from streamclust.daemon.http.standing_queries import STANDING_QUERIES
from streamclust.errors import UserError
from streamclust.runner.service import Directory
from streamclust.state.encoding import pack
from tests.cli.test_commands import invoke
from tests.daemon.http.audiences import deployed, with_audiences
from tests.daemon.http.daemons import new_service
from tests.daemon.http.groups import standby, url_of

TOKENS = ("server.token=write", "server.read_token=read")
READER, WRITER = {"authorization": "Bearer read"}, {"authorization": "Bearer write"}
READING_POSTS = {
    "/v1/assign": {"events": []},
    "/ofrep/v1/evaluate/flags": {"context": {"targetingKey": "kim"}},
    "/ofrep/v1/evaluate/flags/carts": {"context": {"targetingKey": "kim"}},
}


@pytest.fixture(scope="module")
def group():
    with deployed(with_audiences(*TOKENS)) as group:
        yield group


def documented(client):
    """The method, an example of the path and the tokens of each operation."""
    schema = client.get("/openapi.json", headers=READER).json()
    examples = {"{kind}": "segment", "{table}": "visitors", "{key}": "carts"}
    for template, operations in schema["paths"].items():
        path = re.sub(r"{\w+}", lambda name: examples.get(name[0], "1"), template)
        for method, operation in operations.items():
            tokens = operation.get("security", schema["security"])
            yield method, path, {name for each in tokens for name in each}


def test_the_read_token_reads_on_every_instance(group):
    for client in group.clients.values():
        for path in ("/v1/visitors/kim", "/v1/segments", "/v1/export/visitors"):
            assert client.get(path, headers=READER).status_code == 200, path
        for path, body in READING_POSTS.items():
            assert client.post(path, json=body, headers=READER).status_code == 200, path
        assert client.get("/", auth=("anyone", "read")).status_code == 200


def test_the_document_offers_the_read_token_wherever_nothing_changes(group):
    for method, path, tokens in documented(group.clients["active"]):
        if tokens and (method == "get" or path in READING_POSTS):
            assert tokens == {"token", "read_token"}, path
        elif method in ("put", "delete") or path in ("/v1/reconcile", "/v1/erasures"):
            assert tokens == {"token"}, path


def test_the_read_token_changes_nothing_on_any_instance(group):
    changes = [it[:2] for it in documented(group.clients["active"]) if it[2] == {"token"}]
    assert len(changes) >= 6
    internal = [("post", query.path) for query in (*PEER_QUERIES, *STANDING_QUERIES)]
    engines = [group.whole.engine, group.services["learner"].engine]
    before = [pack(engine.to_state()) for engine in engines]
    for client in group.clients.values():
        for method, path in (*changes, *internal, ("delete", "/v1/visitors/kim")):
            response = client.request(method, path, json={"ids": ["kim"]}, headers=READER)
            assert response.status_code == 403, path
            assert "needs server.token" in response.json()["detail"]
    assert [pack(engine.to_state()) for engine in engines] == before


def test_the_read_token_does_not_pass_for_an_instance(group):
    headers = READER | {"streamclust-peer": ""}
    for client in group.clients.values():
        assert client.post("/internal/visitors", json=["kim"], headers=headers).status_code == 401
        assert client.delete("/v1/visitors/kim", headers=headers).status_code == 401


@contextmanager
def with_new_route(service):
    """A client of a server on which `/new` says what the active instance allows the caller."""
    app = create_app(service)

    def rights(request: Request):
        if not is_active(service):
            raise NotActive
        return may_change(request)

    app.add_api_route("/new", rights, methods=["GET", "POST", "PATCH"], include_in_schema=False)
    with (
        bind("127.0.0.1:0", has_token=True) as listener,
        serve_app(app, listener) as url,
        httpx.Client(base_url=url, trust_env=False) as client,
    ):
        yield client


def test_a_new_route_is_closed_to_the_read_token_and_is_told_the_callers_rights():
    with with_new_route(new_service(*TOKENS)) as client:
        assert client.get("/new", headers=READER).json() is False
        for method in ("POST", "PATCH"):
            assert client.request(method, "/new", headers=READER).status_code == 403
            assert client.request(method, "/new", headers=WRITER).json() is True
        forwarded = WRITER | {"streamclust-read-only": "true"}
        assert client.get("/new", headers=forwarded).json() is False
        assert client.post("/new", headers=forwarded).status_code == 403


@pytest.mark.parametrize(
    ("token", "cause"), [("", "needs server.token too"), ("read\n", "must differ")]
)
def test_a_read_token_that_would_guard_nothing_is_refused(token, cause):
    service = new_service(f"server.token={token}", "server.read_token=read")
    with pytest.raises(UserError, match=cause), serve(service, "127.0.0.1:0"):
        pass


def test_the_active_instance_learns_the_rights_of_a_forwarded_request():
    service = new_service(*TOKENS)
    spare = standby(service.settings, "all")
    with with_new_route(service) as active, with_new_route(spare) as passive:
        service.directory = Directory(url_of(active), url_of(active))
        spare.directory = Directory(url_of(passive), url_of(active))
        assert passive.get("/new", headers=READER).json() is False
        assert passive.get("/new", headers=WRITER).json() is True


def test_a_command_that_reads_takes_the_read_token(group):
    target = "--url", group.clients["spare"].base_url
    environment = {"STREAMCLUST_SERVER_READ_TOKEN": "read"}
    assert invoke("segments", *target, env=environment).exit_code == 0
    with pytest.raises(UserError, match="can only read"):
        invoke("erase", "kim", *target, env=environment)
