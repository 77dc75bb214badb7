"""Keeps clients that hold a connection without using it from crowding out the others."""

import asyncio
import logging
import math
import resource
import socket
import time
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

log = logging.getLogger(__name__)

REQUEST_SECONDS = 10.0  # The time that a client has to send a request.
_BODY_BYTES_PER_SECOND = 10_000  # Each such amount of body extends that time by a second.
_MAX_HEAD_BYTES = 1 << 16
_MAX_CONNECTIONS = 4096
_SHARE_OF_OPEN_FILES = 0.75  # The rest are for the input, the state, Kafka and other instances.
_ACCEPTED_AT_ONCE = 16
_BACKLOG = 2048
_UNREAD_ANSWER_MS = 120_000
_WARNING_INTERVAL_SECONDS = 60


class Server(uvicorn.Server):
    """A Uvicorn server with a deadline for requests and a limit on connections.

    Uvicorn's own waits for a request for ever, and accepts connections until no file can be opened.
    """

    def __init__(self, app: ASGIApp, **options: Any) -> None:
        allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        limit = _MAX_CONNECTIONS
        if allowed != resource.RLIM_INFINITY:
            limit = min(limit, int(allowed * _SHARE_OF_OPEN_FILES))
        # When to close each connection whose request has not fully arrived, the longest waiting
        # first.
        self._deadlines: dict[_Protocol, float] = {}
        self._warned_at = -math.inf

        class Protocol(_Protocol):
            deadlines, max_connections = self._deadlines, limit

        # Uvicorn answers 503 from `limit_concurrency` on, which is reached only if all are busy.
        limits: dict[str, Any] = {"limit_concurrency": limit + 1, "backlog": _ACCEPTED_AT_ONCE}
        super().__init__(uvicorn.Config(app, http=Protocol, **limits, **options))

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().set_exception_handler(self._on_error)
        await super().startup(sockets)
        for listener in sockets or ():
            # Asyncio uses one number for the kernel's queue and for how many connections it accepts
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

    def _on_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """Warn once a minute when out of files. Asyncio would log a traceback per connection."""
        error = context.get("exception")
        if not (isinstance(error, OSError) and "socket" in context):
            loop.default_exception_handler(context)
        elif time.monotonic() > self._warned_at + _WARNING_INTERVAL_SECONDS:
            self._warned_at = time.monotonic()
            log.warning("cannot accept HTTP connections for now: %s", error.strerror)


class _Protocol(HttpToolsProtocol):
    """Limits the time that a request takes to arrive, and the size of its headers."""

    deadlines: dict[_Protocol, float]
    max_connections: int
    _head_bytes = 0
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
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > _MAX_HEAD_BYTES:
            self.send_400_response("The headers are too long.")

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if self in self.deadlines:
            earned = self.deadlines[self] + len(body) / _BODY_BYTES_PER_SECOND
            self.deadlines[self] = min(earned, time.monotonic() + REQUEST_SECONDS)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._count_unanswered(1)
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._count_unanswered(-1)
        super().on_response_complete()

    def _count_unanswered(self, change: int) -> None:
        """Restart the deadline. A client that is waiting for an answer has none."""
        self._unanswered += change
        self.deadlines.pop(self, None)
        if self._unanswered <= 0 and self in self.connections:
            self.deadlines[self] = time.monotonic() + REQUEST_SECONDS
