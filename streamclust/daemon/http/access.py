"""Decides which requests may be answered: checks the tokens, and keeps out other sites' pages."""

import base64
import hmac
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from pydantic import SecretStr
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamclust.runner.service import Service

type Headers = Mapping[bytes, bytes]
type ResponseCounts = Counter[tuple[str, int]]  # Responses by route and status.

OPEN_PATHS = ("/metrics", "/healthz", "/readyz", "/readyz/lookups")
PUBLIC_PATH = "/v1/public/audiences/"  # An id follows.
FLAGS_PATH = "/ofrep/v1/evaluate/flags"
# This header marks a request from another instance, and names its group. Such a request is never
# forwarded again.
FROM_PEER = b"streamclust-peer"
# This header gives up the right to change anything. Instances trust each other fully, so one adds
# it when it forwards a request that came with the read token.
READ_ONLY = b"streamclust-read-only"

# The POST routes that change nothing. The read token is refused on every other, a new one included.
_READING_POSTS = re.compile(rf"/v1/assign|{FLAGS_PATH}(/.*)?", re.DOTALL)
_MAY_CHANGE = "streamclust.may_change"  # A key of a request's scope.

# In a DNS rebinding attack the Host header is the attacker's domain, so it is never one of these.
_LOCALHOST_OR_IP = re.compile(rb"(localhost|[\d.]+|\[[\da-f:.]+\])(:\d+)?", re.IGNORECASE)

SAFETY_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
]


class AccessControl:
    """ASGI middleware that refuses unauthorised requests, and counts every response."""

    def __init__(self, app: ASGIApp, service: Service, responses: ResponseCounts) -> None:
        self._app, self._service, self._responses = app, service, responses
        settings = service.settings.server
        self._token, self._read_token = _as_bytes(settings.token), _as_bytes(settings.read_token)
        origins = settings.public_origins
        self._origins = {origin.encode() for origin in origins}
        self._hosts = {origin.partition(b"://")[2] for origin in self._origins}
        # Monitoring scripts add headers of their own to a page's requests. None is ever read.
        self._public = CORSMiddleware(app, allow_origins=origins, allow_headers=["*"])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        headers = dict(scope["headers"])

        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "name", "other")
                self.count_answer(route, headers, message["status"])
                message["headers"] = [*message["headers"], *SAFETY_HEADERS]
            await send(message)

        answer: ASGIApp
        if self._origins and scope["path"].startswith(PUBLIC_PATH):
            answer = self._public_refusal(scope["method"], headers) or self._public
        else:
            is_reader = self._has_read_token(headers)
            scope[_MAY_CHANGE] = not is_reader and READ_ONLY not in headers
            answer = (
                self._refusal(scope["path"], headers, is_reader=is_reader)
                or _change_refusal(scope)
                or self._app
            )
        with suppress(ClientDisconnect):  # The client left while sending its body.
            await answer(scope, receive, send_safely)
        return None

    def lets_read(self, path: str, headers: Headers) -> bool:
        """Whether a GET that is not of the public route may be answered."""
        return self._refusal(path, headers, is_reader=self._has_read_token(headers)) is None

    def count_answer(self, route: str, headers: Headers, status: int) -> None:
        self._responses["peer" if FROM_PEER in headers else route, status] += 1

    def _public_refusal(self, method: str, headers: Headers) -> Response | None:
        """No refusal here is a 401, which would make a shopper's browser ask for a password."""
        if b"origin" in headers:
            is_listed = headers[b"origin"] in self._origins
        else:
            # A browser names no origin when a page asks its own site, which a proxy passes on.
            is_listed = headers.get(b"host") in self._hosts and not _is_cross_origin(headers)
        if not is_listed:
            return _refuse(403, "this origin is not in server.public_origins")
        if method not in ("GET", "OPTIONS"):
            return JSONResponse({"detail": "Method Not Allowed"}, 405, {"allow": "GET"})
        return None

    def _has_read_token(self, headers: Headers) -> bool:
        """No instance sends it to another, so it does not count on a request that says so."""
        if self._read_token is None or FROM_PEER in headers:
            return False
        return hmac.compare_digest(_offered_token(headers), self._read_token)

    def _refusal(self, path: str, headers: Headers, *, is_reader: bool) -> Response | None:
        follows_link = path == "/" and headers.get(b"sec-fetch-dest") == b"document"
        if _is_cross_origin(headers) and not follows_link:
            return _refuse(403, "requests from a page on another origin are refused")
        directory = self._service.directory
        if FROM_PEER in headers and headers[FROM_PEER] != directory.group.encode():
            return _refuse(421, "it is not an instance of this group")
        host_is_safe = _is_localhost_or_ip(headers.get(b"host", b"localhost"))
        if self._token is None:
            if host_is_safe:
                return None
            return _refuse(403, "use localhost or an IP address, or set server.token")
        expected = self._token
        if FROM_PEER in headers and directory.own:
            expected = peer_token(self._token, directory.own).encode()
        if is_reader or hmac.compare_digest(_offered_token(headers), expected):
            return None
        # Prometheus and probes may use any host name, but a browser may not. Browsers are known by
        # a header that a page's script cannot remove.
        if path in OPEN_PATHS and (host_is_safe or b"accept-language" not in headers):
            return None
        refusal = _refuse(401, "send the header `Authorization: Bearer TOKEN` with server.token")
        refusal.headers.append("www-authenticate", "Bearer")
        refusal.headers.append("www-authenticate", 'Basic realm="streamclust"')
        return refusal


def may_change(request: Request) -> bool:
    """Whether the caller may change things: not with the read token, nor on the public route."""
    return bool(request.scope.get(_MAY_CHANGE))


def only_reads(method: str, path: str) -> bool:
    """Whether the read token is enough. So no GET route may ever change anything."""
    return method in ("GET", "HEAD") or (method == "POST" and bool(_READING_POSTS.fullmatch(path)))


def peer_token(token: bytes, url: str) -> str:
    """The token that instances send to their peer at `url`.

    It is valid only at that address. If a stranger has the address by now, what they receive gives
    no access to any other instance.
    """
    return hmac.new(token, url.encode(), "sha256").hexdigest()


def _change_refusal(scope: Scope) -> Response | None:
    if scope[_MAY_CHANGE] or only_reads(scope["method"], scope["path"]):
        return None
    return _refuse(403, "server.read_token can only read: this needs server.token")


@lru_cache(16)
def _is_localhost_or_ip(host: bytes) -> bool:
    return bool(_LOCALHOST_OR_IP.fullmatch(host))


def _as_bytes(token: SecretStr | None) -> bytes | None:
    return None if token is None else token.get_secret_value().encode()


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
