"""The blocking client, and what `--url` makes of it, against a server that misbehaves."""

import asyncio
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import polars as pl
import pytest
from pydantic import SecretStr

from streamclust.blocking_http import request
from streamclust.daemon.http.client import RemoteActions
from streamclust.errors import UserError

OK = b"HTTP/1.1 200 OK\r\n"


class Scripted(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        with suppress(ConnectionError):
            for piece in self.server.pieces:
                self.wfile.write(piece)


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.asked, server.pieces = [], [OK + b"\r\n{}"]
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def get(url, seconds=30):
    with request("GET", url, seconds, "failed") as reply:
        return reply.readall()


def test_a_request_works_inside_a_running_loop_and_leaves_no_thread(server):
    async def in_a_notebook():
        return get(server.url), await asyncio.to_thread(get, server.url)

    before = set(threading.enumerate())
    assert asyncio.run(in_a_notebook()) == (b"{}", b"{}")
    assert set(threading.enumerate()) <= before


def test_a_body_is_not_received_far_ahead_of_its_reader(server):
    server.pieces = iter([OK + b"\r\n", *[bytes(1 << 20)] * 1000])
    with request("GET", server.url, 30, "failed") as reply:
        assert reply.read(1) == b"\0"
    assert len(list(server.pieces)) > 900


@pytest.mark.parametrize(
    "answer", [b"", b"SSH-2.0\r\n\r\n", OK + b"content-length: 9\r\n\r\n{}"], ids=repr
)
def test_a_broken_answer_is_explained_in_one_line(server, answer):
    server.pieces = [answer]
    with pytest.raises(UserError, match=r"\Afailed: \w.*\Z"):
        get(server.url)


def test_a_server_that_is_absent_or_silent_is_explained():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        url = "http://{}:{}".format(*listener.getsockname())
        with pytest.raises(UserError, match=r"^failed: Connection refused$"):
            get(url)
        listener.listen()
        with pytest.raises(UserError, match=r"^failed: timed out$"):
            get(url, seconds=0.05)


def test_the_token_follows_no_redirect_and_meets_no_proxy(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)  # A proxy would be asked for the whole URL.
    monkeypatch.setenv("no_proxy", "")
    server.pieces = [b"HTTP/1.1 307 Temporary Redirect\r\nlocation: /elsewhere\r\n\r\n"]
    with pytest.raises(UserError, match=f"^{server.url}/under: 307 Temporary Redirect$"):
        RemoteActions(f"{server.url}/under/", SecretStr("s3cret")).describe()
    assert server.asked == ["/under/v1/segments"]


def test_an_export_that_breaks_off_between_two_parts_is_an_error(server):
    table = pl.DataFrame({"a": [1]}).write_ipc_stream(None).getvalue()[:-8]  # Without its end mark.
    server.pieces = [OK + b"transfer-encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (len(table), table)]
    with pytest.raises(UserError, match="no answer from streamclust"):
        list(RemoteActions(server.url, None).export("visitors", None))
