"""Decides who may ask: the token, and keeping out web pages on other origins."""

from __future__ import annotations

import base64
import hmac
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import TypeAlias

from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamclust.runner.service import Service

Headers: TypeAlias = Mapping[bytes, bytes]
Tally: TypeAlias = Counter[tuple[str, int]]  # Responses by route and status.

OPEN_PATHS = ("/metrics", "/healthz", "/readyz")
FROM_PEER = b"streamclust-peer"  # A header with the group. Such a request is never passed on again.

# A page that rebinds its own domain to this machine still sends that domain as the host.
_UNFORGEABLE_HOST = re.compile(rb"(localhost|[\d.]+|\[[\da-f:.]+\])(:\d+)?", re.IGNORECASE)

_SAFETY_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
]


class Gate:
    """ASGI middleware that refuses what must be refused, and counts every response."""

    def __init__(self, app: ASGIApp, service: Service, tally: Tally) -> None:
        self._app, self._service, self._tally = app, service, tally
        token = service.settings.server.token
        self._token = None if token is None else token.get_secret_value().encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        headers = dict(scope["headers"])

        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SAFETY_HEADERS]
                route = getattr(scope.get("route"), "name", "other")
                self._tally["peer" if FROM_PEER in headers else route, message["status"]] += 1
            await send(message)

        answer = self._refusal(scope["path"], headers) or self._app
        with suppress(ClientDisconnect):  # Half a body came, and nobody is left to answer.
            await answer(scope, receive, send_safely)
        return None

    def _refusal(self, path: str, headers: Headers) -> Response | None:
        follows_link = path == "/" and headers.get(b"sec-fetch-dest") == b"document"
        if _is_cross_origin(headers) and not follows_link:
            return _refuse(403, "requests from a page on another origin are refused")
        directory = self._service.directory
        if FROM_PEER in headers and headers[FROM_PEER] != directory.group.encode():
            return _refuse(421, "it is not an instance of this group")
        host_is_safe = _UNFORGEABLE_HOST.fullmatch(headers.get(b"host", b"localhost"))
        if self._token is None:
            if host_is_safe:
                return None
            return _refuse(403, "use localhost or an IP address, or set server.token")
        expected = self._token
        if FROM_PEER in headers and directory.own:
            expected = peer_token(self._token, directory.own).encode()
        if hmac.compare_digest(_offered_token(headers), expected):
            return None
        # Scrapers may use any name. Browsers send a header that a page's script cannot remove.
        if path in OPEN_PATHS and (host_is_safe or b"accept-language" not in headers):
            return None
        refusal = _refuse(401, "send the header `Authorization: Bearer TOKEN` with server.token")
        refusal.headers.append("www-authenticate", "Bearer")
        refusal.headers.append("www-authenticate", 'Basic realm="streamclust"')
        return refusal


def peer_token(token: bytes, url: str) -> str:
    """What the group sends to `url`, which may be a stranger's by now. It opens no other."""
    return hmac.new(token, url.encode(), "sha256").hexdigest()


def _is_cross_origin(headers: Headers) -> bool:
    if b"sec-fetch-site" in headers:
        return headers[b"sec-fetch-site"] not in (b"same-origin", b"none")
    return b"origin" in headers and headers[b"origin"].partition(b"://")[2] != headers.get(b"host")


def _offered_token(headers: Headers) -> bytes:
    """The bearer token, or the password that a person typed into the browser's prompt."""
    scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return credentials.strip() if scheme.lower() == b"bearer" else b""


def _refuse(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status)
