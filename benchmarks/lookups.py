"""`GET /v1/visitors/{id}` beside the same server returning a constant. It needs `wrk`."""

import json
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import httpx
import numpy as np
from fastapi import FastAPI, Response

from streamclust import shop
from streamclust.daemon.http.app import create_app
from streamclust.daemon.http.server import bind, serve_app
from streamclust.engine import answers
from streamclust.engine.inputs import Arrivals
from streamclust.engine.roles import live_engine
from streamclust.formats.values import ValueDecoder
from streamclust.runner.driver import Driver
from streamclust.runner.service import Service
from streamclust.segments.commands import ReconcileNow
from streamclust.settings.loader import load_settings

ROUNDS, SECONDS = 3, 3
INGEST_RATE, STEPS_PER_SECOND = 50_000, 20

SCRIPT = """
local requests, at = {}, 0
function init(args)
  for id in io.lines(args[1]) do requests[#requests + 1] = wrk.format(nil, wrk.path .. id) end
end
function request() at = at % #requests + 1; return requests[at] end
function done(summary, latency)
  print(string.format('{"rate": %f, "p99_ms": %f, "errors": %d}',
    1e6 * summary.requests / summary.duration, latency:percentile(99) / 1000,
    summary.errors.status + summary.errors.read + summary.errors.timeout))
end
"""


def arrivals(retained: int) -> Iterator[list[bytes]]:
    traffic = shop.Shop(retained + 1_000_000, sessions_per_day=500_000)
    size = INGEST_RATE // STEPS_PER_SECOND
    for frame in traffic.events():
        lines = shop.json_lines(frame).splitlines()
        yield from (lines[first : first + size] for first in range(0, len(lines), size))


def ingest(driver: Driver, decoder: ValueDecoder, values: list[bytes]) -> None:
    events = decoder.decode(values)
    driver.step(Arrivals(events, np.zeros(len(events), np.int32)))
    driver.service.mark_durable()


def some_visitors(service: Service) -> list[str]:
    """Different ones in no order: all who have an open session, and as many who have none."""
    shard = service.engine.shard.sessions
    live = shard.describe(shard.sessionizer.open_slots()).visitors.to_list()
    people = {visitor for visitor in live if visitor[0] == "v"}  # A bot is unknown once it closes.
    closed = sorted(set(service.engine.learner.retained.table.visitor_names.to_list()) - people)
    random = np.random.default_rng(0)
    ids = [*sorted(people), *random.choice(closed, len(people), replace=False)]
    return random.permutation(ids).tolist()


def with_constant(app: FastAPI, body: bytes) -> FastAPI:
    @app.get("/v1/constant/{id:text}")
    async def constant(id: str) -> Response:
        return Response(body, media_type="application/json")

    app.router.routes.insert(0, app.router.routes.pop())
    return app


def load(url: str, folder: Path, connections: int) -> dict[str, float]:
    options = [
        "-t1",
        "--timeout=60s",
        f"-c{connections}",
        f"-d{SECONDS}s",
        "-s",
        folder / "load.lua",
    ]
    output = subprocess.check_output(["wrk", *options, url, "--", folder / "ids"], text=True)
    result = json.loads(output.splitlines()[-1])
    assert not result["errors"], output
    return result


@contextmanager
def ingesting(driver: Driver, batches: list[list[bytes]], reconciling: bool) -> Iterator[None]:
    """Feed the engine at a steady rate, with one reconcile after another or with none asked for."""
    stop, decoder = threading.Event(), ValueDecoder(driver.service.engine.settings.input)

    def run() -> None:
        due = time.monotonic()
        while batches and not stop.wait(max(0, due - time.monotonic())):
            if reconciling:
                driver.step(ReconcileNow())
            ingest(driver, decoder, batches.pop(0))
            due += 1 / STEPS_PER_SECOND

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    driver.settle()


def main(retained: int = 300_000) -> None:
    if not shutil.which("wrk"):
        sys.exit("this benchmark needs wrk")
    service = Service(live_engine(load_settings(base=shop.SETTINGS)))
    service.status.not_ready = None
    driver, source = Driver(service), arrivals(retained)
    decoder = ValueDecoder(service.engine.settings.input)
    while service.engine.shard.sessions.closed.total() < retained:
        ingest(driver, decoder, next(source))
    driver.step(ReconcileNow())
    driver.settle()
    service.mark_durable()
    ids = some_visitors(service)
    expected = answers.look_up(service.engine, service.model, ids[:50])
    app = with_constant(
        create_app(service), json.dumps(expected[0], separators=(",", ":")).encode()
    )

    with (
        tempfile.TemporaryDirectory() as scratch,
        bind("127.0.0.1:0", has_token=False) as listener,
        serve_app(app, listener) as url,
        httpx.Client(base_url=url, trust_env=False) as client,
    ):
        assert [client.get(f"/v1/visitors/{each}").json() for each in ids[:50]] == expected
        folder = Path(scratch)
        (folder / "load.lua").write_text(SCRIPT)
        (folder / "ids").write_text("\n".join(ids))
        print("| Connections | Look-ups/s | Constants/s | Ratio |\n|---|---|---|---|")
        for connections in (1, 16, 64, 256):
            rounds = [
                [
                    load(f"{url}/v1/{route}/", folder, connections)["rate"]
                    for route in ("visitors", "constant")
                ]
                for _ in range(ROUNDS)
            ]
            ours, constant = map(median, zip(*rounds, strict=True))
            print(f"| {connections} | {ours:,.0f} | {constant:,.0f} | {ours / constant:.2f} |")

        p99 = {False: [], True: []}
        for reconciling in (False, True) * ROUNDS:
            batches = [next(source) for _ in range((SECONDS + 1) * STEPS_PER_SECOND)]
            (folder / "ids").write_text("\n".join(some_visitors(service)))
            with ingesting(driver, batches, reconciling):
                p99[reconciling].append(load(f"{url}/v1/visitors/", folder, 16)["p99_ms"])
        alone, both = median(p99[False]), median(p99[True])
        print(f"\n| p99 at {INGEST_RATE:,} events/s | With reconciles | Ratio |\n|---|---|---|")
        print(f"| {alone:.1f} ms | {both:.1f} ms | {both / alone:.2f} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
