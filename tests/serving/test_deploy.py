"""The files in `deploy/`, against the product and a real Prometheus."""

import json
import re
import shlex
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import yaml

from streamclust import shop
from streamclust.cli.main import streamclust
from streamclust.settings_loader import load_settings
from tests.serving.daemons import program

DEPLOY = Path(__file__).parents[2] / "deploy"
PATIENCE_SECONDS = 600  # The demo may have to compile its kernels first.


@contextmanager
def started(command, log, announcement):
    """Run a server, and yield the address that it announces."""
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        while not (address := re.search(announcement, log.read_text())):
            assert process.poll() is None, log.read_text()
            time.sleep(0.05)
        yield address[1]
    finally:
        process.kill()
        process.wait()


def test_the_alert_rules_pass_their_unit_tests():
    for arguments in (["check", "config", "prometheus.yml"], ["test", "rules", "alerts_test.yml"]):
        subprocess.run([program("promtool"), *arguments], cwd=DEPLOY / "prometheus", check=True)


def test_every_dashboard_query_and_alerted_metric_has_data_on_the_demo(tmp_path):
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    queries = {
        target["expr"].replace("$job", "streamclust").replace("$__rate_interval", "1m")
        for panel in panels
        for target in panel["targets"]
    }
    queries |= set(re.findall(r"streamclust_\w+", (DEPLOY / "prometheus/alerts.yml").read_text()))
    config = tmp_path / "prometheus.yml"
    prometheus = [
        program("prometheus"),
        f"--config.file={config}",
        f"--storage.tsdb.path={tmp_path / 'data'}",
        "--web.listen-address=127.0.0.1:0",
    ]
    demo = [sys.executable, "-m", "streamclust", "demo", "--serve", "--listen", "127.0.0.1:0"]
    with started(demo, tmp_path / "demo.log", r"http://(\S+:\d+)\s") as target:
        job = {"job_name": "streamclust", "static_configs": [{"targets": [target]}]}
        config.write_text(
            json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]})
        )
        ready = r'(?s)"Listening on" address=(\S+)(?=.*Server is ready)'
        with (
            started(prometheus, tmp_path / "prometheus.log", ready) as address,
            httpx.Client(base_url=f"http://{address}", trust_env=False) as client,
        ):
            deadline = time.monotonic() + PATIENCE_SECONDS
            while queries := {query for query in queries if not has_data(client, query)}:
                assert time.monotonic() < deadline, queries
                time.sleep(0.5)


def has_data(client, query):
    response = client.get("/api/v1/query", params={"query": query}).raise_for_status()
    return any(series["value"][1] != "NaN" for series in response.json()["data"]["result"])


def command_lines():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    yield shlex.split(services["streamclust"]["command"])
    yield from (shlex.split(part)[1:] for part in services["traffic"]["command"][0].split("|"))
    _, deployment, _ = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
    yield deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    unit = (DEPLOY / "streamclust.service").read_text()
    yield shlex.split(re.search(r"^ExecStart=\S+(.*)", unit, re.MULTILINE)[1])


@pytest.mark.parametrize("line", list(command_lines()), ids=lambda line: line[0])
def test_each_command_line_is_one_that_the_product_takes(line):
    name, *arguments = line
    streamclust.get_command(None, name).make_context(name, arguments)


def test_the_settings_are_ones_that_the_product_takes():
    assert load_settings(DEPLOY / "shop.toml") == load_settings(base=shop.SETTINGS)
    config_map, *_ = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
    assert load_settings(environment=config_map["data"]) == load_settings()
