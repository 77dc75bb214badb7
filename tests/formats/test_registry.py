import base64
import io
import json
import struct
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest

from streamclust.errors import UserError
from streamclust.formats.registry.framing import registry_at
from streamclust.settings.input import InputSettings
from tests.formats.reading import TEN, click, decode, reasons_of

fastavro = pytest.importorskip("fastavro")
pytest.importorskip("grpc_tools")

PAGE = {"type": "record", "name": "Page", "fields": [{"name": "url", "type": "string"}]}
CLICK = {
    "type": "record",
    "name": "Click",
    "fields": [
        {"name": "visitorId", "type": ["null", "string"]},
        {"name": "ts", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "page", "type": "Page"},
    ],
}
REFERENCE = {"name": "Page", "subject": "shop/page", "version": 2}

PAGE_PROTO = 'syntax = "proto3"; package shop; message Page { string url = 1; }'
CLICK_PROTO = """
    syntax = "proto3";
    package shop;
    import "page.proto";
    import "google/protobuf/timestamp.proto";
    import "google/protobuf/wrappers.proto";
    import "google/type/money.proto";
    message Click {
      int64 visitor_id = 1;
      google.protobuf.Timestamp timestamp = 2;
      Page page = 3;
      enum Kind { add_to_cart = 0; purchase = 1; }
      Kind event = 4;
      google.type.Money value = 5;
      google.protobuf.StringValue user_id = 6;
    }
    message Upload { message Other {} message Batch { repeated Click events = 1; } }
"""
CONNECT_PROTO = """
    syntax = "proto3";
    import "confluent/meta.proto";
    import "confluent/type/decimal.proto";
    import "google/protobuf/struct.proto";
    message Row {
      bytes visitor_id = 1 [(confluent.field_meta) = {doc: "Who"}];
      int64 ts = 2;
      map<string, string> page = 3;
      confluent.type.Decimal value = 4;
      float revenue = 5;
      enum Kind { KIND_UNSPECIFIED = 0; }
      Kind event = 6;
      google.protobuf.Struct user = 7;
      Row parent = 8;
    }
"""

# What the serializers of confluent-kafka 2.17 registered and wrote for those schemas.
COMPILED_PAGE = "CgpwYWdlLnByb3RvEgRzaG9wIhMKBFBhZ2USCwoDdXJsGAEgASgJYgZwcm90bzM="
COMPILED_CLICK = (
    "CgtjbGljay5wcm90bxIEc2hvcBoKcGFnZS5wcm90bxofZ29vZ2xlL3Byb3RvYnVmL3RpbWVzdGFtcC5wcm90bxoeZ29v"
    "Z2xlL3Byb3RvYnVmL3dyYXBwZXJzLnByb3RvGhdnb29nbGUvdHlwZS9tb25leS5wcm90byL+AQoFQ2xpY2sSEgoKdmlz"
    "aXRvcl9pZBgBIAEoAxItCgl0aW1lc3RhbXAYAiABKAsyGi5nb29nbGUucHJvdG9idWYuVGltZXN0YW1wEhgKBHBhZ2UY"
    "AyABKAsyCi5zaG9wLlBhZ2USHwoFZXZlbnQYBCABKA4yEC5zaG9wLkNsaWNrLktpbmQSIQoFdmFsdWUYBSABKAsyEi5n"
    "b29nbGUudHlwZS5Nb25leRItCgd1c2VyX2lkGAYgASgLMhwuZ29vZ2xlLnByb3RvYnVmLlN0cmluZ1ZhbHVlIiUKBEtp"
    "bmQSDwoLYWRkX3RvX2NhcnQQABIMCghwdXJjaGFzZRABIjcKBlVwbG9hZBoHCgVPdGhlchokCgVCYXRjaBIbCgZldmVu"
    "dHMYASADKAsyCy5zaG9wLkNsaWNrYgZwcm90bzM="
)
ONE_CLICK = bytes.fromhex(
    "00000000020008818080808080808040120908a097eeca061088271a040a022f702a08100c1880cab5"
    "ee0132030a0175"
)
TWO_CLICKS = bytes.fromhex(
    "00000000020402020a2a08818080808080808040120908a097eeca061088271a040a022f702a08100c1880cab5"
    "ee0132030a01750a0c0802120608a097eeca062001"
)
IN_JSON = b'\0\0\0\0\3{"visitor_id":"j","timestamp":1767607200,"url":"/p"}'


def protobuf(text, *imports):
    references = [{"name": name, "subject": name, "version": 1} for name in imports]
    return {"schemaType": "PROTOBUF", "schema": text, "references": references}


ENTRIES = {
    "/schemas/ids/7": {"schema": json.dumps(CLICK), "references": [REFERENCE]},
    "/schemas/ids/8": {"schema": "<click/>", "schemaType": "XML"},
    "/subjects/shop%2Fpage/versions/2": {"schema": json.dumps(PAGE)},
    "/schemas/ids/3": {"schema": '{"$ref": "click.json"}', "schemaType": "JSON"},
    "/schemas/ids/2": protobuf(CLICK_PROTO, "page.proto") | {"compiled": COMPILED_CLICK},
    "/subjects/page.proto/versions/1": protobuf(PAGE_PROTO) | {"compiled": COMPILED_PAGE},
    "/schemas/ids/4": protobuf(CONNECT_PROTO),
    "/schemas/ids/10": protobuf("message Click { oops }"),
    "/schemas/ids/11": protobuf(CLICK_PROTO, "gone.proto"),
    "/schemas/ids/12": protobuf(COMPILED_CLICK),
    "/schemas/ids/13": {"schema": json.dumps(CLICK)},
}


class Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        status, body = 200, ENTRIES.get(urlsplit(self.path).path)
        if self.headers["Authorization"] != f"Basic {base64.b64encode(b'me:s@cret').decode()}":
            status, body = 401, {"error_code": 401}
        elif self.server.is_down:
            status, body = 503, {}
        elif body is None:
            status, body = 404, {"error_code": 404 if self.path.startswith("/wrong") else 40403}
        elif "format=serialized" in self.path and self.server.when_asked_to_compile == "compiles":
            body = body | {"schema": body.get("compiled", body["schema"])}
        elif "format=serialized" in self.path and self.server.when_asked_to_compile == "refuses":
            status, body = 501, {}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def registry():
    with HTTPServer(("127.0.0.1", 0), Registry) as server:
        server.asked, server.is_down, server.when_asked_to_compile = [], False, "compiles"
        server.url = f"http://me:s%40cret@127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
    registry_at.cache_clear()  # A later server may get the same port.


def avro(visitor, schema_id=7):
    named, value = {}, io.BytesIO()
    fastavro.parse_schema(PAGE, named)
    record = {
        "visitorId": visitor,
        "ts": datetime(2026, 1, 5, 10, tzinfo=UTC),
        "page": {"url": "/p"},
    }
    fastavro.schemaless_writer(value, fastavro.parse_schema(CLICK, named), record)
    return b"\0" + schema_id.to_bytes(4) + value.getvalue()


def test_avro_values_are_read_by_their_registered_schema(registry):
    values = [
        avro("a"),
        avro("x")[:-2],
        avro("x", 8),
        avro("x", 9),
        b"\0",
        click("b", "/p"),
        avro("c"),
    ]
    events = decode(*values, schema_registry=registry.url)
    assert events.visitor.to_list() == ["a", "b", "c"]
    assert (events.time.tolist(), events.url.to_list()) == ([TEN] * 3, ["/p"] * 3)
    assert reasons_of(events) == dict.fromkeys([1, 2, 3, 4], "malformed")
    assert registry.asked.count("/schemas/ids/7") == 1


@pytest.mark.parametrize("behaviour", ["compiles", "ignores", "refuses"])
def test_values_in_protobuf_and_json_schema_are_read_beside_avro(registry, behaviour):
    registry.when_asked_to_compile = behaviour
    events = decode(ONE_CLICK, IN_JSON, TWO_CLICKS, avro("a"), schema_registry=registry.url)
    assert (events.record.tolist(), events.rejected) == ([0, 1, 2, 2, 3], [])
    assert events.visitor.to_list() == [str(2**62 + 1), "j", str(2**62 + 1), "2", "a"]
    assert (events.time - TEN).tolist() == [5, 0, 5, 0, 0]
    assert events.event.to_list() == ["add_to_cart", "", "add_to_cart", "purchase", ""]
    assert (events.url.text(0), events.user_id.text(0), events.value[0]) == ("/p", "u", 12.5)


def test_confluents_own_imports_and_every_kind_of_field_are_read(registry):
    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    start = b"\0\0\0\0\4\0" + field(1, b"\xab") + bytes.fromhex("10a097eeca06")
    start += field(3, field(1, b"url") + field(2, b"/p")) + field(8, field(1, b"other"))
    decimal = field(4, field(1, (1999).to_bytes(2)) + b"\x18\x02")
    user = field(7, field(1, field(1, b"id") + field(2, field(3, b"ann"))))
    values = start + decimal + user, start + b"\x2d" + struct.pack("<f", 9.99)
    events = decode(*values, schema_registry=registry.url)
    assert (events.visitor.to_list(), events.user_id.to_list()) == (["ab"] * 2, ["ann", ""])
    assert (events.time.tolist(), events.url.to_list()) == ([TEN] * 2, ["/p"] * 2)
    assert (events.value.tolist(), events.event.to_list()) == ([19.99, 9.99], ["", ""])


def test_a_value_that_does_not_fit_its_schema_costs_only_itself(registry):
    prefix, message = ONE_CLICK[:5], ONE_CLICK[6:]
    bad = [ONE_CLICK[:-3], prefix, prefix + b"\2\x08" + message, prefix + b"\xff" * 9, IN_JSON[:-1]]
    events = decode(*bad, ONE_CLICK + bytes(1 << 20), ONE_CLICK, schema_registry=registry.url)
    assert reasons_of(events) == dict.fromkeys(range(5), "malformed") | {5: "too_large"}
    assert events.record.tolist() == [6]


@pytest.mark.parametrize(
    ("number", "cause"),
    [
        (8, "its type is 'XML'"),
        (9, "no schema with that id"),
        (10, "does not compile (1:"),
        (11, "version 1 of 'gone.proto', which is missing"),
        (12, "page.proto"),
        (13, "not valid Avro"),
    ],
)
def test_a_schema_that_cannot_be_used_is_named_once(registry, caplog, number, cause):
    for _ in range(2):
        events = decode(*[avro("x", number)] * 3, avro("a"), schema_registry=registry.url)
        assert (len(events), [*reasons_of(events).values()]) == (1, ["malformed"] * 3)
    [message] = caplog.messages
    assert message.startswith(f"schema {number} of http://127.0.0.1:")
    assert cause in message


def test_a_registry_that_cannot_answer_rejects_no_value(registry):
    for url in (registry.url.replace("cret", "cret!"), f"{registry.url}/wrong"):
        with pytest.raises(UserError, match="cannot read from the schema registry") as raised:
            decode(avro("a"), schema_registry=url)
        assert "cret" not in str(raised.value)
    registry.is_down = True
    with pytest.raises(UserError, match="503"):
        decode(avro("a"), schema_registry=registry.url)
    registry.is_down = False
    assert len(decode(avro("a"), schema_registry=registry.url)) == 1


@pytest.mark.parametrize("is_exempt", [False, True])
def test_the_registry_is_reached_through_the_environments_proxy(registry, monkeypatch, is_exempt):
    address = f"127.0.0.1:{registry.server_port}"
    monkeypatch.setenv("http_proxy", address)  # It plays the proxy too, which gets whole URLs.
    monkeypatch.setenv("no_proxy", "127.0.0.1" if is_exempt else "")
    assert len(decode(avro("a"), schema_registry=registry.url)) == 1
    assert registry.asked[0] == ("" if is_exempt else f"http://{address}") + "/schemas/ids/7"


def test_the_registrys_password_is_not_stored_with_the_settings(registry):
    assert "cret" not in InputSettings(schema_registry=registry.url).model_dump_json()


def test_avro_without_a_registry_names_the_setting():
    assert "input.schema_registry" in decode(avro("a")).rejected[0].detail
