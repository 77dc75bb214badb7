"""A real Prometheus server."""

import json
import re
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.daemon.http.daemons import program

DEPLOY = Path(__file__).parents[3] / "deploy"
PATIENCE_SECONDS = 300  # The target may have to compile its kernels first.


@contextmanager
def started(command, log, announcement):
    """Run a server, and yield the address that it announces."""
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
    deadline = time.monotonic() + PATIENCE_SECONDS
    try:
        while not (address := re.search(announcement, log.read_text())):
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield address[1]
    finally:
        process.kill()
        process.wait()


def deployed_queries():
    """Those of the dashboard, and the name of each metric that an alert reads."""
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    queries = {
        target["expr"].replace("$job", "streamclust").replace("$__rate_interval", "1m")
        for panel in panels
        for target in panel["targets"]
    }
    return queries | {
        *re.findall(r"streamclust_\w+", (DEPLOY / "prometheus/alerts.yml").read_text())
    }


def await_data(targets, queries, folder):
    """Scrape `targets`, each HOST:PORT, until each query has returned a number."""
    job = {"job_name": "streamclust", "static_configs": [{"targets": targets}]}
    config = folder / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
    command = [
        program("prometheus"),
        f"--config.file={config}",
        f"--storage.tsdb.path={folder / 'data'}",
        "--web.listen-address=127.0.0.1:0",
    ]
    # Different threads write these two lines, so they come in either order.
    ready = r'(?s)\A(?=.*Server is ready).*"Listening on" address=(\S+)'
    with (
        started(command, folder / "prometheus.log", ready) as address,
        httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=60) as client,
    ):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while queries := {query for query in queries if not _has_data(client, query)}:
            assert time.monotonic() < deadline, queries
            time.sleep(0.5)


def _has_data(client, query):
    response = client.get("/api/v1/query", params={"query": query}).raise_for_status()
    return any(series["value"][1] != "NaN" for series in response.json()["data"]["result"])
