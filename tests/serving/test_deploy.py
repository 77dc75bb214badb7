"""The files in `deploy/`, against the product and a real Prometheus."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from streamclust import shop
from streamclust.cli.main import streamclust
from streamclust.settings_loader import load_settings
from tests.serving.daemons import program
from tests.serving.prometheus import await_data, started

DEPLOY = Path(__file__).parents[2] / "deploy"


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
    demo = [sys.executable, "-m", "streamclust", "demo", "--serve", "--listen", "127.0.0.1:0"]
    with started(demo, tmp_path / "demo.log", r"http://(\S+:\d+)\s") as target:
        await_data(target, queries, tmp_path)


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
