"""Common and Combined access logs, with whatever is usually written before and after them."""

from streamclust.columns.arrays import Bytes
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.scan import (
    CLOSE_BRACKET,
    COLON,
    COMMA,
    DASH,
    DOT,
    OPEN_BRACKET,
    QUOTE,
    SLASH,
    SPACE,
    closing_quote,
    find,
    is_digit,
    is_letter,
    peek,
    read_digits,
)
from streamclust.formats.readers.cells import MALFORMED, Cells, Reader, put
from streamclust.formats.records import RawRecords

_HOST, _ADDRESS, _USER, _TIME, _REQUEST, _STATUS, _REFERRER = range(7)


class AccessLogReader(Reader):
    """Reads `[host] addresses ident user [time] "request" status size ["referrer" "agent"]`."""

    description = "Common or Combined log"
    names = (
        *("host", "remote_addr", "remote_user", "time_local", "request", "status"),
        *("http_referer", "http_user_agent", "http_x_forwarded_for"),
    )
    is_log = True

    def _fill(self, records: RawRecords, cells: Cells) -> None:
        _read_lines(records, cells)


@kernel
def _read_lines(records: RawRecords, cells: Cells) -> None:
    data, start, end, _ = records
    for row in range(len(start)):
        if not _read_line(data, start[row], end[row], cells, row):
            cells.faults[row] = MALFORMED


@inlined
def _read_line(data: Bytes, start: int, end: int, cells: Cells, row: int) -> bool:
    opening = find(data, start, end, OPEN_BRACKET)
    while opening < end and not (
        peek(data, opening + 3, end) == SLASH or peek(data, opening + 5, end) == DASH
    ):
        opening = find(data, opening + 1, end, OPEN_BRACKET)
    closing = find(data, opening, end, CLOSE_BRACKET)
    if opening - start < 6 or peek(data, closing + 2, end) != QUOTE:
        return False
    _read_client(data, start, opening - 1, cells, row)
    put(cells, _TIME, row, opening + 1, closing)

    quote = closing_quote(data, closing + 3, end)
    if not _has_status(data, quote, end):
        # Old servers escape nothing in the request, so there it runs up to the status.
        quote = find(data, closing + 3, end, QUOTE)
        while not _has_status(data, quote, end):
            if quote == end:
                return False
            quote = find(data, quote + 1, end, QUOTE)
    at = quote + 5
    put(cells, _REQUEST, row, closing + 3, quote)
    put(cells, _STATUS, row, quote + 2, at)

    at = find(data, at + 1, end, SPACE)
    for field in range(_REFERRER, _REFERRER + 3):
        if peek(data, at + 1, end) != QUOTE:
            break
        quote = closing_quote(data, at + 2, end)
        if quote == end:
            return False
        put(cells, field, row, at + 2, quote)
        at = quote + 1
    return True


@inlined
def _has_status(data: Bytes, quote: int, end: int) -> bool:
    """Whether a status of three digits comes after the quote at `quote`."""
    _, stop = read_digits(data, quote + 2, end)
    return bool(stop == quote + 5 and peek(data, stop, end) == SPACE)


@inlined
def _read_client(data: Bytes, start: int, end: int, cells: Cells, row: int) -> None:
    """Read `[host] addresses ident user`. A user's name may hold spaces."""
    ident = end - 4
    if not (data[end - 1] == DASH and data[end - 2] == SPACE and data[end - 3] == DASH):
        ident = find(data, start, end, SPACE)
        first_space = ident
        while ident < end and not (
            peek(data, ident + 1, end) == DASH and peek(data, ident + 2, end) == SPACE
        ):
            ident = find(data, ident + 1, end, SPACE)
        ident = first_space if ident == end else ident
        user = min(find(data, ident + 1, end, SPACE) + 1, end)
        if peek(data, user, end) != QUOTE:  # Apache writes an empty name as "".
            put(cells, _USER, row, user, end)
    space = find(data, start, ident, SPACE)
    if space < ident and _is_host(data, start, space) and data[space + 1] != DASH:
        put(cells, _HOST, row, start, space)
        start = space + 1
    put(cells, _ADDRESS, row, start, ident)


@inlined
def _is_host(data: Bytes, start: int, end: int) -> bool:
    """Whether a line's first word is a virtual host, and not the first of several addresses."""
    if end == start or data[start] == QUOTE or data[end - 1] == COMMA:
        return False
    colon = find(data, start, end, COLON)
    if colon == end:
        return is_letter(peek(data, end - 1, end))
    is_ipv6 = find(data, colon + 1, end, COLON) < end
    return not is_ipv6 and (find(data, start, end, DOT) < end or is_digit(peek(data, end - 1, end)))
