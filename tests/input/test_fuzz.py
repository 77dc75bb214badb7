"""Damaged records. Under NUMBA_BOUNDSCHECK=1 these also show that no kernel reads out of bounds."""

import json
import os
import random
from contextlib import suppress
from itertools import product

import numpy as np
import pytest

from consumers.addresses import Proxies
from consumers.chunks import Chunker
from consumers.errors import UserError
from consumers.events import REJECTION_REASONS, Events
from consumers.records import RawRecords
from consumers.settings import InputSettings
from consumers.strings import Strings
from consumers.text import invalid_rows
from consumers.times import parse_times
from streamclust.sessions.urls import split_urls
from tests.input.reading import click, decode, lines, log_line, rows_of
from tests.input.test_intake import new_intake
from tests.input.test_json import EXAMPLES
from tests.input.test_logs import BALANCER, COMBINED, W3C

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "3"))
PIECES = [
    *(bytes([byte]) for byte in b'"\\{}[],:;-+./% \t\r\n#?&=@0e\0\xff\xc3\xed'),
    *(
        b"\\u",
        b"\\ud83d",
        b"\\x",
        b"%C3",
        b"::",
        b" - ",
        b'""',
        b"9" * 25,
        b"null",
        b"://",
        b" HTTP/1.1",
    ),
]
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


def damaged(text, rng, times):
    data = bytearray(text.encode())
    for _ in range(times):
        at = rng.randint(0, len(data))
        data[at : at + rng.choice([0, 0, 1, 1, 3, 10])] = rng.choice([b"", rng.choice(PIECES)])
    return bytes(data[: rng.choice([None, None, None, rng.randint(0, len(data))])])


def check_balance(events, numbers):
    taken = new_intake(keep_host=True, keep_parameters=["q"]).take(events)
    assert len(taken.clicks) + sum(taken.dropped.values()) == len(events)
    assert sorted([*events.record, *(each.record for each in events.rejected)]) == numbers
    assert all(each.reason in REJECTION_REASONS for each in events.rejected)
    assert all(row["visitor"] for row in rows_of(events))
    assert not invalid_rows(taken.clicks.names).any()


@pytest.mark.parametrize("name", VALUES)
def test_a_damaged_value_has_the_same_outcome_alone_as_among_others(name):
    rng = random.Random(name)
    for _ in range(ROUNDS):
        settings = {"format": name if "$" in name else rng.choice([name, "auto"]), "cookie": "id"}
        values = [damaged(rng.choice(VALUES[name]), rng, rng.randint(0, 3)) for _ in range(1000)]
        events = decode(*values, **settings)
        check_balance(events, list(range(len(values))))
        assert len(events) > 100 < len(events.rejected)
        outcomes = {row["record"]: row | {"record": 0} for row in rows_of(events)}
        outcomes |= {each.record: each._replace(record=0) for each in events.rejected}
        for at, value in enumerate(values[:100]):
            alone = decode(value, **settings)
            assert [*rows_of(alone), *alone.rejected] == [outcomes[at]]


def read_in_blocks(content, sizes):
    chunker, data = Chunker("file", InputSettings()), np.frombuffer(bytearray(content), np.uint8)
    chunks = [chunk for block in np.split(data, sizes) for chunk in chunker.feed(block.copy())]
    chunks += chunker.feed(data[:0], final=True)
    events = Events.merge([decode(), *(chunk.decode() for chunk in chunks)])
    check_balance(events, [number for chunk in chunks for number in chunk.numbers])
    assert sum(len(chunk.values()) for chunk in chunks) == len(events) + len(events.rejected)
    return rows_of(events), events.rejected


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_has_the_same_outcome_wherever_its_blocks_end(name):
    rng, readable = random.Random(name), 0
    head = FILES[name][:600]  # Left whole, and in the first block, since it decides the format.
    for _ in range(5 * ROUNDS):
        content = head.encode() + damaged(FILES[name][600:], rng, 20)
        cuts = sorted(rng.randint(600, len(content)) for _ in range(6))
        with suppress(UserError):
            assert read_in_blocks(content, cuts) == read_in_blocks(content, [])
            readable += 1
    assert readable > 4 * ROUNDS


@pytest.mark.parametrize("name", FILES)
def test_a_file_with_a_damaged_beginning_is_read_or_refused(name):
    rng = random.Random(name)
    for _ in range(20 * ROUNDS):
        with suppress(UserError):
            read_in_blocks(damaged(FILES[name][: rng.randint(0, 400)], rng, 5), [])


def test_utf8_is_judged_as_python_judges_it():
    rng = random.Random(0)
    edges = b"a\x7f\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xdf\xe0\xed\xef\xf0\xf4\xf5"
    texts = [
        b"a" * rng.randint(0, 9) + bytes(rng.choices(edges, k=rng.randint(0, 4)))
        for _ in range(20_000)
    ]
    expected = [text.decode(errors="ignore").encode() != text for text in texts]
    assert invalid_rows(Strings(*RawRecords.of(texts)[:3])).tolist() == expected


def every_text(pieces, most):
    return Strings.of(
        "".join(text) for size in range(most + 1) for text in product(pieces, repeat=size)
    )


def lies_within(part, whole):
    is_inside = (whole.start <= part.start) & (part.end <= whole.end)
    return ((part.lengths == 0) | ((part.lengths > 0) & is_inside)).all()


def test_the_parts_of_any_short_url_lie_within_it():
    urls = every_text([*":/?#@;", "www.", "é"], 6)
    assert all(lies_within(part, urls) for part in split_urls(urls))


def test_the_client_of_any_short_chain_lies_within_it():
    chains = every_text([*':[], ".1', "10.0.0.1"], 6)
    assert lies_within(Proxies([]).clients(chains, None), chains)


def test_a_time_is_read_from_its_own_row_only():
    texts = every_text(["2026-01-05", " ", "10", ":", "00:00", "+", ".", "e", "1767607200"], 5)
    order = np.random.default_rng(0).permutation(texts.size)
    (times, outcomes), shuffled = parse_times(texts), parse_times(texts.take(order).compact())
    assert np.array_equal(outcomes[order], shuffled.outcome)
    assert np.array_equal(times[order][shuffled.outcome == 0], shuffled.time[shuffled.outcome == 0])
