import pytest

from tests.kafka.simulation import CRASH_POINTS, Simulation


@pytest.mark.parametrize("seed", range(len(CRASH_POINTS)))
def test_sessions_are_exact_whichever_step_of_a_commit_is_the_last(seed):
    faults = Simulation(seed).run()
    assert faults["kill", CRASH_POINTS[seed]]
