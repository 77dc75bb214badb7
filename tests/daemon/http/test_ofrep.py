"""Audiences as feature flags. The shapes are those of OFREP's OpenAPI document, version 0.3.0."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext

from streamclust.engine.inputs import Define
from streamclust.visitors.audiences import Definition
from tests.daemon.http.audiences import EVERYONE, SHOPPERS, deployed, with_audiences
from tests.daemon.http.daemons import clicks, daemon, send, step, visitor_path
from tests.daemon.http.groups import url_of

FLAGS = "/ofrep/v1/evaluate/flags"
VARIANTS = {
    "member": {"value": True, "reason": "TARGETING_MATCH"},
    "outside": {"value": False, "reason": "TARGETING_MATCH"},
    "held_out": {"value": False, "reason": "SPLIT"},
}


@pytest.fixture(scope="module")
def group():
    with deployed(with_audiences("privacy.key=0123456789abcdef0123456789abcdef")) as group:
        yield group


def evaluate(client, visitor, key=None, **options):
    context = {"targetingKey": visitor, "plan": "ignored"}
    return client.post(f"{FLAGS}/{key}" if key else FLAGS, json={"context": context}, **options)


def flags_by_look_up(client, visitor):
    found = client.get(visitor_path(visitor)).json()
    variants = dict.fromkeys(("carts", "private", "trial"), "outside")
    variants |= dict.fromkeys(found.get("audiences", ()), "member")
    variants |= dict.fromkeys(found.get("held_out", ()), "held_out")
    return [{"key": key, "variant": it, **VARIANTS[it]} for key, it in variants.items()]


def test_every_instance_gives_the_flags_that_a_look_up_implies(group):
    expected = [flags_by_look_up(group.clients["active"], visitor) for visitor in EVERYONE]
    assert {flags[2]["variant"] for flags in expected} == set(VARIANTS)
    with ThreadPoolExecutor(8) as pool:
        for client in group.clients.values():
            answers = pool.map(evaluate, [client] * len(EVERYONE), EVERYONE)
            assert [answer.json()["flags"] for answer in answers] == expected


@pytest.mark.parametrize(
    ("visitor", "value"),
    [("left", True), ("lee", True), ("kim", True), ("max", True), ("sam", True)]
    + [(visitor, False) for visitor in ("phone", "returned", "idler", "nobody")],
)
def test_one_flag_is_given_for_a_visitor_or_a_user(group, visitor, value):
    variant = "member" if value else "outside"
    for client in group.clients.values():
        flag = evaluate(client, visitor, "carts").json()
        assert flag == {"key": "carts", "variant": variant, **VARIANTS[variant]}


def test_a_visitor_needs_only_their_own_shard_and_no_learner(group, monkeypatch):
    worker = group.services["w0"]
    home = group.home(worker.stored_name("left"))
    owners = tuple(url if n == home else None for n, url in enumerate(worker.directory.shards))
    monkeypatch.setattr(worker, "directory", worker.directory._replace(learner=None, shards=owners))
    assert evaluate(group.clients["w0"], "left", "carts").json()["value"]
    failure = evaluate(group.clients["w0"], "kim", "carts")
    assert (failure.status_code, failure.json()["errorCode"]) == (500, "GENERAL")
    assert "has no owner" in failure.json()["errorDetails"]


def test_an_instance_that_is_not_ready_does_not_call_a_visitor_unknown(group, monkeypatch):
    monkeypatch.setattr(group.whole.status, "not_ready", "recovering")
    client = group.clients["active"]
    assert evaluate(client, "kim", "carts").json()["value"]
    for key in (None, "carts", "unheard-of"):
        assert evaluate(client, "nobody", key).json()["errorDetails"] == "not ready: recovering"


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"{", "PARSE_ERROR"),
        (b"[]", "PARSE_ERROR"),
        (b"[" * 100_000, "PARSE_ERROR"),
        (b'{"context": {"targetingKey": "\xff"}}', "PARSE_ERROR"),
        (rb'{"context": {"targetingKey": "\ud800"}}', "PARSE_ERROR"),
        (b"", "TARGETING_KEY_MISSING"),
        (b"{}", "TARGETING_KEY_MISSING"),
        (b'{"context": {"user": "kim"}}', "TARGETING_KEY_MISSING"),
        (b'{"context": {"targetingKey": ""}}', "TARGETING_KEY_MISSING"),
        (b'{"context": {"targetingKey": null}}', "TARGETING_KEY_MISSING"),
        (b'{"context": {"targetingKey": 0}}', "INVALID_CONTEXT"),
        (b'{"context": "kim"}', "INVALID_CONTEXT"),
    ],
    ids=lambda it: str(it)[:40],
)
def test_a_bad_request_gets_its_error_code(group, body, code):
    for path, key in (FLAGS, {}), (f"{FLAGS}/carts", {"key": "carts"}):
        response = group.clients["active"].post(path, content=body)
        failure = response.json()
        assert failure.pop("errorDetails")
        assert (response.status_code, failure) == (400, {**key, "errorCode": code})


@pytest.mark.parametrize("key", ["cart", "Carts", "carts/1"])
def test_an_unknown_flag_is_not_found_whoever_asks(group, key):
    for client in group.clients.values():
        for visitor in ("left", "nobody"):
            response = evaluate(client, visitor, key)
            assert response.status_code == 404
            assert response.json().items() > {"key": key, "errorCode": "FLAG_NOT_FOUND"}.items()


def test_a_tag_from_one_instance_holds_on_every_other(group):
    tag = evaluate(group.clients["active"], "left").headers["etag"]
    for client in group.clients.values():
        for listed in (tag, f'"other", W/{tag}'):
            again = evaluate(client, "left", headers={"if-none-match": listed})
            assert (again.status_code, again.content, again.headers["etag"]) == (304, b"", tag)
        assert evaluate(client, "nobody", headers={"if-none-match": tag}).status_code == 200


def test_the_tag_changes_when_the_visitor_enters_or_an_audience_is_added():
    service = with_audiences()
    with daemon(service) as client:

        def after(given):
            headers = {"if-none-match": evaluate(client, "phone").headers["etag"]}
            (send if isinstance(given, list) else step)(service, given)
            return evaluate(client, "phone", headers=headers).status_code

        assert after(clicks(service, "phone", "/b")) == 304
        assert after(clicks(service, "phone", "/b", event="add_to_cart")) == 200
        assert after(Define({"new": Definition("visits > 5")})) == 200


def test_the_client_of_openfeature_reads_an_audience(monkeypatch, request):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    request.addfinalizer(api.clear_providers)
    with daemon(with_audiences("server.token=write", "server.read_token=read")) as client:
        headers = {"Authorization": "Bearer read"}
        provider = OFREPProvider(url_of(client), headers_factory=lambda: headers, timeout=60)
        api.set_provider_and_wait(provider)
        flags = api.get_client()

        def details(key, visitor):
            return flags.get_boolean_details(key, True, EvaluationContext(visitor))

        member, stranger = details("carts", "kim"), details("carts", "nobody")
        assert (member.value, member.variant, member.error_code) == (True, "member", None)
        assert (stranger.value, stranger.error_code) == (False, None)
        trial = {(it.value, it.reason) for it in (details("trial", each) for each in SHOPPERS)}
        assert trial == {(True, "TARGETING_MATCH"), (False, "SPLIT")}
        assert details("other", "kim").error_code == "FLAG_NOT_FOUND"
        assert details("carts", None).error_code == "TARGETING_KEY_MISSING"
        provider.session.close()
