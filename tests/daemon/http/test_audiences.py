"""Audiences, counts and downloads over HTTP. `test_group.py` has the same in roles."""

import io

import polars as pl

from streamclust.daemon.http import group_actions
from streamclust.engine.inputs import Define
from streamclust.runner import actions
from streamclust.state.encoding import pack
from streamclust.visitors.selection import EVERYONE
from tests.daemon.http.daemons import clicks, daemon, held, learnt_service, new_service, send, step

LEFT_CART = "cart > 0 AND NOT converted"


def exported(client, **query):
    return pl.read_ipc_stream(client.get("/v1/export/visitors", params=query).content)


def test_a_rule_is_tried_then_saved_then_removed(service, client):
    before = pack(service.engine.to_state())
    tried = client.get("/v1/count/visitors", params={"where": LEFT_CART}).json()
    assert pack(service.engine.to_state()) == before
    everyone = exported(client)
    meeting = everyone.filter(pl.col("features").struct["cart"] > 0, ~pl.col("converted"))
    assert tried == {"matching": len(meeting), "visitors": len(everyone)}

    saved = client.put("/v1/audiences/left", json={"when": LEFT_CART, "control": 0.2}).json()
    assert saved["members"] + saved["held_out"] == len(meeting) > 100
    assert saved["lift"]["entered"] == {key: saved[key] for key in ("members", "held_out")}
    assert client.get("/v1/audiences").json() == {"audiences": [saved]}
    members = exported(client, audience="left")["visitor_id"]
    assert len(members) == saved["members"]
    assert client.get(f"/v1/visitors/{members[0]}").json()["audiences"] == ["left"]

    assert client.delete("/v1/audiences/left").status_code == 204
    assert client.get("/v1/audiences/left").status_code == 404


def test_bad_audiences_and_selections_get_one_line_and_change_nothing(client):
    for method, path, body, cause in [
        ("PUT", "audiences/a", {"when": "carts > 0"}, "carts"),
        ("PUT", "audiences/a", {"when": "cart >"}, "the audience a"),
        ("PUT", "audiences/a", {"when": "cart > 0", "control": 1}, "control"),
        ("PUT", "audiences/a", {"when": "cart > 0", "contol": 0.1}, "contol"),
        ("PUT", "audiences/a", {}, "when"),
        ("PUT", "audiences/a/b", {"when": "cart > 0"}, "name is a letter"),
        ("PUT", "audiences/a%0A", {"when": "cart > 0"}, "name is a letter"),
        ("GET", "count/visitors?where=", None, "characters"),
        ("GET", f"count/visitors?where={'cart>0 OR ' * 100}true", None, "1,000 characters"),
        ("GET", "count/visitors?interest=999", None, "no interest 999; there are: "),
        ("GET", "export/visitors?audience=a%0Ab&format=csv", None, "there are: none"),
        ("GET", "export/sessions?segment=0", None, "only visitors"),
    ]:
        response = client.request(method, f"/v1/{path}", json=body)
        assert response.status_code == 422, path
        [line] = response.json()["detail"].splitlines()
        assert cause in line
    assert client.get("/v1/audiences").json() == {"audiences": []}


def test_an_audience_from_the_settings_says_where_to_change_it():
    service = learnt_service("audiences.buyers.when=conversions > 0")
    step(service, Define({}))
    with daemon(service) as client:
        path = "/v1/audiences/buyers"
        before = client.get(path).json()
        assert (before["from_settings"], before["lift"]) == (True, None)
        for refusal in client.put(path, json={"when": "visits > 0"}), client.delete(path):
            assert refusal.status_code == 409
            assert "[audiences.buyers]" in refusal.json()["detail"]
        assert client.get(path).json() == before


def test_a_rule_whose_counter_is_gone_has_a_problem():
    old, new = new_service("features.counters.help.page=/help"), new_service()
    with daemon(old) as client:
        assert client.put("/v1/audiences/a", json={"when": "help > 0"}).json()["problem"] is None
    new.engine.restore(old.engine.to_state())
    with daemon(new) as client:
        assert "help" in client.get("/v1/audiences/a").json()["problem"]


def test_the_list_is_reused_without_the_lock_until_an_erasure(service, client, monkeypatch):
    monkeypatch.setattr(group_actions, "FRESH_SECONDS", 3600)
    send(service, clicks(service, "ada", "/"))
    saved = client.put("/v1/audiences/ada", json={"when": "visitor_id = 'ada'"}).json()
    with held(service):
        assert client.get("/v1/audiences/ada", timeout=10).json() == saved
    client.delete("/v1/visitors/ada")
    assert (saved["members"], client.get("/v1/audiences/ada").json()["members"]) == (1, 0)


def test_the_engine_may_go_on_between_the_batches_of_an_export(service, monkeypatch):
    monkeypatch.setattr("streamclust.engine.shard._PROFILES_AT_ONCE", 1000)
    [before] = actions.Actions(service, None).export("visitors", None)
    batches = actions.read_visitors(service, service.engine, service.model, EVERYONE)
    frames = [next(batches).frame()]
    assert not service.is_busy
    send(service, clicks(service, "closes the others", "/", after_seconds=7200))
    frames += (batch.frame() for batch in batches)
    assert pl.concat(frames)["visitor_id"].sort().equals(before["visitor_id"])


def test_a_download_has_one_header_flat_columns_and_no_formulas(service, client, monkeypatch):
    monkeypatch.setattr("streamclust.output.export._ROWS_AT_ONCE", 1000)
    send(service, clicks(service, "=1+1", "/a", "/b"))
    for name in "ab":
        client.put(f"/v1/audiences/{name}", json={"when": "provisional"})
    response = client.get("/v1/export/visitors?format=csv")
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    rows = pl.read_csv(io.BytesIO(response.content), infer_schema_length=None)
    assert len(rows) == len(exported(client)) > 2000
    row = rows.row(by_predicate=pl.col("visitor_id") == "'=1+1", named=True)
    assert (row["features.pages"], row["audiences"], row["held_out"]) == (2, '["a","b"]', "[]")
