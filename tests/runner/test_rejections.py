import pytest

from tests.replay.running import click, invoke

NOON = 1_767_614_400


def last_line(tmp_path, lines, *options):
    (tmp_path / "log").write_bytes(b"".join(lines))
    arguments = tmp_path / "log", "--out", tmp_path / "out", "--sessions-only", *options
    return invoke("replay", *arguments).splitlines()[-1]


def good(count, url="/"):
    return [click(f"v{n}", NOON + n, url) for n in range(count)]


@pytest.mark.parametrize("order", [[], ["--as-recorded"]])
def test_a_replay_ends_with_the_commonest_cause_and_what_to_change(tmp_path, order):
    bad = [b"{broken\n"] * 2 + [click("v", "noon")] * 4
    told = last_line(tmp_path, good(94) + bad, *order)
    assert told.startswith("6 of 100 records (6%) rejected. The commonest cause is bad_time (4)")
    assert "input.time" in told


def test_a_cause_that_names_no_setting_is_given_advice(tmp_path):
    assert "check input.format" in last_line(tmp_path, good(90) + [b"{broken\n"] * 10)


def test_five_percent_and_filtered_records_are_no_cause_for_a_warning(tmp_path):
    lines = good(45) + good(50, "/logo.png") + [b"{broken\n"] * 5
    assert last_line(tmp_path, lines).startswith("Results are in")


def test_each_run_is_judged_by_its_own_records(tmp_path):
    state = "--state", tmp_path / "state"
    last_line(tmp_path, good(1000), *state)
    bad_night = [click(f"b{n}", NOON + 2000) for n in range(90)] + [b"{broken\n"] * 10
    assert last_line(tmp_path, bad_night, *state).startswith("10 of 100 records")
    for again in bad_night, [click("c", NOON + 3000)]:
        assert last_line(tmp_path, again, *state).startswith("Results are in")
