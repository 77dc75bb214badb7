"""Telling the format of a single line from how it begins."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamclust.columns.arrays import Bools, Ints
from streamclust.columns.arrow import flags_of, to_arrow
from streamclust.columns.scan import OPEN_BRACE
from streamclust.columns.strings import Strings
from streamclust.formats.catalog.servers import (
    IIS_FIELDS,
    REALTIME_FIELDS_WITH_SERVER,
    REALTIME_FIRST_FIELDS,
)
from streamclust.settings.input import InputSettings

UNKNOWN = ""

_ENVOY = r'\[\d{4}-\d\d-\d\dT[^\] ]+\] "[^"]*" \d+ \S+ '
_REALTIME = r"\d{10}\.\d+\t[^\t]+\t"
_REALTIME_REQUEST = r"[\d.-]+\t\d{3}\t\d+\t(?:[^\t]+\t){4}\d+\t[A-Z]{3}\d"
_REALTIME_REST = r"(?:[^\t]*\t){4}HTTP/[^\t]+\tIPv[46](?:\t[^\t]*){6}"

# How a line of each format begins. The first that fits counts.
LINE_SHAPES = {
    "json": r'\s*(?:\{\s*"|\[\s*\{)',
    "combined": r'[^\t]{5,} \[\d[^\]]{15,40}\] "',
    "alb": r"\w+ \d{4}-\d\d-\d\dT\S+ \S+ \S+:\d+ ",
    "elb": r"\d{4}-\d\d-\d\dT\S+ \S+ \S+:\d+ [^\[]",
    "cloudfront": r"\d{4}-\d\d-\d\d\t[\d:]{8}\t[A-Z]{3}\d[^\t]*\t\d+\t",
    "cloudfront_realtime": _REALTIME + _REALTIME_REQUEST + _REALTIME_REST,
    REALTIME_FIRST_FIELDS: _REALTIME + _REALTIME_REQUEST,
    REALTIME_FIELDS_WITH_SERVER: _REALTIME + r"[^\t]+\t" + _REALTIME_REQUEST + _REALTIME_REST,
    "envoy": _ENVOY + r'\d+ \d+ \S+ \S+ "',
    "istio": _ENVOY + r'\S+ \S+ "',
    "proxy_manager": r'\[\d\d/[^\]]+\] [^"]+ "[^"]*" \[Client ',
    "snowplow": r"[^\t]*\t\w+\t[^\t]*\t\d{4}-\d\d-\d\d [^\t]+\t(?:[^\t]*\t){123}",
    IIS_FIELDS: r"\d{4}-\d\d-\d\d [\d:]{8} \S+ [A-Z]+ \S+ \S+ \d+( \S+){4}( \d+){4}\s*$",
    "haproxy": r"[^\t]*:\d+ \[\d\d/\w{3}/\d{4}:[\d:.]+\] \S+ \S+/\S+ [-+\d]+/[-+\d]+/",
}


def line_format(settings: InputSettings) -> str | None:
    """The format that the settings give for lines that come alone, without a file's header."""
    return None if settings.format in ("auto", "json", "csv", "tsv", "w3c") else settings.format


def rows_by_format(
    lines: Strings, settings: InputSettings, or_else: str = UNKNOWN
) -> dict[str, Ints]:
    """The rows of each format that occurs. JSON is recognised whatever format is configured."""
    configured = line_format(settings)
    if configured and configured.startswith("{"):
        return {configured: np.arange(lines.size)}
    is_object = first_bytes(lines) == OPEN_BRACE
    found, left = {"json": np.flatnonzero(is_object)}, np.flatnonzero(~is_object)

    def claim(name: str, rows: Ints) -> None:
        found[name] = np.sort(np.append(found[name], rows)) if name in found else rows

    if len(left):
        texts = lines.take(left).to_arrow().view(pa.large_binary())
        for name in ["json"] if configured else LINE_SHAPES:
            if len(left) and (fits := _match(texts, LINE_SHAPES[name])).any():
                claim(name, left[fits])
                texts, left = texts.filter(to_arrow(~fits)), left[~fits]
        claim(configured or or_else, left)
    return {name: rows for name, rows in found.items() if len(rows)}


def first_bytes(lines: Strings) -> NDArray[np.int16]:
    """The first byte of each line, or -1 if it is empty."""
    if not len(lines.data):
        return np.full(lines.size, -1, np.int16)
    return np.where(
        lines.end > lines.start, lines.data.take(lines.start, mode="clip"), np.int16(-1)
    )


def _match(texts: pa.LargeBinaryArray, shape: str) -> Bools:
    import pyarrow.compute as pc  # It is slow to import, and JSON has no need of it.

    return flags_of(pc.match_substring_regex(texts, f"^(?:{shape})"))
