"""Clients that connect and then say little or nothing."""

import re
import resource
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import httpx
import pytest

from tests.daemon.http.daemons import daemon, held

HALF_BODY = b"HTTP/1.1\r\nhost: localhost\r\ncontent-length: 50\r\n\r\n{"
IDLE = [
    b"",
    b"GET /healthz HTTP/1.1\r\nhost: loc",
    b"POST /v1/assign " + HALF_BODY,
    b"POST /internal/visitors " + HALF_BODY,
    b"POST /unknown " + HALF_BODY,
    b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\nGET /he",
]
SERVER = """
import sys
from streamclust.daemon.http.server import serve
from tests.daemon.http.daemons import held
from tests.daemon.http.daemons import new_service
with serve(new_service(), "127.0.0.1:0") as url:
    print(url, flush=True)
    sys.stdin.read()
"""


def connect(url, sent):
    connection = socket.create_connection((url.host, url.port), timeout=60)
    connection.sendall(sent)
    return connection


def test_idle_connections_are_closed_but_not_one_that_awaits_its_answer(service, caplog):
    with daemon(service) as client, ThreadPoolExecutor(1) as pool, ExitStack() as stack:
        with held(service):
            waiting = pool.submit(client.get, "/v1/models")
            assert client.get("/healthz").is_success
            for connection in [
                stack.enter_context(connect(client.base_url, sent)) for sent in IDLE
            ]:
                while connection.recv(1000):
                    pass
        assert waiting.result().is_success
    assert not caplog.text


def test_half_a_request_causes_no_traceback_when_the_daemon_stops(service, caplog):
    with ExitStack() as stack, daemon(service) as client:
        for sent in IDLE:
            stack.enter_context(connect(client.base_url, sent))
        assert client.get("/healthz").is_success
    assert not caplog.text


@pytest.mark.parametrize(("connections", "open_files"), [(1100, 1024), (4200, 8192)])
def test_idle_connections_leave_room_for_probes_and_files(connections, open_files, tmp_path):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 8192), hard))
    limit = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (open_files, open_files))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen(
            [sys.executable, "-c", SERVER], preexec_fn=limit, stderr=log, **pipes
        ) as server,
        ExitStack() as stack,
    ):
        url = httpx.URL(server.stdout.readline().strip())
        for number in range(connections):
            stack.enter_context(connect(url, IDLE[number % len(IDLE)]))
        assert httpx.get(url.join("/healthz"), trust_env=False, timeout=30).text == "ok\n"
        metrics = httpx.get(url.join("/metrics"), trust_env=False, timeout=30).text
        assert float(re.search(r"^process_open_fds (.*)", metrics, re.M)[1]) < open_files - 100
    assert (tmp_path / "log").read_text() == ""
