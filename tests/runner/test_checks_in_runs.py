"""The checks of the input, as a replay and the daemon on Kafka give them."""

import pytest

from streamclust.columns.durations import MINUTE, SECOND
from streamclust.settings.loader import load_settings
from tests.daemon.kafka.fake import START, World
from tests.daemon.kafka.simulation_in_roles import Crowd
from tests.daemon.kafka.test_loop import run, send
from tests.replay.running import invoke
from tests.runner.test_checks import WRONG_CASE, encoded, orders, traffic


@pytest.mark.parametrize("order", [[], ["--as-recorded"]])
def test_a_replay_ends_with_its_findings(save, tmp_path, order):
    path = save(b"".join(encoded(traffic(30, account="k") + orders(1))))
    pairs = "--set=features.outcome.event=Purchase", "--set=input.user_id=acount"
    output = invoke("replay", path, "--out", tmp_path / "out", "--sessions-only", *pairs, *order)
    field, outcome = output.splitlines()[-2:]
    assert "the nearest fields that occur are 'account'" in field
    assert outcome.startswith("features.outcome (event 'Purchase') matches none of 31 events")


def world_with(events):
    world = World()
    world.create("in", 1)
    for n, value in enumerate(encoded(events)):
        send(world, n * SECOND, 0, value)
    return world


@pytest.mark.parametrize("roles", [["all"], ["learner", "worker"]])
def test_the_instance_that_reads_the_topic_logs_a_finding_once(caplog, roles):
    world = world_with(orders(1) + traffic(60, timestamp=lambda n: START // SECOND + n))
    crowd = Crowd(world, load_settings(base=WRONG_CASE | {"kafka.commit_interval": "3s"}))
    *others, reader = map(crowd.start, roles)
    crowd.run_for(2 * MINUTE)
    crowd.stop()
    assert caplog.text.count("occur are 'purchase'") == 1
    assert [finding.check for finding in reader.service.checks.standing] == ["outcome"]
    assert not any(each.service.checks.standing for each in others)


def test_a_run_to_the_end_of_a_topic_is_judged_like_a_replay(caplog):
    world = world_with(traffic(30, account="k"))
    world.pass_time(MINUTE)
    run(world, 10 * MINUTE, "input.user_id=acount", until_end=True)
    assert "the nearest fields that occur are 'account'" in caplog.text
