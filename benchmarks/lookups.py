"""`GET /v1/visitors/{id}` beside a bare ASGI app that returns a constant. It needs `wrk`.

Each run asks for all the visitors in a new order, and for none twice until it has had them all.
"""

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

from streamclust import shop
from streamclust.daemon.http.server import serve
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
P99_CONNECTIONS = 16
RANDOM = np.random.default_rng(0)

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


def all_visitors(service: Service, *, only_open: bool = False) -> list[str]:
    """Everyone with an open session or a record, once each and in no order."""
    sessionizer = service.engine.shard.sessions.sessionizer
    live = sessionizer.visitors_at(sessionizer.open_slots()).to_list()
    ids = {visitor for visitor in live if visitor[0] == "v"}  # A bot is unknown once it closes.
    if not only_open:
        ids.update(service.engine.learner.retained.table.visitor_names.to_list())
    return RANDOM.permutation(sorted(ids)).tolist()


@contextmanager
def constant_server(body: bytes) -> Iterator[str]:
    """The peer, in a process of its own. Yields its URL."""
    command = [sys.executable, "-m", "benchmarks.peers.constant_asgi", body]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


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


def medians(rounds: list[list[dict[str, float]]], figure: str) -> list[float]:
    return [median(run[figure] for run in runs) for runs in zip(*rounds, strict=True)]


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

    with (
        tempfile.TemporaryDirectory() as scratch,
        serve(service, "127.0.0.1:0") as url,
        httpx.Client(base_url=url, trust_env=False) as client,
    ):
        folder, ours = Path(scratch), f"{url}/v1/visitors/"
        (folder / "load.lua").write_text(SCRIPT)

        def run(url: str, connections: int, *, only_open: bool = False) -> dict[str, float]:
            (folder / "ids").write_text("\n".join(all_visitors(service, only_open=only_open)))
            return load(url, folder, connections)

        def check() -> bytes:
            """The answers must be those that are worked out afresh. Returns one of them."""
            ids = all_visitors(service)[:100] + all_visitors(service, only_open=True)[:100]
            replies = [client.get(ours + each) for each in ids]
            expected = answers.look_up(service.engine, service.model, ids)
            assert [reply.json() for reply in replies] == expected
            return replies[0].content

        counts = (len(all_visitors(service, only_open=each)) for each in (False, True))
        print("{:,} visitors, of whom {:,} have an open session\n".format(*counts))
        print("| Connections | Constants/s | Look-ups/s | Ratio | Of open sessions | Ratio |")
        print("|--:|--:|--:|--:|--:|--:|")
        with constant_server(check()) as peer:
            for count in (1, 64):
                rounds = [
                    [run(peer, count), run(ours, count), run(ours, count, only_open=True)]
                    for _ in range(ROUNDS)
                ]
                constant, *rates = medians(rounds, "rate")
                cells = (f"{rate:,.0f} | {rate / constant:.2f}" for rate in rates)
                print(f"| {count} | {constant:,.0f} | {' | '.join(cells)} |", flush=True)

        def under_ingest(*, reconciling: bool) -> dict[str, float]:
            batches = [next(source) for _ in range((SECONDS + 1) * STEPS_PER_SECOND)]
            (folder / "ids").write_text("\n".join(all_visitors(service)))
            with ingesting(driver, batches, reconciling):
                waiting, began = len(batches), time.monotonic()
                result = load(ours, folder, P99_CONNECTIONS)
                steps = (waiting - len(batches)) / (time.monotonic() - began)
            result["events"] = steps * INGEST_RATE / STEPS_PER_SECOND
            check()
            return result

        rounds = [
            [
                run(ours, P99_CONNECTIONS) | {"events": 0},
                under_ingest(reconciling=False),
                under_ingest(reconciling=True),
            ]
            for _ in range(ROUNDS)
        ]
        print(f"\n| {P99_CONNECTIONS} connections | Events/s | Look-ups/s | p99 | Of idle |")
        print("|---|--:|--:|--:|--:|")
        events, rates, p99s = (medians(rounds, it) for it in ("events", "rate", "p99_ms"))
        for row, name in enumerate(("Idle", "Ingest", "Ingest and reconciles")):
            cells = f"{events[row]:,.0f} | {rates[row]:,.0f} | {p99s[row]:.1f} ms"
            print(f"| {name} | {cells} | {p99s[row] / p99s[0]:.1f} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
