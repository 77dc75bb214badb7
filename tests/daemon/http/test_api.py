from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import polars as pl
from pydantic import TypeAdapter

from streamclust.daemon.http import group_actions
from streamclust.daemon.http.server import serve
from streamclust.engine import answers
from streamclust.output.schema import assignment_frame
from streamclust.output.tables import with_text_times
from streamclust.segments.commands import Rename
from streamclust.segments.queries import retained_view
from streamclust.state.encoding import pack
from tests.daemon.http.daemons import ODD_IDS, clicks, daemon, held, new_service, send, visitor_path

PAGES = ("/shoes/product/1", "/shoes/product/2", "/shoes/product/1")


def let_sessions_close(service):
    send(service, clicks(service, "later", "/", after_seconds=7200))


def test_a_visitor_has_a_segment_before_the_session_closes_and_after(service, client):
    assert client.get("/v1/visitors/ada").status_code == 404
    send(service, clicks(service, "ada", *PAGES, user_id="user-7"))
    during = client.get("/v1/visitors/ada").json()
    visitors = TypeAdapter(list[answers.Visitor], config={"extra": "forbid"})
    visitors.validate_python([during], strict=True)
    assert (during["provisional"], during["events"], during["reason"]) == (True, 3, "forecast")
    assert during["segment_name"] == service.model.names("segment")[during["segment"]]
    assert during["model_version"] == service.model.version
    assert during["mix"] == {"sessions": 0, "segments": [], "interests": []}
    assert client.get("/v1/visitors/user-7").json() == during

    let_sessions_close(service)
    after = client.get("/v1/visitors/ada").json()
    assert (after["provisional"], after["session_id"]) == (False, during["session_id"])
    assert after["mix"]["segments"] == [
        {"id": after["segment"], "name": after["segment_name"], "share": 1}
    ]
    component = client.get(f"/v1/components/{after['component']}").json()
    assert set(component["pages"]) == set(PAGES)


def test_look_ups_equal_the_records_of_each_visitor(service):
    for pages in (PAGES, ["/"], PAGES, ["/books/guide/1"]):
        send(service, clicks(service, "regular", *pages, after_seconds=7200))
    let_sessions_close(service)
    batches = retained_view(service.engine.learner).batches()
    # A record keeps the probability with which it got its interest, until that interest changes.
    records = pl.concat(map(assignment_frame, batches)).drop("interest_probability")
    records = records.sort("last_event")
    by_visitor = with_text_times(records).partition_by("visitor_id", as_dict=True)
    ids = [visitor for (visitor,) in by_visitor]
    unknown, *found = answers.look_up(service.engine, service.model, ["", *ids])
    assert unknown is None
    assert max(answer["mix"]["sessions"] for answer in found) > 2
    for answer, own in zip(found, by_visitor.values(), strict=True):
        assert own.row(-1, named=True).items() <= answer.items()
        for kind in ("segment", "interest"):
            counts = Counter(own[kind].drop_nulls())
            shares = {share["id"]: share["share"] for share in answer["mix"][f"{kind}s"]}
            assert shares == {label: round(n / len(own), 3) for label, n in counts.items()}


def test_concurrent_look_ups_of_odd_ids_each_get_their_own_answer(service, client):
    send(service, [event for visitor in ODD_IDS for event in clicks(service, visitor, "/")])
    asked = [*ODD_IDS, "unknown"] * 10
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(lambda visitor: client.get(visitor_path(visitor)).json(), asked)
        assert [answer.get("visitor_id", "unknown") for answer in found] == asked


def test_probes_answer_while_a_step_holds_up_a_look_up(service, client):
    with ThreadPoolExecutor(1) as pool:
        with held(service):
            waiting = pool.submit(client.get, "/v1/visitors/ada")
            assert all(client.get("/healthz", timeout=10).is_success for _ in range(20))
            assert not waiting.done()
        assert waiting.result().status_code == 404


def test_with_a_privacy_key_the_raw_id_finds_and_erases_the_pseudonym():
    service = new_service("privacy.key=0123456789abcdef0123456789abcdef")
    send(service, clicks(service, "ada", "/"))
    with daemon(service) as client:
        answer = client.get("/v1/visitors/ada").json()
        assert (answer["segment"], answer["reason"]) == (None, "no_model")
        assert answer["visitor_id"] == service.engine.shard.intake.visitor_name("ada") != "ada"
        client.delete("/v1/visitors/ada")
        assert client.get("/v1/visitors/ada").status_code == 404


def test_assign_gives_what_a_look_up_would_and_learns_nothing(service, client):
    events = clicks(service, "ada", *PAGES)
    before = pack(service.engine.to_state())
    (assigned,) = client.post("/v1/assign", json={"events": events[::-1]}).json()["assignments"]
    assert pack(service.engine.to_state()) == before
    send(service, events)
    assert assigned.items() <= client.get("/v1/visitors/ada").json().items()


def test_assign_opens_envelopes_and_batches(service, client):
    batch = [{"visitor_id": visitor, "timestamp": 1767607200, "url": "/"} for visitor in ("a", "")]
    answer = client.post("/v1/assign", json={"events": [{"payload": {"batch": batch}}]}).json()
    assert [each["visitor_id"] for each in answer["assignments"]] == ["a"]
    assert [(each["event"], each["reason"]) for each in answer["rejected"]] == [
        (0, "missing_field")
    ]


def test_assign_accounts_for_every_event(service, client):
    events = [
        *clicks(service, "ada", "/a", "/logo.png"),
        {"url": "/a"},
        7,
        *clicks(service, "bo", "/a"),
        *clicks(service, "ada", "/a", "/b", after_seconds=7200),
    ]
    answer = client.post("/v1/assign", json={"events": events}).json()
    sessions = {(a["visitor_id"], a["events"], a["provisional"]) for a in answer["assignments"]}
    assert sessions == {("ada", 1, False), ("bo", 1, True), ("ada", 2, True)}
    assert answer["dropped"] == {"static": 1, "missing_field": 1, "malformed": 1}
    assert [fault["event"] for fault in answer["rejected"]] == [2, 3]
    nothing = client.post("/v1/assign", json={"events": []}).json()
    assert nothing == {"assignments": [], "dropped": {}, "rejected": []}


def test_bad_requests_get_one_line(client):
    headers = {"content-type": "application/json"}
    for method, path, body, status in [
        ("POST", "/v1/assign", b"{", 422),
        ("POST", "/v1/assign", b'{"events": 1}', 422),
        ("POST", "/v1/assign", b"[" * 100_000, 400),
        ("POST", "/v1/assign", b'"\xff"', 400),
        ("POST", "/v1/erasures", b'{"ids": [""]}', 422),
        ("POST", "/v1/erasures", b'{"ids": ["\\ud800"]}', 422),
        ("PUT", "/v1/segments/0/name", b'{"name": "\\ud800"}', 409),
        ("PUT", "/v1/segments/999/name", b'{"name": "x"}', 409),
        ("PUT", "/v1/pin", b'{"version": 999}', 409),
        ("GET", "/v1/components/x", b"", 422),
        ("GET", f"/v1/components/{10**30}", b"", 422),
        ("GET", f"/v1/components/{2**62}", b"", 404),
        ("GET", "/v1/export/visitors?control=nan", b"", 422),
        ("GET", "/v1/export/visitors?format=xls", b"", 422),
        ("GET", "/v1/erasures/1", b"", 404),
    ]:
        response = client.request(method, path, content=body, headers=headers)
        assert response.status_code == status, (path, body[:30])
        assert len(response.json()["detail"].splitlines()) == 1


def test_segments_and_interests_are_the_models(service, client):
    described = service.model.describe()
    assert client.get("/v1/segments").json() == described
    assert client.get("/v1/interests").json()["interests"] == described["interests"] != []


def test_delete_erases_exactly_that_visitor_and_says_when(service, client):
    events = [event for visitor in ("a", "a\n") for event in clicks(service, visitor, *PAGES)]
    send(service, events)
    response = client.delete(visitor_path("a\n"))
    assert response.status_code == 202
    assert client.get(response.headers["location"]).json() == {"ticket": 1, "completed": True}
    service.status.erasures_completed = 0
    assert not client.get(response.headers["location"]).json()["completed"]
    send(service, events)
    assert client.get(visitor_path("a\n")).status_code == 404
    assert client.get(visitor_path("a")).status_code == 200


def test_an_instance_that_is_not_ready_does_not_call_a_visitor_unknown(service, client):
    send(service, clicks(service, "ada", "/"))
    assert client.get("/readyz").status_code == 200
    service.status.not_ready = "the broker is away"
    for response in (
        client.get("/readyz"),
        client.get("/v1/visitors/bo"),
        client.delete("/v1/visitors/ada"),
        client.get("/v1/export/visitors"),
    ):
        assert response.status_code == 503
        assert "the broker is away" in response.text
    assert client.get("/healthz").status_code == client.get("/v1/visitors/ada").status_code == 200


def test_a_change_that_the_loop_does_not_take_is_not_reported_done(monkeypatch):
    monkeypatch.setattr(group_actions, "CHANGE_TIMEOUT_SECONDS", 0.01)
    service = new_service()
    service.requests.maxsize = 1
    with serve(service, "127.0.0.1:0") as url, httpx.Client(trust_env=False) as client:
        assert [client.put(f"{url}/v1/pin").status_code for _ in range(2)] == [504, 503]


def test_openapi_describes_the_answers(client):
    schema = client.get("/openapi.json").json()
    answer = schema["paths"]["/v1/visitors/{id}"]["get"]["responses"]["200"]
    assert answer["content"]["application/json"]["schema"]["$ref"].endswith("/Visitor")
    assert "confidence" in schema["components"]["schemas"]["Visitor"]["properties"]
    assert all(op["description"] for item in schema["paths"].values() for op in item.values())


def test_more_events_than_could_be_usable_are_refused_at_a_stated_limit(client):
    refused = client.post("/v1/assign", json={"events": [{}] * 200_000})
    assert refused.status_code == 413
    assert "32,768 events" in refused.json()["detail"]
    shortest = [{"uid": "a", "time": 1767607200, "url": "/"}] * 25_000
    assert client.post("/v1/assign", json={"events": shortest}).is_success


def test_an_export_is_labelled_by_the_model_that_is_stored(service, client):
    stored = service.model
    service.step(Rename("segment", int(stored.ids("segment").max()), "not stored yet"))
    for table in "visitors", "sessions":
        exported = pl.read_ipc_stream(client.get(f"/v1/export/{table}").content)
        assert set(exported["model_version"]) == {stored.version}
        assert "not stored yet" not in exported["segment_name"]


def test_exported_sessions_keep_the_labels_of_look_ups_when_the_model_moves_on(service, client):
    # As the Models between two reconciles may, this one would label some sessions otherwise.
    publisher, interests = service.engine.learner.publisher, service.model.interests
    publisher.publish(replace(service.model, interests=replace(interests, ids=interests.ids[::-1])))
    service.mark_durable()
    visitors, sessions = (
        pl.read_ipc_stream(client.get(f"/v1/export/{table}").content)
        for table in ("visitors", "sessions")
    )
    closed = visitors.filter(~pl.col("provisional"))
    labels = "session_id", "segment", "interest", "interest_name", "component"
    assert closed.join(sessions, labels, "anti", nulls_equal=True).is_empty()
    assert closed["interest"].n_unique() > 2


def test_an_export_begins_with_the_columns_that_programs_read_by_position(service, client):
    schema = pl.read_ipc_stream(client.get("/v1/export/visitors?control=0.1").content).schema
    released = """
        visitor_id user_id session_id provisional last_event events segment segment_name confidence
        reason interest interest_name interest_probability component model_version sessions
        main_segment main_segment_name main_segment_share main_interest main_interest_name
        main_interest_share
    """.split()  # noqa: SIM905
    released += [f"segment_{segment}_share" for segment in sorted(service.model.names("segment"))]
    assert schema.names()[: len(released)] == released
    assert (schema.names()[-1], schema["sessions"]) == ("control", pl.UInt32)
