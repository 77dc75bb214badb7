import subprocess
from unittest.mock import patch

import pytest

from streamclust.columns import jit
from streamclust.runner.rehearsal import compiling_beside, rehearse


def test_the_rehearsal_gets_as_far_as_every_kind_of_label():
    _, labels, components = rehearse()
    assert labels["segment"].max() > 0
    assert labels["interest"].max() >= 0
    assert components.min() >= 0


def test_a_cold_start_begins_the_rehearsal_and_a_failed_run_ends_it(monkeypatch):
    started, start = [], subprocess.Popen
    monkeypatch.setattr("os.process_cpu_count", lambda: 2)
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[-1]
    )

    @compiling_beside()
    def run():
        assert not started
        jit._first_compile.on_cold_start()
        raise LookupError

    with pytest.raises(LookupError):
        run()
    assert [process.returncode for process in started] == [-9]


def test_a_run_goes_on_if_no_process_can_be_started(monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 2)
    with patch("subprocess.Popen", side_effect=BlockingIOError) as start, compiling_beside():
        jit._first_compile.on_cold_start()
    start.assert_called_once()
