"""Keeps clients that hold a connection without using it from crowding out the others.

It also sends the answers that are ready as soon as their request's headers have been read.
"""

import asyncio
import math
import resource
import socket
import time
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import httptools
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

REQUEST_SECONDS = 10.0  # The time that a client has to send a request.
_BODY_BYTES_PER_SECOND = 10_000  # Each such amount of body extends that time by a second.
_MAX_HEAD_BYTES = 1 << 16
_MAX_CONNECTIONS = 4096
_SHARE_OF_OPEN_FILES = 0.75  # The rest are for the input, the state, Kafka and other instances.
_ACCEPTED_AT_ONCE = 16
_BACKLOG = 2048
_UNREAD_ANSWER_MS = 120_000
_NOT_PLAIN = frozenset((b"content-length", b"transfer-encoding", b"expect", b"upgrade"))

type Answer = tuple[int, bytes, bytes]  # The status, the `header_lines` and the body.
# Given the path and the headers of a GET, it gives the answer, or `None` to let the app answer.
type AtOnce = Callable[[str, Mapping[bytes, bytes]], Answer | None]


def header_lines(headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    return b"".join([b"%b: %b\r\n" % header for header in headers])


@lru_cache(4)
def _head(status: int, *headers: tuple[bytes, bytes]) -> bytes:
    return STATUS_LINE[status] + header_lines(headers)


class Server(uvicorn.Server):
    """A Uvicorn server with a deadline for requests and a limit on connections.

    Uvicorn's own waits for a request for ever, and accepts connections until no file can be opened.
    """

    def __init__(self, app: ASGIApp, at_once: AtOnce, **options: Any) -> None:
        allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        limit = _MAX_CONNECTIONS
        if allowed != resource.RLIM_INFINITY:
            limit = min(limit, int(allowed * _SHARE_OF_OPEN_FILES))
        # When to close each connection whose request has not fully arrived, the longest waiting
        # first.
        self._deadlines: dict[_Protocol, float] = {}

        class Protocol(_Protocol):
            deadlines, max_connections = self._deadlines, limit
            answer_at_once, unsent = staticmethod(at_once), []

        # Uvicorn answers 503 from `limit_concurrency` on, which is reached only if all are busy.
        limits: dict[str, Any] = {"limit_concurrency": limit + 1, "backlog": _ACCEPTED_AT_ONCE}
        super().__init__(uvicorn.Config(app, http=Protocol, **limits, **options))

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():
            # The loop has one number for the kernel's queue and for how many connections it accepts
            # at once. The queue must be long and the other small, so the queue is lengthened here.
            listener.listen(_BACKLOG)
            if hasattr(socket, "TCP_USER_TIMEOUT"):  # Drops a client that stops reading its answer.
                listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_ANSWER_MS)

    async def on_tick(self, counter: int) -> bool:
        self._close_overdue(time.monotonic())
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Uvicorn would wait for each missing body, and then log a traceback for it."""
        seconds = (self.config.timeout_graceful_shutdown or 0) / 2
        asyncio.get_running_loop().call_later(seconds, self._close_overdue, math.inf)
        await super().shutdown(sockets)

    def _close_overdue(self, now: float) -> None:
        for connection in [each for each, deadline in self._deadlines.items() if deadline < now]:
            connection.transport.close()  # A slow reader still gets the rest of its last answer.


class _Protocol(HttpToolsProtocol):
    """Limits the time that a request takes to arrive, and the size of its headers."""

    deadlines: dict[_Protocol, float]
    max_connections: int
    answer_at_once: AtOnce
    unsent: list[tuple[asyncio.Transport, bytes]]  # Of all the connections.
    _head_bytes = 0
    _running: RequestResponseCycle | None = None  # The request that the application is answering.
    _was_answered = False  # Whether the request being parsed got its answer at once.
    # Complete requests without an answer. It is -1 after an answer that did not wait for the body.
    _unanswered = 0

    def evict(self) -> None:
        """Drop this connection at once, to make room for another."""
        self.deadlines.pop(self, None)
        self.connections.discard(self)
        self.transport.abort()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > self.max_connections and self.deadlines:
            next(iter(self.deadlines)).evict()
        self._count_unanswered(0)

    def connection_lost(self, exc: Exception | None) -> None:
        self.deadlines.pop(self, None)
        # Uvicorn tells only the newest of pipelined requests, and uvloop raises if another writes.
        if self._running:
            self._running.disconnected = True
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > _MAX_HEAD_BYTES:
            self.send_400_response("The headers are too long.")

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        self._was_answered = self._try_at_once()
        if not self._was_answered:
            super().on_headers_complete()
            self._running = self._running or self.cycle

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if self in self.deadlines:
            earned = self.deadlines[self] + len(body) / _BODY_BYTES_PER_SECOND
            self.deadlines[self] = min(earned, time.monotonic() + REQUEST_SECONDS)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._count_unanswered(0 if self._was_answered else 1)
        if not self._was_answered:
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._count_unanswered(-1)
        self._running = self.pipeline[-1][0] if self.pipeline else None
        super().on_response_complete()

    def _try_at_once(self) -> bool:
        """Answer with one write and no task, which takes a third of the time that ASGI does.

        Any request that is out of the ordinary is left to Uvicorn, as is one that must wait.
        """
        parser, headers = self.parser, dict(self.headers)
        is_plain = (
            parser.get_method() == b"GET"
            and parser.get_http_version() == "1.1"
            and parser.should_keep_alive()
            and b"host" in headers
            and len(headers) == len(self.headers)
            and _NOT_PLAIN.isdisjoint(headers)
        )
        must_wait = self._unanswered or self.flow.write_paused or self.transport.is_closing()
        if must_wait or not is_plain or len(self.connections) > self.max_connections:
            return False
        path = httptools.parse_url(self.url).path.decode("ascii")
        try:
            answer = self.answer_at_once(unquote(path) if "%" in path else path, headers)
        except Exception:  # The parser would blame the client. The app will meet it and log it.
            return False
        if answer is None:
            return False
        status, lines, body = answer
        head = _head(status, *self.server_state.default_headers)
        if not self.unsent:
            self.loop.call_soon(self._send_unsent)
        text = b"%b%bcontent-length: %d\r\n\r\n%b" % (head, lines, len(body), body)
        self.unsent.append((self.transport, text))
        return True

    def _send_unsent(self) -> None:
        """Send the answers of one turn of the loop together. One by one, each would wake a client,
        which takes longer than a look-up. It runs before the task of any later request.
        """
        unsent, self.unsent[:] = self.unsent[:], ()
        for transport, text in unsent:
            if not transport.is_closing():
                transport.write(text)

    def _count_unanswered(self, change: int) -> None:
        """Restart the deadline. A client that is waiting for an answer has none."""
        self._unanswered += change
        self.deadlines.pop(self, None)
        if self._unanswered <= 0 and self in self.connections:
            self.deadlines[self] = time.monotonic() + REQUEST_SECONDS
