"""A bare ASGI app that answers every request with its argument. It prints its URL.

It runs on uvicorn, uvloop and httptools, with all that can be turned off turned off.
"""

import socket
import sys

import uvicorn

BODY = sys.argv[1].encode()
HEADERS = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(BODY))]
START = {"type": "http.response.start", "status": 200, "headers": HEADERS}
END = {"type": "http.response.body", "body": BODY}


async def app(scope, receive, send):
    await send(START)
    await send(END)


if __name__ == "__main__":
    off = dict.fromkeys(("access_log", "proxy_headers", "server_header", "date_header"), False)
    config = uvicorn.Config(
        app, loop="uvloop", http="httptools", ws="none", lifespan="off", log_level="error", **off
    )
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/", flush=True)
    uvicorn.Server(config).run([listener])
