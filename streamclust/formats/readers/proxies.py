"""The logs of load balancers and proxies, which have lines for TCP connections too."""

import numpy as np

from streamclust.columns.arrays import Bytes
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.scan import (
    CLOSE_BRACE,
    CLOSE_BRACKET,
    COLON,
    DASH,
    OPEN_BRACE,
    OPEN_BRACKET,
    QUOTE,
    SLASH,
    SPACE,
    find,
    find_either,
    peek,
)
from streamclust.columns.strings import u64, word_at
from streamclust.formats.readers.cells import MALFORMED, Cells, Reader, put
from streamclust.formats.records import RawRecords

_TUNNEL = b"CONNECT tcp HTTP/1.1"
_UNANSWERED = b"499"  # What nginx logs if the client goes away first.

_ADDRESS, _TIME, _STATUS, _REQUEST, _AGENT = range(5)
_BAR = np.uint8(ord("|"))
_MOZILLA = u64(int.from_bytes(b"Mozilla/", "little"))


class ProxyReader(Reader):
    """Reads a log with a `request` and a `status`, and says in HTTP's terms what they leave out.

    A TCP connection becomes a CONNECT, and a request that got no answer has the status 499. The
    filters then count them, where they would otherwise pass for page views.
    """

    is_log = True

    def __init__(self, lines: Reader) -> None:
        self._lines, self.escape = lines, lines.escape
        self.description, self.names = lines.description, lines.names

    def read(self, records: RawRecords) -> Cells:
        cells = super().read(records)
        columns = [cells.column_of[self.names.index(name)] for name in ("request", "status")]
        if min(columns) < 0:  # No line is in the format.
            return cells
        request, status = map(cells.column, columns)
        is_tunnel = (request.lengths == 0) | (cells.data.take(request.start, mode="clip") == DASH)
        is_unanswered = (status.lengths != 3) & ~is_tunnel
        if not (is_tunnel | is_unanswered).any():
            return cells
        at = len(cells.data)
        request.start[is_tunnel], request.end[is_tunnel] = at, at + len(_TUNNEL)
        at += len(_TUNNEL)
        status.start[is_unanswered], status.end[is_unanswered] = at, at + len(_UNANSWERED)
        added = np.frombuffer(_TUNNEL + _UNANSWERED, np.uint8)
        return cells._replace(data=np.concatenate([cells.data, added]))

    def _fill(self, records: RawRecords, cells: Cells) -> None:
        self._lines._fill(records, cells)


class HaproxyReader(Reader):
    """Reads `option httplog`, `httpslog` and `tcplog`, with or without a syslog prefix.

    That is `address:port [time] frontend backend/server timers status ... {headers} "request"`.
    """

    description = "HAProxy log"
    names = ("remote_addr", "time_local", "status", "request", "http_user_agent")
    escape = None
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
    while opening < end and peek(data, opening + 3, end) != SLASH:
        opening = find(data, opening + 1, end, OPEN_BRACKET)
    closing = find(data, opening, end, CLOSE_BRACKET)
    address, port = opening - 1, start
    while address > start and data[address - 1] != SPACE:
        address -= 1
        if port == start and data[address] == COLON:
            port = address
    if closing == end or port <= address:
        return False
    put(cells, _ADDRESS, row, address, port)
    put(cells, _TIME, row, opening + 1, closing)

    timers = _skip_words(data, closing, end, 3)
    status = _skip_words(data, timers, end, 1)
    slashes = 0
    for at in range(timers, status):
        slashes += data[at] == SLASH
    if slashes == 2:  # A TCP line has three timers, and an HTTP line five.
        put(cells, _STATUS, row, 0, 0)
        put(cells, _REQUEST, row, 0, 0)
        return status < end
    # HAProxy escapes any quote or brace within a header or a URL.
    quote = find(data, status, end, QUOTE)
    if slashes != 4 or quote == end:
        return False
    put(cells, _STATUS, row, status, find(data, status, end, SPACE))
    put(cells, _REQUEST, row, quote + 1, find(data, quote + 1, end, QUOTE))
    _read_agent(data, find(data, status, quote, OPEN_BRACE), quote, cells, row)
    return True


@inlined
def _skip_words(data: Bytes, at: int, end: int, count: int) -> int:
    for _ in range(count):
        at = min(find(data, at, end, SPACE) + 1, end)
    return at


@inlined
def _read_agent(data: Bytes, at: int, end: int, cells: Cells, row: int) -> None:
    """Captured headers have no names, but a browser's agent is known by how it begins."""
    while at < end and data[at] != CLOSE_BRACE:
        first, at = at + 1, find_either(data, at + 1, end, _BAR, CLOSE_BRACE)
        if first + 8 <= at and word_at(data, first) == _MOZILLA:
            put(cells, _AGENT, row, first, at)
