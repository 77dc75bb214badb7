"""Runs the commands of docs/guide.md as they are printed, but on a free port."""

import os
import re
import shlex
import subprocess
import time
from pathlib import Path

import polars as pl

import streamclust
from tests.replay.running import COMMAND

ROOT = Path(streamclust.__file__).parents[1]
GUIDE = (Path(__file__).parents[1] / "docs/guide.md").read_text()
# Each block of commands, with the output that is shown for it, if any.
STEPS = re.findall(r"```sh\n(.*?)```(?:\n\n```text\n(.*?)```)?", GUIDE, re.DOTALL)


def wording(text):
    """What stays the same from run to run: the first words, without the figures and ids."""
    return [word for word in re.findall(r"\w+", text) if not re.search(r"\d", word)][:12]


def test_each_step_prints_what_the_guide_shows(tmp_path):
    (tmp_path / "shop.toml").write_text(re.search(r"```toml\n(.*?)```", GUIDE, re.DOTALL)[1])
    (start, _), *steps = STEPS
    options = {"cwd": tmp_path, "text": True}
    options["env"] = os.environ | {"PYTHONPATH": str(ROOT), "no_proxy": "*"}
    serving = [*COMMAND, *shlex.split(start)[1:], "--sessions=8000", "--listen=127.0.0.1:0"]
    with subprocess.Popen(serving, stderr=subprocess.PIPE, **options) as daemon:
        try:
            address = next(it[1] for line in daemon.stderr if (it := re.search(r"//(\S+)", line)))
            deadline = time.monotonic() + 300
            for commands, shown in steps:
                script = f'streamclust() {{ {shlex.join(map(str, COMMAND))} "$@"; }}\n{commands}'
                shell = ["bash", "-ec", script.replace("localhost:9464", address)]
                # A reader comes to each step later than this, when the shop has been learnt.
                while True:
                    done = subprocess.run(shell, capture_output=True, timeout=300, **options)
                    if not done.returncode and wording(done.stdout) == wording(shown):
                        break
                    assert time.monotonic() < deadline, done.stdout + done.stderr
                    time.sleep(0.5)
        finally:
            daemon.kill()
    reminders = pl.read_csv(tmp_path / "reminders.csv", infer_schema_length=None)
    assert len(reminders)
    assert reminders.select((pl.col("features.cart") > 0) & ~pl.col("converted")).to_series().all()
