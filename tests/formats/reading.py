"""Reads input as a user's files would be read, into plain values."""

import json
from datetime import UTC, datetime, timedelta
from math import isnan

from consumers.files.decompress import Source, read_blocks
from consumers.files.read import read_chunks
from streamclust.formats.events import Events
from streamclust.formats.values import ValueDecoder
from streamclust.settings.input import InputSettings

TEXTS = ("visitor", "url", "host", "event", "event_id", "user_id", "user_agent", "referrer")
FIREFOX = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"
TEN = 1_767_607_200_000_000  # 2026-01-05T10:00:00Z


def micros(moment):
    return (moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)


def rows_of(events):
    columns = {name: getattr(events, name).to_list() for name in TEXTS}
    columns |= {name: getattr(events, name).tolist() for name in ("record", "time", "status")}
    # NaN is not equal to itself, so rows that held it could not be compared.
    columns["value"] = [None if isnan(value) else value for value in events.value.tolist()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def reasons_of(events):
    return {rejection.record: rejection.reason for rejection in events.rejected}


def decode(*values, **settings):
    encoded = [value.encode() if isinstance(value, str) else value for value in values]
    return ValueDecoder(InputSettings(**settings)).decode(encoded)


def decode_one(value, **settings):
    events = decode(value, **settings)
    assert not events.rejected
    return rows_of(events)[0]


def read(path, known=(), **settings):
    batches = [chunk.decode() for chunk in read_chunks(path, InputSettings(**settings), known)]
    return Events.merge([decode(), *batches])


def click(visitor="v", url="/", timestamp=TEN, **more):
    return json.dumps({"visitor_id": visitor, "timestamp": timestamp, "url": url, **more})


def log_line(client="203.0.113.9 - -", url="/", status=200, rest=""):
    return f'{client} [05/Jan/2026:11:00:00 +0100] "GET {url} HTTP/1.1" {status} 512{rest}'


def lines(*records):
    return "".join(f"{record}\n" for record in records)


def read_content(path):
    return b"".join(block.data for block, _ in read_blocks(Source.of(path)))
