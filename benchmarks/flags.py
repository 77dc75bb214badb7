"""Feature flags and the public route beside a plain look-up, with ten audiences. It needs `wrk`."""

import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.lookups import ROUNDS, SCRIPT, SECONDS, all_visitors, arrivals, ingest, load
from streamclust import shop
from streamclust.daemon.http.server import serve
from streamclust.engine.roles import live_engine
from streamclust.formats.values import ValueDecoder
from streamclust.runner.driver import Driver
from streamclust.runner.service import Service
from streamclust.settings.loader import load_settings

ORIGIN = "https://shop.example"
SETTINGS = [
    f"server.public_origins={ORIGIN}",
    *(f'audiences.a{n}={{when="events > {n}", control=0.1, public=true}}' for n in range(10)),
]

# Each is the Lua that makes the request for one id.
BY_PATH = "wrk.format(nil, wrk.path .. id)"
WITH_ORIGIN = f'wrk.format(nil, wrk.path .. id, {{Origin = "{ORIGIN}"}})'
BY_CONTEXT = """wrk.format("POST", nil, nil, '{"context": {"targetingKey": "' .. id .. '"}}')"""
ROUTES = {
    "Look-up": ("/v1/visitors/", BY_PATH),
    "One flag": ("/ofrep/v1/evaluate/flags/a3", BY_CONTEXT),
    "All flags": ("/ofrep/v1/evaluate/flags", BY_CONTEXT),
    "Public route": ("/v1/public/audiences/", WITH_ORIGIN),
}


def main(retained: int = 300_000) -> None:
    if not shutil.which("wrk"):
        sys.exit("this benchmark needs wrk")
    service = Service(live_engine(load_settings(pairs=SETTINGS, base=shop.SETTINGS)))
    service.status.not_ready = None
    driver, source = Driver(service), arrivals(retained)
    decoder = ValueDecoder(service.settings.input)
    while service.engine.shard.sessions.closed.total() < retained:
        ingest(driver, decoder, next(source))
    driver.settle()
    service.mark_durable()

    with tempfile.TemporaryDirectory() as scratch, serve(service, "127.0.0.1:0") as url:
        folder = Path(scratch)
        (folder / "ids").write_text("\n".join(all_visitors(service)))

        def microseconds(path: str, request: str, connections: int) -> float:
            """The server's CPU time for a request."""
            (folder / "load.lua").write_text(SCRIPT.replace(BY_PATH, request))
            before = time.process_time()
            requests = load(url + path, folder, connections)["rate"] * SECONDS
            return 1e6 * (time.process_time() - before) / requests

        print(f"| Connections | {' | '.join(ROUTES)} |\n|{'--:|' * (1 + len(ROUTES))}")
        for connections in (1, 64):
            rounds = [
                [microseconds(*it, connections) for it in ROUTES.values()] for _ in range(ROUNDS)
            ]
            costs = (f"{median(each):,.0f} µs" for each in zip(*rounds, strict=True))
            print(f"| {connections} | {' | '.join(costs)} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
