"""Damaged samples of the known formats, read as Kafka's values and as files."""

import json
from contextlib import suppress

import numpy as np

from consumers.files.chunks import Chunker
from streamclust.errors import UserError
from streamclust.formats.events import Events
from streamclust.formats.records import MAX_RECORD_BYTES
from streamclust.settings.input import InputSettings
from tests.formats.fuzz.checks import check_any_batch, check_balance, damaged, some_damaged
from tests.formats.reading import TEN, click, decode, lines, log_line, rows_of
from tests.formats.test_json import EXAMPLES
from tests.formats.test_logs import BALANCER, COMBINED, W3C

URL = "https://u@www.a.example:1/caf%C3%A9/123e4567-e89b-12d3-a456-426614174000.x;y?utm_campaign=a&q=1#z"
TIMES = ["Mon, 5 Jan 2026 10:00:00.5 PM +01:00", "20260105T100000Z", "13.1.26 9.05", "1.7676072e+9"]
VALUES = {
    "json": [
        *map(json.dumps, EXAMPLES.values()),
        *(click("é😀", URL, time, referrer=URL, value="-1,5", status=200) for time in TIMES),
        click(None, ip="[::ffff:10.0.0.1]:80", xff="2001:db8::1, 192.0.2.1:1", cookies="a=1; id=2"),
    ],
    "combined": [log_line(), log_line('a.example:80 "::1, 10.0.0.1" - ann', URL, rest=COMBINED)],
    "elb": [BALANCER.format("2001:db8::1")],
    '[$time_local] $remote_addr:$port "$request" $status': [
        '[05/Jan/2026:10:00:00 +0000] ::1:80 "GET /\\x22 HTTP/1.1" 200'
    ],
}
FILES = {
    "json lines": lines(*VALUES["json"]) * 4,
    "json array": json.dumps(list(EXAMPLES.values()) * 4, indent=1),
    "log": lines(*VALUES["combined"]) * 20,
    "w3c": W3C * 10,
    "csv": "user,ts,url\n" + 'a,2026-01-05 10:00:00,"/x\n""y"""\n b , 1767607200 ,/\n' * 20,
}


def damaged_values(rng):
    name = rng.choice(list(VALUES))
    settings = {"format": name if "$" in name else rng.choice([name, "auto"]), "cookie": "id"}
    samples = VALUES[name] + rng.choice([[""], *VALUES.values()])
    values = some_damaged(rng.choices(samples, k=100), rng)
    check_any_batch(lambda batch: decode(*batch, **settings), values, rng)
    return len(values)


def read_in_blocks(content, sizes):
    chunker, data = Chunker("file", InputSettings()), np.frombuffer(bytearray(content), np.uint8)
    chunks = [chunk for block in np.split(data, sizes) for chunk in chunker.feed(block.copy())]
    chunks += chunker.feed(data[:0], final=True)
    events = Events.merge([decode(), *(chunk.decode() for chunk in chunks)])
    check_balance(events, [number for chunk in chunks for number in chunk.numbers])
    assert sum(len(chunk.values()) for chunk in chunks) == len(events) + len(events.rejected)
    return [*rows_of(events), *events.rejected]


def damaged_files(rng):
    """A file has the same outcome wherever its blocks end."""
    text = rng.choice(list(FILES.values()))
    # The head is left whole, and in the first block, since it decides the format.
    content = text[:600].encode() + damaged(text[600:], rng, 20)
    cuts = sorted(rng.randint(600, len(content)) for _ in range(6))
    with suppress(UserError):
        whole = read_in_blocks(content, [])
        assert read_in_blocks(content, cuts) == whole, (content, cuts)
        return len(whole)
    return 0


def oversized_records(rng):
    """A record near or past the size limit, whole or cut short, costs no other."""
    write, head, joint, tail = rng.choice(
        [
            (lambda url: click(url=url), "", "\n", ""),
            (lambda url: click(url=url), "[\n", ",\n", "\n]"),
            (lambda url: log_line(url=url), "", "\r\n", ""),
            (lambda url: f"v,{TEN},{url}", "user,ts,url\n", "\n", ""),
        ]
    )
    length = MAX_RECORD_BYTES + rng.choice([rng.randint(-80, 0), rng.randint(0, 200_000)])
    large = write("/" + "x" * length)[: rng.choice([None, -5])]
    urls = [f"/{at}" for at in range(45)]
    records = [*map(write, urls[:40]), large, *map(write, urls[40:])]
    content = (head + joint.join(records) + tail).encode()
    end = content.index(large.encode()) + len(large)
    cuts = [rng.randint(600, len(content)) for _ in range(3)] + [end + rng.randint(-3, 3)]
    found = read_in_blocks(content, sorted(cuts))
    assert len(found) == len(records), (head, len(large), cuts, end)
    assert [row["url"] for row in found if isinstance(row, dict) and len(row["url"]) < 9] == urls
    return len(found)


def damaged_beginnings(rng):
    """A file is read, or refused with a message."""
    text = rng.choice(list(FILES.values()))
    with suppress(UserError):
        return len(read_in_blocks(damaged(text[: rng.randint(0, 400)], rng, 5), []))
    return 0
