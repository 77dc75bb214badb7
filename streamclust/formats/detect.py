"""Recognising the syntax of a file from its first bytes."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from streamclust.errors import NoEventsError, UserError
from streamclust.formats.catalog.servers import CLOUDFRONT_COLUMNS, IIS_FIELDS, LOG_FORMATS
from streamclust.formats.catalog.trackers import SNOWPLOW_COLUMNS
from streamclust.formats.catalog.usual import plain_name
from streamclust.formats.mapping import configured_fields, wanted_fields
from streamclust.formats.readers.access_log import AccessLogReader
from streamclust.formats.readers.cells import Reader
from streamclust.formats.readers.delimited import DelimitedReader
from streamclust.formats.readers.json_objects import JsonReader
from streamclust.formats.readers.template import log_format_reader, separated_reader
from streamclust.formats.records import LineCutter, ObjectCutter
from streamclust.formats.tables import SEPARATORS, find_header, newline_of
from streamclust.settings.input import InputSettings

FIELDS_DIRECTIVE = "#Fields:"

# How a line of each format begins.
LINE_SHAPES = {
    "json": re.compile(rb'\s*\{\s*"'),
    "alb": re.compile(rb"\w+ \d{4}-\d\d-\d\dT\S+ \S+ \S+:\d+ "),
    "elb": re.compile(rb"\d{4}-\d\d-\d\dT\S+ \S+ \S+:\d+ "),
    "cloudfront": re.compile(rb"\d{4}-\d\d-\d\d\t[\d:]{8}\t[A-Z]{3}\d[^\t]*\t\d+\t"),
    "snowplow": re.compile(rb"[^\t]*\t\w+\t[^\t]*\t\d{4}-\d\d-\d\d [^\t]+\t(?:[^\t]*\t){123}"),
    IIS_FIELDS: re.compile(
        rb"\d{4}-\d\d-\d\d [\d:]{8} \S+ [A-Z]+ \S+ \S+ \d+( \S+){4}( \d+){4}\s*$"
    ),
    "combined": re.compile(rb'[^\t]{5,1000}? \[\d[^\]]{15,40}\] "'),
}
# Tab-separated formats that come without a header.
TAB_FORMATS = {
    "cloudfront": ("CloudFront log", CLOUDFRONT_COLUMNS),
    "snowplow": ("Snowplow enriched TSV", SNOWPLOW_COLUMNS),
}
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
        return JsonReader(wanted_fields(settings))
    if name == "combined":
        return _checked(AccessLogReader(), settings)
    if name in TAB_FORMATS:
        description, fields = TAB_FORMATS[name]
        return _checked(separated_reader(description, fields.split(), "\t", wanted), settings)
    if name.startswith(FIELDS_DIRECTIVE):
        separator = "\t" if "\t" in name or "x-edge-location" in name else " "
        names = name.removeprefix(FIELDS_DIRECTIVE).split() or ["-"]
        reader = separated_reader(f"W3C log of {len(names)} fields", names, separator, wanted)
        reader.stands_alone = name in (settings.format, IIS_FIELDS)
        if name != IIS_FIELDS and separator == " ":
            # Where logs were joined or cut, lines may have lost the header that they belong to.
            reader.fallback = separated_reader(
                reader.description, IIS_FIELDS.split()[1:], " ", wanted
            )
        return _checked(reader, settings)
    description, template = LOG_FORMATS.get(name, ("log of input.format", name))
    return _checked(log_format_reader(description, template, wanted), settings)


def _wanted(settings: InputSettings) -> set[str]:
    return set(map(plain_name, wanted_fields(settings)))


def _checked(reader: Reader, settings: InputSettings) -> Reader:
    """Return `reader`, or raise a `UserError` if it lacks the fields that the settings name."""
    present = {"auto", *map(plain_name, reader.names)}
    for role in ("visitor", "time", "page", "event", "event_id", "user_id", "value"):
        names = configured_fields(settings, role)
        columns = ("properties" if name.startswith("properties.") else name for name in names)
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
    name, share = _commonest_shape(lines)
    if share == 1 or (name == "json" and share > 0.5):
        return name
    # A table may hold log lines in a column, and most lines of a log may be noise.
    wanted = _wanted(settings)
    header = find_header(head, is_known=lambda column: plain_name(column) in wanted)
    known = wanted.intersection(map(plain_name, header.names)) if header else ()
    if len(known) >= 2 and head.lstrip()[:1] != b"{":
        return "csv"
    name, share = _commonest_shape(head.split(newline.encode()))
    return name if share else "csv"


def _commonest_shape(lines: list[bytes]) -> tuple[str, float]:
    counts = {name: sum(map(bool, map(shape.match, lines))) for name, shape in LINE_SHAPES.items()}
    name = max(counts, key=counts.__getitem__)
    return name, counts[name] / max(len(lines), 1)


def _is_document(head: bytes) -> bool:
    """Whether JSON is an array or has objects that span lines, unlike JSON Lines."""
    if re.match(rb"\s*(\[\s*[{\]]|\{\s*\n\s*\"[^\n]*\n\s*[^{\s])", head):
        return True
    text = head[: 1 << 16].decode(errors="replace").lstrip()
    try:
        return text.startswith("{") and "\n" in text[: json.JSONDecoder().raw_decode(text)[1]]
    except ValueError, RecursionError:
        return False
