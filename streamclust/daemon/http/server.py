"""Runs the HTTP server on a thread of its own."""

import gc
import ipaddress
import os
import re
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from streamclust.daemon.http.app import create_app
from streamclust.daemon.http.connections import Server
from streamclust.daemon.http.direct import Application
from streamclust.errors import UserError
from streamclust.runner.service import Service
from streamclust.settings.server import ServerSettings

_SHUTDOWN_SECONDS = 2


@contextmanager
def serve(service: Service, listen: str) -> Iterator[str]:
    """Answer at `listen`, which is HOST:PORT, until the block ends. Yields the URL."""
    _check_tokens(service.settings.server)
    with (
        bind(listen, has_token=service.settings.server.token is not None) as listener,
        serve_app(create_app(service), listener) as url,
    ):
        yield url


def _check_tokens(settings: ServerSettings) -> None:
    """The settings allow both of these, since a command that only reads has just the read token."""
    if settings.read_token and not settings.token:
        raise UserError(
            "server.read_token needs server.token too: without that, "
            "a request with no token could change anything"
        )
    if settings.read_token and settings.read_token == settings.token:
        raise UserError("server.read_token must differ from server.token, which allows changes")


def bind(listen: str, *, has_token: bool) -> socket.socket:
    """A listening socket. Port 0 takes any free one."""
    parts = re.fullmatch(r"\[?([^\[\]]+)\]?:([0-9]{1,5})", listen)
    if parts is None or int(parts[2]) > 65535:
        raise UserError(f"--listen {listen}: expected HOST:PORT, such as 127.0.0.1:9464")
    try:
        found = socket.getaddrinfo(parts[1], int(parts[2]), type=socket.SOCK_STREAM)
    except socket.gaierror, UnicodeError:
        raise UserError(f"--listen {listen}: the host is unknown") from None
    family, _, _, _, address = min(found)  # IPv4 first, for a name that has both.
    if not has_token and not ipaddress.ip_address(address[0]).is_loopback:
        raise UserError(
            f"--listen {listen}: other machines could read and erase visitors there, "
            "so set a secret in STREAMCLUST_SERVER_TOKEN"
        )
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise UserError(f"--listen {listen}: {os.strerror(error.errno or 0).lower()}") from None
    # Connections inherit this option. Without it a body waits 40 ms for the ACK of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def serve_app(app: Application, listener: socket.socket) -> Iterator[str]:
    server = Server(
        app,
        app.answer_at_once,
        ws="none",
        lifespan="on",
        log_config=None,
        log_level="error",
        access_log=False,  # Paths hold visitor ids.
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    host, port, *_ = listener.getsockname()
    thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
    # Without this, each full garbage collection would scan numba's objects and stall answers for
    # 150 ms.
    gc.freeze()
    thread.start()
    try:
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        server.should_exit = True
        thread.join()
        gc.unfreeze()
