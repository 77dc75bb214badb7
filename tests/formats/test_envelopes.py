import json
import random
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from consumers.files.read import read_chunks
from consumers.files.tail import Follower
from consumers.kafka.produce import send_chunks
from streamclust import Segmenter
from streamclust.errors import UserError
from streamclust.formats.envelopes.opening import MAX_NESTING
from streamclust.formats.events import METHODS
from streamclust.formats.values import events_from_frame
from streamclust.settings.input import InputSettings
from tests.formats.reading import (
    FIREFOX,
    TEN,
    click,
    decode,
    decode_one,
    lines,
    log_line,
    read,
    reasons_of,
    rows_of,
)

CASES = Path(__file__).parents[1] / "cases"
SECOND = 1_000_000
NOON, SHIPPED = "2026-01-05T12:00:00Z", TEN + 7200 * SECOND
LINE = log_line(url="/é\\x22", rest=f' "-" "{FIREFOX}"')
FILEBEAT = {"@timestamp": NOON, "log": {"offset": 7, "file": {"path": "/log"}}, "ecs": {}}

AROUND_TEXT = {
    "filebeat": lambda text: FILEBEAT | {"message": text, "agent": {"type": "filebeat"}},
    "fluent bit": lambda text: {"@timestamp": SHIPPED / SECOND, "log": text},
    "vector": lambda text: {"message": text, "source_type": "file", "timestamp": NOON, "host": "a"},
    "logstash": lambda text: {"@timestamp": NOON, "message": text, "path": "/var/log/a"},
    "docker": lambda text: {"log": text + "\r\n", "stream": "stdout", "time": NOON},
    "connect": lambda text: {"schema": {"type": "string"}, "payload": text},
    "connect without schemas": lambda text: text,
}
AROUND_OBJECTS = {
    "filebeat": lambda event: FILEBEAT | {"json": event},
    "fluent bit": lambda event: {"log": "cut sho", "log_processed": event},
    "fluent bit in place": lambda event: {"@timestamp": NOON, "log": event},
    "vector": lambda event: {"message": event, "source_type": "file", "timestamp": NOON},
    "connect": lambda event: {"schema": {"fields": [{"field": "url"}]}, "payload": event},
}
AROUND_LISTS = {
    "segment": lambda events: {"batch": events, "sentAt": NOON, "writeKey": "k"},
    "posthog": lambda events: {"api_key": "k", "batch": events, "sent_at": NOON},
    "amplitude": lambda events: {"api_key": "k", "events": events, "options": {}},
    "array": list,
}


def event(*arguments, **more):
    return json.loads(click(*arguments, **more))


@pytest.mark.parametrize(
    ("name", "pages", "seconds", "status", "method"),
    [
        ("wrap_filebeat", ["/a"], [0], 200, "GET"),
        ("wrap_docker", ["/a"], [0], 200, "GET"),
        ("wrap_connect", ["/a"], [0], 0, ""),
        ("segment_batch_envelope", [f"https://shop.example/{p}" for p in "ab"], [0, 30], 0, ""),
        ("filebeat_decoded", ["/a", "/b", "/c", "/d"], [0, 60, 7200, 7260], 200, "GET"),
        ("vector_merged", ["/a", "/b", "/c", "/d"], [0, 60, 7200, 7260], 200, "GET"),
        ("fluentbit_nginx", ["/a"], [0], 404, "GET"),
        ("vector_nginx", ["/a"], [0], 200, "GET"),
        ("logstash_ecs", ["/a"], [0], 200, ""),
    ],
)
def test_shipped_files_and_values_are_read_with_no_settings(name, pages, seconds, status, method):
    path = CASES / f"{name}.jsonl"
    for events in (read(path), decode(*path.read_bytes().splitlines())):
        assert (events.url.to_list(), events.rejected) == (pages, [])
        assert ((events.time - TEN) // SECOND).tolist() == seconds
        assert {*events.status} == {status}
        assert {METHODS[code] for code in events.method} == {method}


@pytest.mark.parametrize(
    "record",
    [
        {"host": "192.0.2.1", "method": "HEAD", "path": "/a", "code": "404", "size": "-"},
        {"host": "192.0.2.1", "method": "HEAD", "path": "/a", "status": 404, "size": 1}
        | {"protocol": "HTTP/1.1", "message": "HEAD /a HTTP/1.1", "agent": "-"},
        {"clientip": "192.0.2.1", "verb": "HEAD", "request": "/a", "response": "404"},
        {"source": {"address": "192.0.2.1"}, "url": {"original": "/a"}}
        | {"http": {"request": {"method": "HEAD"}, "response": {"status_code": 404}}},
    ],
)
def test_a_log_that_the_shipper_has_parsed_keeps_its_status_and_method(record):
    events = decode(json.dumps(record | {"@timestamp": NOON}))
    assert (events.visitor.to_list(), events.url.to_list()) == (["192.0.2.1"], ["/a"])
    assert (events.status[0], METHODS[events.method[0]]) == (404, "HEAD")


def test_a_product_code_is_no_status_and_a_site_is_no_client():
    request = {"host": "shop.example", "status": 200, "method": "GET", "path": "/", "ts": TEN}
    request |= {"remote_addr": "192.0.2.1", "protocol": "HTTP/2", "agent": "-"}
    assert decode_one(json.dumps(request))["host"] == "shop.example"
    assert decode_one(click(code="404", size="L", host="shop.example"))["status"] == 0


def wrapped(rng, text, depth):
    for _ in range(depth):
        if text[0] in "{[" and rng.random() < 0.5:
            text = json.dumps(rng.choice([*AROUND_OBJECTS.values()][3:])(json.loads(text)))
        else:
            text = json.dumps(rng.choice([*AROUND_TEXT.values()][:-1])(text))
    return text


@pytest.mark.parametrize("inner", [LINE, click("é", '/"a"\\')])
@pytest.mark.parametrize("shipper", AROUND_TEXT)
def test_text_in_an_envelope_is_read_as_it_is_alone(shipper, inner):
    assert decode_one(json.dumps(AROUND_TEXT[shipper](inner))) == decode_one(inner)


@pytest.mark.parametrize("shipper", AROUND_OBJECTS)
def test_an_object_in_an_envelope_is_read_as_it_is_alone(shipper):
    assert decode_one(json.dumps(AROUND_OBJECTS[shipper](event()))) == decode_one(click())


@pytest.mark.parametrize("seed", range(10))
def test_nested_envelopes_and_batches_give_what_their_contents_give_one_by_one(seed):
    rng, values, contents = random.Random(seed), [], []
    for number in range(60):
        texts = [
            rng.choice([click(f"v{number}", f"/{n}]}},"), click(None), click(timestamp="soon")])
            for n in range(rng.choice([1, 1, 5]))
        ]
        if len(texts) > 1:
            elements = [json.loads(wrapped(rng, text, rng.randrange(2))) for text in texts]
            value = json.dumps(rng.choice([*AROUND_LISTS.values()])(elements))
        else:
            value = texts[0] = rng.choice([texts[0], LINE])
        values.append(wrapped(rng, value, rng.randrange(4)))
        contents += [(number, decode(text)) for text in texts]
    events = decode(*values)
    assert rows_of(events) == [
        row | {"record": number} for number, alone in contents for row in rows_of(alone)
    ]
    assert sorted(each[:2] for each in events.rejected) == sorted(
        (number, each.reason) for number, alone in contents for each in alone.rejected
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_damaged_envelope_is_decoded_the_same_alone_and_in_any_batch(seed):
    rng, values = random.Random(seed), []
    for _ in range(100):
        inner = rng.choice([LINE, click(), json.dumps({"batch": [event(), 1, event(url="/b")]})])
        value = bytearray(wrapped(rng, inner, rng.randrange(3)).encode())
        at = rng.randrange(len(value))
        value[at : at + rng.choice([0, 1, 500])] = rng.choice(
            [b"", b'"', b"\\", b"]", b"{", b"\xff"]
        )
        values.append(bytes(value))
    alone = [decode(value) for value in values]
    assert all(len(each) or each.rejected for each in alone)
    events = decode(*values)
    assert rows_of(events) == [r | {"record": n} for n, it in enumerate(alone) for r in rows_of(it)]
    assert events.rejected == [
        each._replace(record=n) for n, it in enumerate(alone) for each in it.rejected
    ]


def test_the_shippers_time_counts_only_for_an_event_that_has_none():
    timeless = json.dumps({"visitor_id": "v", "url": "/", "timestamp": None})
    docker = json.dumps({"log": timeless, "time": "2026-01-05T10:00:00Z"})
    dated = json.dumps({"visitor_id": "v", "url": "/", "date": "2026-01-05 10:00:00"})
    values = [json.dumps(AROUND_TEXT["filebeat"](text)) for text in (timeless, docker, dated)]
    assert decode(*values).time.tolist() == [SHIPPED, TEN, TEN]
    merged = FILEBEAT | {"visitor_id": "v", "url": "/", "ts": TEN}
    assert decode_one(json.dumps(merged))["time"] == TEN


def test_a_batch_hands_down_what_its_events_lack_and_a_shipper_does_not():
    context = {"ip": "192.0.2.1", "userAgent": 'An "agent"'}
    events = [{"url": "/a"}, event("own", "/b", user_agent="Its own")]
    found = decode(json.dumps({"batch": events, "context": context, "sentAt": NOON}))
    assert found.time.tolist() == [SHIPPED, TEN]
    assert found.user_agent.to_list() == ['An "agent"', "Its own"]
    assert [visitor.split("-")[0] for visitor in found.visitor.to_list()] == ["192.0.2.1", "own"]
    shared = {"sid": "v", "sent_at": NOON, "events": [{"url": "/a"}]}
    assert decode_one(json.dumps(shared), visitor="sid")["visitor"] == "v"
    shipped = {"ip": "10.0.0.1", "message": click(None)}
    assert reasons_of(decode(json.dumps(shipped))) == {0: "missing_field"}


def test_one_bad_event_costs_only_itself_and_is_named():
    events = decode(click(), f'[{click(url="/a")}, {{"url": tru}}, null, {click(url="/b")}]')
    assert (events.url.to_list(), events.record.tolist()) == (["/", "/a", "/b"], [0, 1, 1])
    assert [(each.record, each.detail.split(":")[0]) for each in events.rejected] == [
        (1, "event 2 of the batch"),
        (1, "event 3 of the batch"),
    ]


def test_an_envelope_with_nothing_to_read_is_rejected_once():
    values = [{"batch": []}, [], {"log": "\n"}, {"log": "nginx: ready"}, {"payload": None}]
    events = decode(*map(json.dumps, values))
    reasons = [each.reason for each in events.rejected]
    assert reasons == ["empty", "empty", "empty", "malformed", "missing_field"]
    assert "input.format" in events.rejected[3].detail


def test_an_event_is_not_opened_for_having_a_message_or_events():
    extras = {"message": LINE, "events": [event(url="/inner")]}
    assert decode_one(click(**extras)) == decode_one(click())
    for more in ({"message": "hello"}, FILEBEAT):
        assert "no visitor" in decode(click(None, **more)).rejected[0].detail
    connect = json.dumps({"payload": event()})
    paths = {"visitor": "payload.visitor_id", "time": "payload.timestamp", "page": "payload.url"}
    assert decode_one(connect, **paths) == decode_one(click())


def test_limits_bound_what_one_record_can_become():
    nested = event()
    for _ in range(MAX_NESTING):
        nested = {"payload": nested}
    assert len(decode(json.dumps(nested))) == 1
    shared = {"context": {"userAgent": "x" * 100_000}, "batch": [event()] * 1000}
    values = [{"payload": nested}, {"batch": [event()] * 20_000}, shared]
    events = decode(*map(json.dumps, values))
    assert [each.reason for each in events.rejected] == ["too_large"] * 3
    scraps = decode("[" + "0," * 400_000 + click() + "]")
    assert (len(scraps), len(scraps.rejected)) == (1, 100)


def test_the_configured_format_is_that_of_the_lines_inside(tmp_path):
    settings = {"format": "$time_iso8601 $cookie_sid $uri", "visitor": "cookie_sid"}
    value = json.dumps(AROUND_TEXT["docker"]("2026-01-05T10:00:00Z v /"))
    (path := tmp_path / "a.log").write_text(lines(value))
    assert decode_one(value, **settings) == decode_one(click())
    assert read(path, **settings).visitor.to_list() == ["v"]
    with pytest.raises(UserError, match=r"line 1: .*input\.format"):
        read(path)


def test_the_order_of_day_and_month_is_found_inside_envelopes(tmp_path):
    clicks = [click(timestamp=time) for time in ("05/01/2026 10:00", "13/01/2026 10:00")]
    values = [json.dumps(AROUND_TEXT["docker"](text)) for text in ("", *clicks)]
    (path := tmp_path / "a.log").write_text(lines(*values))
    assert read(path).time[0] == TEN


@pytest.fixture
def batches(tmp_path):
    first = {"batch": [event("a", "/1"), event(None), event("b", "/2")]}
    values = [first, {"batch": []}, AROUND_TEXT["docker"](click("c", "/3"))]
    (path := tmp_path / "batches.jsonl").write_text(lines(*map(json.dumps, values)))
    return path


def test_a_followed_file_gives_each_event_once_with_its_line(batches):
    follower = Follower(batches, InputSettings())
    [events] = (chunk.decode() for chunk in follower.poll())
    assert (events.record.tolist(), [*reasons_of(events)]) == ([1, 1, 3], [1, 2])
    known = follower.positions
    follower.close()
    with batches.open("a") as file:
        file.write(lines(json.dumps([event("d"), event("e")])))
    follower = Follower(batches, InputSettings(), known)
    [events] = (chunk.decode() for chunk in follower.poll())
    follower.close()
    assert (events.visitor.to_list(), events.record.tolist()) == (["d", "e"], [4, 4])


def test_produce_sends_each_record_once_with_its_first_visitor(batches):
    class Writer(list):
        send = list.append

        def flush(self):
            pass

    counts = send_chunks(sent := Writer(), "t", read_chunks(batches, InputSettings()), None)
    first, empty, docker = batches.read_bytes().splitlines()
    assert [batch.values for batch in sent] == [[first, docker], [empty]]
    assert (sent[0].keys.to_list(), counts["sent"], counts["malformed"]) == (["a", "c"], 3, 1)


def test_inspect_describes_what_is_inside(batches):
    [chunk] = filter(len, read_chunks(batches, InputSettings()))
    formats, fields = chunk.decoder.describe(chunk.records)
    assert formats == ["JSON envelopes or batches", "JSON objects"]
    assert (fields["visitor"], fields["time"]) == (["visitor_id"], ["timestamp"])


def test_a_segmenter_counts_each_event_of_a_batch(batches):
    segmenter = Segmenter()
    segmenter.process(map(json.loads, batches.read_text().splitlines()))
    assert [each.record for each in segmenter.rejected] == [0, 1]
    assert sorted(segmenter.finish()["visitor_id"]) == ["a", "b", "c"]
    assigned = segmenter.assign([{"batch": [event("x"), event("y"), event(None)]}])
    assert (len(assigned["assignments"]), assigned["dropped"]) == (2, {"missing_field": 1})


def test_the_rows_of_a_frame_may_be_envelopes():
    frame = pl.DataFrame({"log": [LINE, click()], "time": [NOON] * 2})
    assert np.array_equal(events_from_frame(frame, InputSettings()).time, [TEN, TEN])


@pytest.mark.parametrize("wrap", [lambda it: {"batch": [it]}, lambda it: {"log": json.dumps(it)}])
def test_a_mistyped_field_is_answered_with_the_fields_inside_the_envelope(wrap, tmp_path):
    event = {"visitor_id": "v1", "timestamp": 1767607200, "url": "/p/1"}
    (path := tmp_path / "events").write_text(json.dumps(wrap(event)) + "\n")
    with pytest.raises(UserError, match=r"fields are 'visitor_id', 'timestamp', 'url'\)$"):
        read(path, time="timestmp")
