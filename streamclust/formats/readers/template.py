"""Log lines that follow a template: fields with fixed text between them."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Bytes, Ints
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.scan import COLON, COMMA, QUOTE, SPACE, closing_quote, find, peek
from streamclust.columns.strings import Strings, same_bytes
from streamclust.errors import UserError
from streamclust.formats.catalog.servers import APACHE_DIRECTIVES
from streamclust.formats.catalog.usual import USUAL, plain_name
from streamclust.formats.readers.cells import MALFORMED, Cells, Reader, put
from streamclust.formats.records import RawRecords

_NGINX_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_APACHE_DIRECTIVE = re.compile(r"%[<>]?!?[\d,]*(?:\{([^}]*)\})?[<>]?(\^?[a-zA-Z]{1}|%)")
_APACHE_PREFIXES = {"i": "http_", "C": "cookie_", "o": "sent_http_"}
_URL_FIELDS = {
    plain_name(name) for role in ("page", "query", "referrer") for name in USUAL[role].split()
}


class _Template(NamedTuple):
    texts: Strings  # The text before each field, then that after the last.
    spaces: Ints  # By field, how many spaces its value holds.
    wanted: Ints  # By field, 1 if its place is to be noted.
    lists: Ints  # By field, 1 if it may be a list, which goes on after a comma and a space.


class TemplateReader(Reader):
    """Reads lines of `texts[0]`, a field, `texts[1]`, and so on. A line may go on after that."""

    is_log = True

    def __init__(
        self,
        description: str,
        names: Sequence[str],
        texts: Sequence[str],
        wanted: Collection[str],
        has_lists: bool,
    ) -> None:
        self.description = description
        self.names = tuple(name.partition(" ")[0] for name in names)
        self._template = _Template(
            texts=Strings.of(texts),
            spaces=np.array([name.count(" ") for name in names]),
            wanted=np.array([int(plain_name(name) in wanted) for name in self.names]),
            lists=np.array(
                [int(has_lists and plain_name(name) not in _URL_FIELDS) for name in self.names]
            ),
        )

    def _fill(self, records: RawRecords, cells: Cells) -> None:
        _read_lines(records, self._template, cells)


def separated_reader(
    description: str, names: Sequence[str], separator: str, wanted: Collection[str]
) -> TemplateReader:
    """A reader of unquoted fields, as in W3C logs."""
    texts = ["", *[separator] * (len(names) - 1), ""]
    reader = TemplateReader(description, names, texts, wanted, has_lists=False)
    reader.escape = None
    return reader


def log_format_reader(description: str, log_format: str, wanted: Collection[str]) -> TemplateReader:
    """A reader for the text of an nginx `log_format` or an Apache `LogFormat`."""
    log_format = log_format.replace('\\"', '"').replace("\\t", "\t")
    if not _NGINX_VARIABLE.search(log_format):
        # A time that is written in pieces, such as %{%T}t.%{msec_frac}t %{%z}t, is one field.
        log_format = re.sub(r"\}t([ .]?)%\{(?=[^}]*\}t)", r"\1", log_format)
        log_format = _APACHE_DIRECTIVE.sub(_as_variable, log_format)
    parts = re.split(r"\$(?:\{([^}]+)\}|(\w+))", log_format)
    texts = parts[::3]
    names = [braced or bare for braced, bare in zip(parts[1::3], parts[2::3], strict=True)]
    for at in reversed(range(1, len(names))):
        if not texts[at]:
            if plain_name(names[at]) not in ("isargs", "args", "querystring"):
                raise UserError(
                    f"input.format has nothing between {names[at - 1]} and {names[at]}, "
                    "so they can't be told apart"
                )
            del names[at], texts[at]  # A path and its query are read as one.
    if not names:
        raise UserError("input.format names no field")
    spaced = [name + " " if name == "time_local" else name for name in names]
    return TemplateReader(description, spaced, texts, wanted, has_lists=True)


def _as_variable(directive: re.Match[str]) -> str:
    """An Apache directive as an nginx variable, with a trailing space for each in its value."""
    argument, letter = directive.groups()
    if letter == "t" and argument:
        return "${time" + " " * argument.count(" ") + "}"
    if argument and letter in _APACHE_PREFIXES:
        return "${" + _APACHE_PREFIXES[letter] + argument.lower().replace("-", "_") + "}"
    return APACHE_DIRECTIVES.get(letter, "${" + (argument or "apache_" + letter) + "}")


@kernel
def _read_lines(records: RawRecords, template: _Template, cells: Cells) -> None:
    data, start, end, _ = records
    for row in range(len(start)):
        if not _read_line(data, start[row], end[row], template, cells, row):
            cells.faults[row] = MALFORMED


@inlined
def _has_text(data: Bytes, at: int, end: int, texts: Strings, index: int) -> bool:
    length = texts.end[index] - texts.start[index]
    return bool(at + length <= end and same_bytes(texts.data, texts.start[index], data, at, length))


@inlined
def _read_line(data: Bytes, at: int, end: int, template: _Template, cells: Cells, row: int) -> bool:
    texts, spaces, wanted, lists = template
    if not _has_text(data, at, end, texts, 0):
        return False
    at += texts.end[0]
    for field in range(len(wanted)):
        first = at
        for _ in range(spaces[field]):
            at = min(find(data, at, end, SPACE) + 1, end)
        length = texts.end[field + 1] - texts.start[field + 1]
        if length == 0:  # The last field ends with the line, or at a tab if tabs separate fields.
            stop = texts.data[texts.end[field] - 1] if field else SPACE
            at = find(data, at, end, stop) if stop < SPACE else end
        else:
            at = _next_text(data, at, end, texts, field + 1, lists[field])
            if at == end:
                return False
        if wanted[field]:
            put(cells, field, row, first, at)
        at += length
    return True


@inlined
def _next_text(data: Bytes, start: int, end: int, texts: Strings, index: int, is_list: int) -> int:
    """Where the text that ends a field is, or `end`."""
    byte = texts.data[texts.start[index]]
    is_single = texts.end[index] - texts.start[index] == 1
    at = start - 1
    while True:
        at = closing_quote(data, at + 1, end) if byte == QUOTE else find(data, at + 1, end, byte)
        if at == end:
            return end
        if byte == COLON and is_single:  # Before a port: the last colon of an IPv6 address.
            word_end = find(data, at, end, SPACE)
            while find(data, at + 1, word_end, COLON) < word_end:
                at = find(data, at + 1, word_end, COLON)
        if is_list and byte == SPACE and at > start:
            if peek(data, at - 1, end) == COMMA:
                continue
            if is_single and peek(data, at + 1, end) == COLON and peek(data, at + 2, end) == SPACE:
                at += 2  # Nginx puts " : " between the upstreams of an internal redirect.
                continue
        if is_single or _has_text(data, at, end, texts, index):
            return at
