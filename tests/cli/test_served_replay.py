"""`replay --serve` as a process."""

import subprocess
from contextlib import suppress

import httpx

from tests.consumers.kafka.broker import free_ports
from tests.consumers.kafka.clients import eventually
from tests.replay.running import COMMAND, click


def test_its_figures_are_current_only_once_it_has_finished(tmp_path):
    listen = f"127.0.0.1:{free_ports(1)[0]}"
    command = [*COMMAND, "replay", "-", "--serve", "--listen", listen, "--out", tmp_path]

    def status_in(state):
        with suppress(httpx.TransportError):
            status = httpx.get(f"http://{listen}/v1/status", trust_env=False).json()
            return status if status["state"] == state else None
        return None

    with subprocess.Popen(command, stdin=subprocess.PIPE) as replay:
        try:
            assert not eventually(lambda: status_in("catching_up"))["is_current"]
            replay.stdin.write(click("a", "2026-01-05T10:00:00Z"))
            replay.stdin.close()
            assert eventually(lambda: status_in("finished"), seconds=300)["is_current"]
        finally:
            replay.kill()
