"""Log lines, compared with the fields that a server wrote them from."""

from streamclust.formats.decoder import Decoder
from streamclust.formats.detect import named_reader
from streamclust.formats.records import RawRecords
from streamclust.settings.input import InputSettings
from tests.formats.fuzz.checks import check_any_batch, check_fields, some_damaged, some_text

_URL = [*'ab/,;:[]"\\?=%-é', "x" * 31]
_HEADER = [*_URL, " ", ", ", "\t", '" 200 1 "', '" "', "[05/"]


def _escaped(text, rng):
    """As Apache or nginx writes a client's text."""
    named = rng.choice([{}, {'"': '\\"', "\\": "\\\\", "\t": "\\t"}])
    return "".join(
        named.get(mark, f"\\x{ord(mark):02x}") if mark in '"\\' or not " " <= mark <= "~" else mark
        for mark in text.encode().decode("latin-1")
    )


def _fields(rng):
    return {
        "remote_addr": rng.choice(["203.0.113.9", "10.0.0.1", "2001:db8::1", "::1"]),
        "remote_user": rng.choice(["-", "-", "ann"]),
        "time_local": rng.choice(["05/Jan/2026:10:00:00 +0000", "06/Jan/2026:23:59:59 -0530"]),
        "request": rng.choice(["GET /{} HTTP/1.1", "GET /{}", "-"]).format(some_text(rng, _HEADER)),
        "status": rng.choice(["200", "404", "000"]),
        "http_referer": rng.choice(["-", "https://a.example/" + some_text(rng, _URL)]),
        "http_user_agent": some_text(rng, _HEADER),
        "http_x_forwarded_for": rng.choice(["-", "192.0.2.1", "192.0.2.1, 10.0.0.2"]),
    }


def _check(log_format, lines, records, rng):
    settings, values = InputSettings(format=log_format), [line.encode() for line in lines]
    reader = named_reader(settings.format, settings)
    expected = [{name: text.encode() for name, text in record.items()} for record in records]
    check_fields(reader, values, expected)
    decoder = Decoder(reader, settings)
    check_any_batch(
        lambda batch: decoder.decode(RawRecords.of(batch)), some_damaged(values, rng), rng
    )
    return 2 * len(values)


def access_logs(rng):
    lines, records = [], []
    for _ in range(30):
        record = dict(list(_fields(rng).items())[: rng.choice([5, 7, 8])])
        address, user, time, request, status, *headers = (
            _escaped(text, rng) for text in record.values()
        )
        line = f'{address} - {user} [{time}] "{request}" {status} {rng.choice(["-", 512])}'
        if rng.random() < 0.2:
            record["host"] = rng.choice(["a.example", "a.example:443"])
            line = f"{record['host']} {line}"
        lines.append(line + "".join(f' "{header}"' for header in headers))
        records.append(record)
    return _check("combined", lines, records, rng)


def template_logs(rng):
    """Lines of an nginx `log_format` or a W3C `#Fields:` line, with the fields in any order."""
    records = [_fields(rng) | {"uri": "/" + some_text(rng, _URL)} for _ in range(30)]
    names = rng.sample(list(records[0]), rng.randint(1, len(records[0])))
    records = [{name: record[name] for name in names} for record in records]
    separator = rng.choice([" ", "\t"])
    if rng.random() < 0.3:  # W3C logs escape nothing, but have no spaces within a field.
        spaces = str.maketrans(" \t", "++")
        records = [
            {name: text.translate(spaces) for name, text in each.items()} for each in records
        ]
        lines = [separator.join(record.values()) for record in records]
        return _check("#Fields: " + separator.join(names), lines, records, rng)
    wrappers = [
        '"{}"' if name in ("request", "http_user_agent") else rng.choice(['"{}"', "{}"])
        for name in names
    ]
    layout = rng.choice([separator, "|"]).join(wrappers)
    lines = [layout.format(*(_escaped(text, rng) for text in each.values())) for each in records]
    return _check(layout.format(*(f"${name}" for name in names)), lines, records, rng)
