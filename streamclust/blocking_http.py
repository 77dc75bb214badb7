"""HTTP requests for code that is not asynchronous.

They are made by aiohttp, which the daemon needs in any case. Each request gets an event loop on a
thread of its own, so the caller may be on any thread, or inside a running loop, as in a notebook.
"""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from socket import gaierror
from ssl import SSLError
from typing import Any

import aiohttp
from anyio.from_thread import BlockingPortal, start_blocking_portal

from streamclust.errors import UserError


class Reply(io.RawIOBase):
    """A response as a binary file. Its body is received only as fast as it is read."""

    def __init__(self, portal: BlockingPortal, response: aiohttp.ClientResponse) -> None:
        self.status, self.reason = response.status, response.reason
        self._portal, self._body = portal, response.content

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._portal.call(self._body.read, len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)


@contextmanager
def request(method: str, url: str, seconds: float, failure: str, **options: Any) -> Iterator[Reply]:
    """Send a request with aiohttp's `options`, and give up if the server is silent for `seconds`.

    Any failure raises a `UserError` whose message is `failure` and then the cause. That includes a
    `ValueError` inside the block, which is how parsers refuse a body.
    """
    timeout = aiohttp.ClientTimeout(sock_connect=seconds, sock_read=seconds)
    try:
        with start_blocking_portal() as portal:
            sending = portal.call(lambda: aiohttp.request(method, url, timeout=timeout, **options))
            with portal.wrap_async_context_manager(sending) as response:
                yield Reply(portal, response)
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise UserError(f"{failure}: {_cause(error)}") from None


def _cause(error: BaseException) -> str:
    """One line, without the URLs that aiohttp adds, because a proxy's may hold a password."""
    if isinstance(error, aiohttp.ClientConnectorError):
        error = error.__cause__ or error
    match error:
        case TimeoutError():
            return "timed out"
        case OSError(errno=int(number)) if not isinstance(error, SSLError | gaierror):
            return os.strerror(number)  # Asyncio's own text is "Connect call failed".
        case aiohttp.InvalidURL():
            return "the address is not valid"
        case aiohttp.ClientResponseError():
            return " ".join(error.message.split()) or "too many redirects"
    return getattr(error, "strerror", None) or str(error) or "the connection broke"
