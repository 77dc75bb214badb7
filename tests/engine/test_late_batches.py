"""A phone's late batch stays one session, wherever the steps of a backlog cut it."""

import numpy as np
import pytest

from streamclust.columns.durations import HOUR, SECOND
from streamclust.engine.inputs import Arrivals, EndOfInput, Tick
from streamclust.engine.roles import live_engine
from streamclust.formats.values import ValueDecoder
from streamclust.settings import Settings
from tests.daemon.kafka.checks import click

START = 1_767_607_200 * SECOND


def others(partition, numbers):
    return [click(f"v{partition}-{number}", START + number * 10 * SECOND) for number in numbers]


@pytest.mark.parametrize("began", [-3 * HOUR, 2 * HOUR], ids=["behind-both", "behind-its-own"])
def test_a_batch_in_a_partition_that_is_hours_ahead_of_another(began):
    phone = [click("phone", START + began + view * 10 * SECOND) for view in range(6)]
    steps = [
        (0, others(0, range(1000))),
        (1, others(1, range(2000)) + phone[:3]),
        (0, others(0, range(1000, 2000))),
        (1, phone[3:]),
    ]
    engine = live_engine(Settings())
    outputs = [engine.step(Tick((False, False), 0))]
    for partition, values in steps:
        events = ValueDecoder(engine.settings.input).decode(values)
        outputs.append(engine.step(Arrivals(events, np.full(len(events), partition, np.int32))))
    outputs.append(engine.step(EndOfInput(close_sessions=True)))
    lengths = [
        events
        for closed in (batch.sessions for each in outputs for batch in each.closed)
        for name, events in zip(closed.visitors.to_list(), closed.rows["events"], strict=True)
        if name == "phone"
    ]
    assert lengths == [6]
