import re
import socket
import subprocess
from collections import Counter
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from streamclust.engine.inputs import Define
from streamclust.segments.commands import ReconcileNow, Rename
from streamclust.visitors.audiences import Definition
from tests.daemon.http.daemons import (
    clicks,
    daemon,
    learnt_service,
    new_service,
    program,
    send,
    step,
)
from tests.daemon.http.groups import split


def scrape(client):
    """The value of each series, by its name less the prefix, and its labels' values."""
    return {
        (sample.name.removeprefix("streamclust_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
        if sample.name.startswith("streamclust_")
    }


def members(series, name):
    return {key[1]: value for key, value in series.items() if key[0] == name}


def test_promtool_finds_nothing_wrong(service, client):
    step(service, Rename("segment", int(service.model.ids("segment").max()), 'a "b" \\ c'))
    with daemon(new_service()) as fresh:
        texts = client.get("/metrics").text, fresh.get("/metrics").text
    for text in texts:
        command = [program("promtool"), "check", "metrics"]
        checked = subprocess.run(command, input=text, text=True, capture_output=True, check=False)
        assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def test_the_figures_agree_with_the_summary(service, client):
    series, summary = scrape(client), service.engine.summary()
    events, discarded = members(series, "events_total"), members(series, "events_discarded_total")
    assert sum(events.values()) == summary["read"]
    assert events["accepted"] - sum(discarded.values()) == summary["accepted"]
    assert sum(members(series, "closed_sessions_total").values()) == summary["sessions"]
    assert sum(members(series, "segment_sessions").values()) == series["retained_sessions",]
    assert series["components",] == summary["components"]["count"]
    assert series["open_sessions",] == series["cap_used", "open_sessions"] > 0


def test_no_counter_falls_when_accepted_events_are_discarded(service, client):
    twice = clicks(service, "ada", "/a", event_id="1") * 2
    send(service, [*twice, *clicks(service, "bo", "/a", "/b")])
    before = scrape(client)
    client.delete("/v1/visitors/bo")
    send(service, clicks(service, "later", "/", after_seconds=7200))
    after = scrape(client)
    assert all(after[key] >= value for key, value in before.items() if key[0].endswith("_total"))
    assert after["events_discarded_total", "erased"] == 2
    duplicates = "events_discarded_total", "duplicate"
    assert after[duplicates] > before[duplicates]


def test_rejected_records_are_counted_once_in_any_role_and_filtered_ones_are_not():
    service = new_service()
    send(service, [b"{broken", b"", *clicks(service, "ada", "/a", "/logo.png")])

    def rejected(*clients):
        series = [pair for client in clients for pair in scrape(client).items()]
        return sorted((key[1], n) for key, n in series if key[0] == "events_rejected_total" and n)

    with daemon(service) as client:
        assert rejected(client) == [("empty", 1), ("malformed", 1)]
    with split(service) as group:
        group.shards[0].shard.counts.merge(
            service.engine.shard.counts
        )  # As the workers' blocks bring them.
        assert rejected(*group.clients.values()) == [("empty", 1), ("malformed", 1)]


def test_visitors_and_audiences_add_up_to_the_same_in_any_role(service, client):
    def totals(*clients):
        found = Counter()
        for series in map(scrape, clients):
            found.update({key: n for key, n in series.items() if key[-1] in names})
        return found

    names = "everyone", "visitor_records"
    step(service, Define({"everyone": Definition("visits >= 0", control=0.2)}))
    whole = totals(client)
    inside, held_out = whole["audience_members", "everyone"], whole["audience_held_out", "everyone"]
    assert 0 < held_out < inside
    assert inside + held_out == whole["cap_used", "visitor_records"]
    with split(service) as group:
        whole["cap_limit", "visitor_records"] *= len(group.shards)
        assert totals(*group.clients.values()) == whole


def test_the_scores_of_the_chance_are_published(service, client):
    series, score = scrape(client), service.engine.learner.scorecard.scores()[3]
    assert series["chance_fitted",] == 1
    assert series["chance_scored_sessions", "3"] == score.sessions
    assert series["chance_auc", "3"] == score.auc
    assert series["chance_calibration_ratio", "3"] == score.converted / score.expected


def test_reaching_a_cap_shows():
    service = new_service("sessions.max_open=2")
    send(service, [event for visitor in "abcde" for event in clicks(service, visitor, "/")])
    with daemon(service) as client:
        series = scrape(client)
    assert series["cap_used", "open_sessions"] == series["cap_limit", "open_sessions"] == 2
    assert series["closed_sessions_total", "capacity"] == 3


def test_series_end_with_their_segment_or_partition(service, client):
    service.status.lag = {0: 5, 1: 7}
    before = scrape(client)
    assert members(before, "lag_records") == {"0": 5, "1": 7}
    service.status.lag = {1: 7}
    service.engine = learnt_service("segments.count=3").engine
    step(service, ReconcileNow())
    after = scrape(client)
    assert members(after, "lag_records") == {"1": 7}
    living = {"none", *map(str, service.model.names("segment"))}
    assert set(members(after, "segment_sessions")) == living
    assert set(members(before, "segment_sessions")) - living


def test_look_ups_and_unknown_routes_add_no_series(client):
    def ask(numbers):
        """All down one connection at once, which is far quicker than a client library."""
        paths = [f"/{route}/{number}" for number in numbers for route in ("v1/visitors", "unknown")]
        requests = "".join(f"GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n" for path in paths)
        with socket.create_connection((client.base_url.host, client.base_url.port)) as server:
            server.sendall(f"{requests}GET /healthz HTTP/1.0\r\n\r\n".encode())
            assert server.makefile("rb").read().count(b" 404 ") == len(paths)

    ask([0])
    scrape(client)
    before = scrape(client)
    ask(range(1, 1001))
    after = scrape(client)
    assert after.keys() == before.keys()
    assert after["http_responses_total", "other", "404"] == 1001


def test_every_metric_is_documented(client):
    published = re.findall(r"# TYPE streamclust_(\w+)", client.get("/metrics").text)
    manual = (Path(__file__).parents[3] / "docs/metrics.md").read_text()
    assert set(re.findall(r"^\| `(\w+)", manual, re.MULTILINE)) >= set(published)
