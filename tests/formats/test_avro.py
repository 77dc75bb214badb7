import base64
import io
import json
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest

from streamclust.errors import UserError
from streamclust.settings.input import InputSettings
from tests.formats.reading import TEN, click, decode, reasons_of

fastavro = pytest.importorskip("fastavro")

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
ENTRIES = {
    "/schemas/ids/7": {"schema": json.dumps(CLICK), "references": [REFERENCE]},
    "/schemas/ids/8": {"schema": "message Click {}", "schemaType": "PROTOBUF"},
    "/subjects/shop%2Fpage/versions/2": {"schema": json.dumps(PAGE)},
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
            status, body = 404, {"error_code": 40403 if self.path.startswith("/schemas") else 404}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def registry():
    with HTTPServer(("127.0.0.1", 0), Registry) as server:
        server.asked, server.is_down = [], False
        server.url = f"http://me:s%40cret@127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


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
