"""Recognising the syntax of a file from its first bytes."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from streamclust.errors import NoEventsError, UserError
from streamclust.formats.catalog.servers import (
    CLOUDFRONT_COLUMNS,
    IIS_FIELDS,
    LOG_FORMATS,
    PROXY_FORMATS,
    REALTIME_COLUMNS,
    REALTIME_FIRST_FIELDS,
    SHORTER_FORMATS,
)
from streamclust.formats.catalog.trackers import SNOWPLOW_COLUMNS
from streamclust.formats.catalog.usual import plain_name
from streamclust.formats.mapping import configured_fields, wanted_fields
from streamclust.formats.readers.access_log import AccessLogReader
from streamclust.formats.readers.cells import Reader
from streamclust.formats.readers.delimited import DelimitedReader
from streamclust.formats.readers.json_objects import JsonReader
from streamclust.formats.readers.paths import PathTree
from streamclust.formats.readers.proxies import HaproxyReader, ProxyReader
from streamclust.formats.readers.template import log_format_reader, separated_reader
from streamclust.formats.records import LineCutter, ObjectCutter, RawRecords
from streamclust.formats.shapes import LINE_SHAPES, UNKNOWN, line_format, rows_by_format
from streamclust.formats.tables import SEPARATORS, find_header, newline_of
from streamclust.settings.input import InputSettings

FIELDS_DIRECTIVE = "#Fields:"

# Tab-separated formats that come without a header.
TAB_FORMATS = {
    "cloudfront": ("CloudFront log", CLOUDFRONT_COLUMNS),
    "cloudfront_realtime": ("CloudFront real-time log", REALTIME_COLUMNS),
    "snowplow": ("Snowplow enriched TSV", SNOWPLOW_COLUMNS),
}
_CHECKED_ROLES = (
    *("visitor", "time", "page", "event", "event_id", "user_id", "value", "order_id", "sequence"),
    *("method", "device", "medium", "source", "campaign", "category"),
)
_EMBEDDED = ("properties.", "event_properties.")  # These columns may hold JSON as text.
_W3C_DIRECTIVES = (b"#Fields:", b"#Software:", b"#Version:")
_SAMPLE_LINES = 200


class Layout(NamedTuple):
    """How a file is cut into records, and how those are read."""

    cutter: LineCutter | ObjectCutter
    reader: Reader | None  # None until a W3C log names its fields.
    header_line: int = 0  # Records begin after it.
    has_directives: bool = False  # Whether lines that begin with # describe the others.


def detect(head: bytes, settings: InputSettings) -> Layout:
    """The layout of the file that begins with `head`. The caller adds its name to any error."""
    newline = newline_of(head)
    name = _name_of(head, newline, settings) if settings.format == "auto" else settings.format
    if line_format(settings) and "json" in _shapes([head.lstrip()[:100]], settings):
        named_reader(name, settings)  # Fails now if the settings don't fit it.
        name = "json"  # The lines of that format are in envelopes.
    if name == "json" and _is_document(head):
        return Layout(ObjectCutter(), named_reader(name, settings))
    if name not in ("csv", "tsv"):
        reader = None if name == "w3c" else named_reader(name, settings)
        is_w3c = name in ("w3c", "cloudfront") or name.startswith(FIELDS_DIRECTIVE)
        return Layout(LineCutter(newline), reader, has_directives=is_w3c)
    wanted = _wanted(settings)
    separators = "\t" if name == "tsv" else SEPARATORS
    header = find_header(head, separators, lambda name: plain_name(name) in wanted)
    if header is None or len(header.names) < 2 or b"\0" in head[:8]:
        raise NoEventsError(
            "the format is not recognised; it should be UTF-8 JSON, a table with a header or an "
            "access log, whose log_format or LogFormat string can be given as input.format"
        )
    if wanted.isdisjoint(map(plain_name, header.names)):
        raise NoEventsError(
            f"{unknown_columns(header.names)}, or give a log's format as input.format"
        )
    reader = _checked(DelimitedReader(header.names, header.separator, wanted), settings)
    return Layout(LineCutter(newline, header.separator), reader, header.line)


@lru_cache(maxsize=64)
def named_reader(name: str, settings: InputSettings) -> Reader:
    """The reader for a format that needs no header: a name, a template or a `#Fields:` line."""
    wanted = _wanted(settings)
    if name == "json":
        return JsonReader(path_tree(settings))
    if name == "combined":
        return _checked(AccessLogReader(), settings)
    if name == "haproxy":
        return _checked(ProxyReader(HaproxyReader()), settings)
    if name in TAB_FORMATS:
        description, fields = TAB_FORMATS[name]
        reader = separated_reader(description, fields.split(), "\t", wanted)
        if name == "cloudfront_realtime":
            first_fields = REALTIME_FIRST_FIELDS.split()[1:]
            reader.fallback = separated_reader(description, first_fields, "\t", wanted)
        return _checked(reader, settings)
    if name.startswith(FIELDS_DIRECTIVE):
        names = name.removeprefix(FIELDS_DIRECTIVE).split() or ["-"]
        is_realtime = names[0] == "timestamp" and "c-ip" in names
        separator = "\t" if "\t" in name or "x-edge-location" in name or is_realtime else " "
        kind = "CloudFront real-time" if is_realtime else "W3C"
        reader = separated_reader(f"{kind} log of {len(names)} fields", names, separator, wanted)
        reader.stands_alone = name == settings.format or name in LINE_SHAPES
        if name != IIS_FIELDS and separator == " ":
            # Where logs were joined or cut, lines may have lost the header that they belong to.
            reader.fallback = separated_reader(
                reader.description, IIS_FIELDS.split()[1:], " ", wanted
            )
        return _checked(reader, settings)
    description, template = LOG_FORMATS.get(name, ("log of input.format", name))
    reader = log_format_reader(description, template, wanted)
    if name in SHORTER_FORMATS:
        reader.fallback = log_format_reader(description, SHORTER_FORMATS[name], wanted)
    return _checked(ProxyReader(reader) if name in PROXY_FORMATS else reader, settings)


@lru_cache(maxsize=64)
def path_tree(settings: InputSettings) -> PathTree:
    """The fields to look for in records that name their own."""
    return PathTree(wanted_fields(settings))


def _wanted(settings: InputSettings) -> set[str]:
    return set(map(plain_name, wanted_fields(settings)))


def _checked(reader: Reader, settings: InputSettings) -> Reader:
    """Return `reader`, or raise a `UserError` if it lacks the fields that the settings name."""
    present = {"auto", *map(plain_name, reader.names)}
    for role in _CHECKED_ROLES:
        names = configured_fields(settings, role)
        columns = (name.partition(".")[0] for name in names if name.startswith(_EMBEDDED))
        if names and present.isdisjoint(map(plain_name, (*names, *columns))):
            fields = listed(reader.names)
            raise UserError(f"input.{role} names {listed(names)}, but the fields are {fields}")
    return reader


def unknown_columns(names: Sequence[str]) -> str:
    return (
        f"no column is recognised among {listed(names)}; "
        "name them with input.visitor, input.time and input.page"
    )


def listed(names: Sequence[str]) -> str:
    # Where a table has no header, the names are its first row, and a query may hold a secret.
    shown = ", ".join(repr(name[:40].partition("?")[0]) for name in names[:20])
    return shown + (f" and {len(names) - 20} more" if len(names) > 20 else "")


def _name_of(head: bytes, newline: str, settings: InputSettings) -> str:
    """Guess the name of the format. Anything unknown is tried as a table."""
    if _is_document(head):
        return "json"
    lines = list(filter(bytes.strip, head.split(newline.encode(), _SAMPLE_LINES)[:_SAMPLE_LINES]))
    if any(line.startswith(_W3C_DIRECTIVES) for line in lines):
        return "w3c"
    name, share = _commonest_shape(lines, settings)
    if share == 1 or (name == "json" and share >= 0.5):
        return name
    # A table may hold log lines in a column, and most lines of a log may be noise.
    wanted = _wanted(settings)
    header = find_header(head, is_known=lambda column: plain_name(column) in wanted)
    known = wanted.intersection(map(plain_name, header.names)) if header else ()
    if len(known) >= 2 and head.lstrip()[:1] != b"{":
        return "csv"
    name, share = _commonest_shape(head.split(newline.encode()), settings)
    return name if share else "csv"


def _commonest_shape(lines: list[bytes], settings: InputSettings) -> tuple[str, float]:
    counts = _shapes(lines, settings) | {UNKNOWN: 0}
    name = max(counts, key=counts.__getitem__)
    return name, counts[name] / max(len(lines), 1)


def _shapes(lines: list[bytes], settings: InputSettings) -> dict[str, int]:
    """How many of the lines each format has. A brace alone doesn't make a line JSON here."""
    lines = [line for line in lines if not re.match(rb'\{(?!\s*")', line)]
    found = rows_by_format(RawRecords.of(lines).text, settings)
    return {name: len(rows) for name, rows in found.items()}


def _is_document(head: bytes) -> bool:
    """Whether JSON is an array or has objects that span lines, unlike JSON Lines."""
    if re.match(rb"\s*(\[\s*[{\]]|\{\s*\n\s*\"[^\n]*\n\s*[^{\s])", head):
        return True
    text = head[: 1 << 16].decode(errors="replace").lstrip()
    try:
        return text.startswith("{") and "\n" in text[: json.JSONDecoder().raw_decode(text)[1]]
    except ValueError, RecursionError:
        return False
