"""JSON, compared with Python's `json`."""

import json
import re

from streamclust.formats.readers.json_objects import JsonReader
from streamclust.formats.readers.paths import PathTree
from streamclust.formats.records import ObjectCutter, RawRecords
from streamclust.formats.values import ValueDecoder
from streamclust.settings.input import InputSettings
from tests.formats.fuzz.checks import (
    check_any_batch,
    cut_in_blocks,
    damaged,
    fields_of,
    some_damaged,
    some_text,
    tidied,
)
from tests.formats.reading import TEN

# The fields that are compared with `json`, by the keys that lead to them.
_FIELDS = {("user",): "user", ("url",): "url", ("größe",): "größe", ("user", "id"): "user.id"}
_FIELDS |= {(f"user{joint}id",): "user.id" for joint in ("", ".", "_", "-", " ")}
_READER = JsonReader(PathTree(dict.fromkeys(_FIELDS.values())))

_KEYS = [
    *("user", "user", "User", "id", "id", "user_id", "userId", "url", "größe", "x", "", 'a"\\'),
    *("visitor_id", "anonymous_id", "message_id", "distinct_id", "user_pseudo_id", "event"),
    *("ip", "xff", "user_agent", "referrer", "status", "value", "date", "time", "args", "page"),
    *("properties", "$device_id", "event_params", "key", "string_value", "cs-uri-stem"),
]
_TEXT = [*'ab/{}[],:"\\ \n\té😀', "\ud83d", "null", "?token=x", "x" * 31]
_SCALARS = [
    *(None, None, True, False, 0, -7, 200, 12.5, 1e21, -1e-7, 10**20, TEN),
    *(float("nan"), float("inf"), float("-inf"), "", "-", "n/a", "<NA>", "\\N", "page_location"),
    *("2026-01-05", "10:00", "2026-01-05T10:00:00Z", "1,234", "10.0.0.1", "192.0.2.1, ::1"),
    '{"$device_id": "d\\u00e9", "url": null}',
]
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"', re.DOTALL)


def _value(rng, depth):
    kind = rng.random() if depth < 3 else 1
    if kind < 0.2:
        return {rng.choice(_KEYS): _value(rng, depth + 1) for _ in range(rng.randint(0, 3))}
    if kind < 0.3:
        return [_value(rng, depth + 1) for _ in range(rng.randint(0, 3))]
    return rng.choice(_SCALARS) if rng.random() < 0.6 else some_text(rng, _TEXT)


def _changed(value, rng, depth=0):
    """`value` with one part of it replaced, most often by one of another type."""
    if not (value and isinstance(value, dict | list)) or (depth and rng.random() < 0.4):
        return _value(rng, depth)
    at = rng.choice(list(value)) if isinstance(value, dict) else rng.randrange(len(value))
    copy = value.copy()
    copy[at] = _changed(value[at], rng, depth + 1)
    return copy


def similar_records(rng, count):
    """Each is much like the one before, since that is where the reader's shortcuts could break."""
    pairs = [("ts", TEN), ("url", "/p?token=x"), ("user", rng.choice([None, "u", {"id": 1}]))]
    pairs += [(rng.choice(_KEYS), _value(rng, 1)) for _ in range(rng.randint(0, 6))]
    first = record = dict(rng.sample(pairs, len(pairs)))
    for _ in range(count):
        record = rng.choice([first, record, _changed(first, rng), _changed(record, rng)])
        yield record


def _writer(rng):
    """One of the ways in which programs write JSON."""
    options = {
        "ensure_ascii": rng.random() < 0.5,
        "indent": rng.choice([None, None, None, 0, 2, "\t"]),
        "separators": rng.choice([(",", ":"), (", ", ": "), (" , ", " : "), (",\n", ":\n")]),
    }
    escaped = rng.choice(["", "", "/", "<>", "éö", "i$ "])
    escapes = {ord(mark): "\\/" if mark == "/" else f"\\u{ord(mark):04X}" for mark in escaped}

    def write(value):
        text = json.dumps(value, **options)
        text = _STRING.sub(lambda string: string[0].translate(escapes), text)
        return text.encode(errors="backslashreplace")

    return write


def _is_object(value):
    """Whether `value` is an object, allowing the slips that the reader forgives.

    Web servers write any bytes and escapes in strings, and statuses such as 000.
    """
    text = _STRING.sub('""', value.decode("latin-1"))
    try:
        return isinstance(json.loads(re.sub(r"\d+", "1", re.sub("[\0- ]", " ", text))), dict)
    except ValueError:
        return False


def _leaves(value, keys=()):
    if isinstance(value, tuple):
        for key, inner in value:
            yield from _leaves(inner, (*keys, key.lower()))
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(inner, keys)
    elif value is not None and keys in _FIELDS:
        text = json.dumps(value) if isinstance(value, bool) else value
        yield _FIELDS[keys], re.sub("[\ud800-\udfff]", "\ufffd", text).encode()


def _check_against_json(values):
    for value, found in zip(values, fields_of(_READER, RawRecords.of(values)), strict=True):
        assert (found is not None) == _is_object(value), value
        try:
            as_written = dict.fromkeys(("parse_int", "parse_float", "parse_constant"), str)
            record = json.loads(value.decode(), object_pairs_hook=tuple, **as_written)
        except ValueError:
            continue
        assert found is None or found == tidied(dict(_leaves(record))), (value, found)


def json_values(rng):
    values = list(map(_writer(rng), similar_records(rng, 40)))
    decoder = ValueDecoder(InputSettings(format="json"))
    for batch in (values, some_damaged(values, rng)):
        _check_against_json(batch)
        check_any_batch(decoder.decode, batch, rng)
    return 2 * len(values)


def json_documents(rng):
    """Valid JSON is cut into its objects however it is laid out, and wherever blocks end."""
    write, records = _writer(rng), list(similar_records(rng, 20))
    if rng.random() < 0.6:
        content = write(records)
    else:
        content = rng.choice([b"", b"\n", b"\r\n", b"\n\n"]).join(map(write, records))
    found = [record for _, record in cut_in_blocks(ObjectCutter(), content, rng)]
    assert [json.dumps(json.loads(each)) for each in found] == list(map(json.dumps, records)), (
        content
    )
    _check_against_json(found)
    content = damaged(content, rng, rng.randint(1, 10))
    once, again = (cut_in_blocks(ObjectCutter(), content, rng) for _ in range(2))
    assert once == again, content
    return len(found) + len(once)


def broken_json_documents(rng):
    """Where each object begins a line, those that are cut short cost only themselves."""
    indent, is_array = rng.choice([None, 2]), rng.random() < 0.5
    whole = [json.dumps(record, indent=indent).encode() for record in similar_records(rng, 20)]
    texts = [text[: rng.randrange(1, len(text))] if rng.random() < 0.2 else text for text in whole]
    content = b"[\n" + b",\n".join(texts) + b"\n]" if is_array else b"\n".join(texts)
    found = [record for _, record in cut_in_blocks(ObjectCutter(), content, rng)]
    assert len(found) == len(texts), content
    assert list(filter(_is_object, found)) == list(filter(_is_object, texts)), content
    return len(found)
