"""The files in `deploy/`, against the product and a real Prometheus."""

import re
import shlex
import subprocess
import sys
import tomllib
from string import Template

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from streamclust import shop
from streamclust.cli.main import streamclust
from streamclust.settings.loader import load_settings
from tests.daemon.http.daemons import program
from tests.daemon.http.prometheus import DEPLOY, await_data, deployed_queries, started


def test_the_alert_rules_pass_their_unit_tests():
    for arguments in (["check", "config", "prometheus.yml"], ["test", "rules", "alerts_test.yml"]):
        subprocess.run([program("promtool"), *arguments], cwd=DEPLOY / "prometheus", check=True)


def test_every_dashboard_query_and_alerted_metric_has_data_on_the_demo(tmp_path):
    queries = deployed_queries() - {"streamclust_inbox_lag_records"}  # Only roles have inboxes.
    demo = [sys.executable, "-m", "streamclust", "demo", "--serve", "--listen", "127.0.0.1:0"]
    with started(demo, tmp_path / "demo.log", r"http://(\S+:\d+)\s") as target:
        await_data([target], queries, tmp_path)


def test_the_image_installs_with_the_constraints_and_is_given_each_file_that_it_copies():
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    (install,) = re.findall(r"pip install .*", dockerfile)
    assert "--constraint constraints.txt" in install
    copied = " ".join(re.findall(r"^COPY (?!--from)(.*) \S+$", dockerfile, re.M)).split()
    let_in = re.findall(r"^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.M)
    assert "constraints.txt" in copied
    assert set(copied) == set(let_in)


def test_the_constraints_pin_each_dependency_of_the_image_within_its_range():
    project = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]
    pins = dict(re.findall(r"^(\S+)==(\S+)", (DEPLOY.parent / "constraints.txt").read_text(), re.M))
    for line in project["dependencies"] + project["optional-dependencies"]["confluent"]:
        wanted = Requirement(line)
        assert pins[canonicalize_name(wanted.name)] in wanted.specifier, line


def kubernetes_objects():
    single = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
    return [*single, *yaml.safe_load((DEPLOY / "kubernetes.roles.yaml").read_text())["items"]]


def pods():
    return [it["spec"]["template"] for it in kubernetes_objects() if it["kind"] == "Deployment"]


def command_lines():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    yield shlex.split(services["streamclust"]["command"])
    yield from (shlex.split(part)[1:] for part in services["traffic"]["command"][0].split("|"))
    roles = yaml.load((DEPLOY / "compose.roles.yaml").read_text(), yaml.BaseLoader)["services"]
    yield from (shlex.split(service["command"]) for service in roles.values())
    for pod in pods():
        role = pod["metadata"]["labels"]["app.kubernetes.io/component"]
        yield [part.replace("$(ROLE)", role) for part in pod["spec"]["containers"][0]["args"]]
    unit = (DEPLOY / "streamclust@.service").read_text()
    defaults = dict(re.findall(r"(\w+)=(\S+)", re.search(r"^Environment=(.*)", unit, re.M)[1]))
    line = re.search(r"^ExecStart=\S+(.*)", unit, re.M)[1]
    yield shlex.split(Template(line).safe_substitute(defaults))


@pytest.mark.parametrize("line", list(command_lines()), ids=lambda line: line[0])
def test_each_command_line_is_one_that_the_product_takes(line):
    name, *arguments = line
    streamclust.get_command(None, name).make_context(name, arguments)


def test_the_settings_are_ones_that_the_product_takes():
    assert load_settings(DEPLOY / "shop.toml") == load_settings(base=shop.SETTINGS)
    for config_map in (it for it in kubernetes_objects() if it["kind"] == "ConfigMap"):
        assert load_settings(environment=config_map["data"]) == load_settings()
    variables = {it["name"]: it.get("value") for it in pods()[0]["spec"]["containers"][0]["env"]}
    assert load_settings(environment=variables).server.advertise == "http://$(POD_IP):9464"


def test_every_role_runs_in_the_same_pod():
    whole, learner, worker = pods()
    assert whole["spec"] == learner["spec"] == worker["spec"]
