"""Look-ups that are answered straight from the connection, without the application."""

import re
import socket

from streamclust.columns.durations import SECOND, wall_time
from tests.daemon.http.daemons import ODD_IDS, clicks, daemon, learnt_service, send, visitor_path
from tests.engine.test_answer_index import index

THE_LONG_WAY = {"content-length": "0"}
READER = {"authorization": "Bearer reader-0123456789"}
TOKENS = "server.token=writer-0123456789", "server.read_token=reader-0123456789"


def seen(reply):
    headers = {name: value for name, value in reply.headers.items() if name != "date"}
    headers["streamclust-age"] = float(headers.get("streamclust-age", -1)) // 600
    return reply.status_code, headers, reply.content


def test_they_are_the_same_and_are_checked_and_counted_alike():
    service = learnt_service(*TOKENS)
    send(service, [event for name in ODD_IDS for event in clicks(service, name, "/", user_id="u")])
    service.status.as_of = wall_time() - 600 * SECOND
    index(service)
    paths = [*map(visitor_path, [*ODD_IDS, "v5", "u", "nobody", ""]), "/v1/visitors/a?b"]
    asked = [(path, READER) for path in paths]
    asked += [(paths[0], it) for it in ({}, {**READER, "origin": "https://else.example"})]
    with daemon(service) as client:
        for path, headers in asked:
            quick = client.get(path, headers=headers)
            assert seen(quick) == seen(client.get(path, headers=headers | THE_LONG_WAY))
            # Only the one that skipped the application has this header last.
            is_quick = [*quick.headers][-1] == "content-length"
            assert is_quick == (headers == READER and path not in paths[-4:-1:2])
        counts = re.findall(r'route="get_visitor".* (.*)', client.get("/metrics").text)
        assert sorted(map(float, counts)) == [2, 2 * (len(paths) - 2)]


def test_pipelined_ones_keep_their_order_among_others():
    service = learnt_service()
    send(service, clicks(service, "ada", "/") + clicks(service, "bob", "/"))
    index(service)
    paths = "/v1/visitors/ada", "/v1/visitors/bob", "/healthz", "/v1/visitors/ada"
    requests = [f"GET {path} HTTP/1.1\r\nhost: localhost\r\n" for path in paths]
    with daemon(service) as client:
        address = client.base_url.host, client.base_url.port
        with socket.create_connection(address, timeout=60) as connection:
            connection.sendall(("\r\n".join(requests) + "connection: close\r\n\r\n").encode())
            replies = connection.makefile("rb").read()
    assert (
        re.findall(rb'(?:"visitor_id":"|\r\n\r\n(?=ok))(\w+)', replies) == b"ada bob ok ada".split()
    )


def test_an_erased_visitor_is_gone_by_the_time_of_the_receipt():
    service = learnt_service()
    send(service, clicks(service, "ada", "/"))
    index(service)
    with daemon(service) as client:
        for path in map(visitor_path, ("ada", "v5")):
            assert client.get(path).status_code == 200
            assert client.delete(path).status_code == 202
            assert client.get(path).status_code == 404
