from contextlib import closing

import pytest

from consumers.kafka.client import Batch
from consumers.kafka.produce import ensure_topic
from streamclust.errors import UserError
from tests.formats.reading import click, log_line
from tests.replay.running import invoke


def test_inspect_reads_the_newest_records_of_a_topic(broker, cluster, driver, name):
    options = "--brokers", broker.address, "--topic", name, "--set", f"kafka.client={driver}"
    with pytest.raises(UserError, match="does not exist"):
        invoke("inspect", *options)
    ensure_topic(cluster, name, 1)
    assert "0 records looked at" in invoke("inspect", *options)
    values = [click(url="/old"), click(url="/new"), log_line(url="/logged"), "noise"]
    with closing(cluster.writer()) as writer:
        writer.send(Batch(name, [value.encode() for value in values]))
        writer.flush()
    output = invoke("inspect", *options, "--records", 3)
    assert "JSON objects; Common or Combined log" in output
    assert "3 records looked at, 2 kept" in output
    assert "/new" in output
    assert "/old" not in output
