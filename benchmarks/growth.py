"""What ten times the input costs, in processor time and without the start-up of a process."""

import io
import json
import shutil
import sys
import tempfile
import time
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import numpy as np
import polars as pl

from streamclust.cli.main import streamclust
from streamclust.cluster.methods import MethodName
from streamclust.columns.durations import DAY, SECOND
from streamclust.engine.roles import live_engine
from streamclust.report.page import render
from streamclust.runner.state_folder import StateFolder
from streamclust.settings import Settings

START = 1_767_571_200 * SECOND
SET_METHODS = ("rough", "interests", "dbscan --metric jaccard")


@dataclass(frozen=True)
class Traffic:
    """Five days of sessions, each on one of 20 topics. Popularity falls off as in Zipf's law."""

    sessions: int = 200_000
    length: int = 5  # The mean number of events.
    visitors: int = 1_000_000
    pages: int = 50_000
    retained: int = 1_000_000
    shape: str = ""

    def events(self):
        random = np.random.default_rng(0)
        lengths = random.geometric(1 / self.length, self.sessions)
        if self.shape == "equal":
            lengths[:] = self.length
        session = np.repeat(np.arange(self.sessions), lengths)
        place = np.arange(len(session)) - (np.cumsum(lengths) - lengths)[session]
        rank = ((self.pages / 20 + 1) ** random.random(len(session))).astype(int) - 1
        page = (20 * rank + random.integers(20, size=self.sessions)[session]) % self.pages
        page = {
            "": page,
            "hub": np.where(place == 0, 0, page),
            "equal": place,
            "different": np.arange(len(session)),
        }[self.shape]
        pause = random.integers(2, 3 if self.shape == "equal" else 9, self.sessions) * SECOND
        times = session * (5 * DAY // self.sessions) + place * pause[session]
        columns = {"visitor_id": session % self.visitors, "timestamp": START + times, "url": page}
        return (
            pl.DataFrame(columns)
            .with_columns(visitor_id=pl.format("v{}", "visitor_id"), url=pl.format("/p/x{}", "url"))
            .sort("timestamp")
        )


USUAL = Traffic()
REPLAYS = {
    "Events": (USUAL, "sessions"),
    "Visitors, in a million events": (replace(USUAL, visitors=200_000), "visitors"),
    "Pages, in a million events": (replace(USUAL, pages=5_000_000), "pages"),
    "Retained sessions, of 200,000": (replace(USUAL, retained=200_000), "retained"),
    "Events, with one page in every session": (replace(USUAL, shape="hub"), "sessions"),
    "Events in each of 1,000 sessions": (replace(USUAL, sessions=1000, length=1000), "length"),
    "Events, on 50 pages": (replace(USUAL, pages=50), "sessions"),
    "Events, with all sessions equal": (replace(USUAL, shape="equal"), "sessions"),
    "Events, with no page seen twice": (replace(USUAL, shape="different"), "sessions"),
}


def seconds_of(work, *arguments):
    started = time.process_time()
    work(*arguments)
    return time.process_time() - started


def command(line):
    with redirect_stdout(io.StringIO()):
        streamclust(line.split(), standalone_mode=False)


def replay(traffic, folder, options=""):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    traffic.events().write_ndjson(folder / "events.jsonl")
    settings = f"--set retention.sessions={traffic.retained} --set bots.max_pages=1000000"
    seconds = seconds_of(
        command, f"replay {folder}/events.jsonl --out {folder} {settings} {options}"
    )
    found = json.loads((folder / "summary.json").read_text())["sessions"]
    if found != traffic.sessions:
        sys.exit(f"{traffic} gave {found} sessions")
    return seconds


def other_work(sessions, folder):
    """The seconds of everything else, on the results of a replay."""
    state, table = folder / "state", folder / "table.parquet"
    replay(replace(USUAL, sessions=sessions), folder, f"--state {state} --final")
    described = [
        json.loads((folder / f"{name}.json").read_text()) for name in ("segments", "summary")
    ]
    yield "The report", seconds_of(lambda: render(*described))
    with StateFolder(state) as stored:
        engine = live_engine(Settings())
        yield "Restore", seconds_of(lambda: engine.restore(stored.load()["engine"]))
        yield "Snapshot", seconds_of(lambda: stored.save({"engine": engine.to_state()}))
    yield "`inspect`", seconds_of(command, f"inspect {folder}/events.jsonl")
    for rows in ("visitors", "sessions"):
        line = f"export {rows} --state {state} --out {table}"
        yield f"`export {rows}`", seconds_of(command, line)
    if pl.read_parquet(table).height != sessions:
        sys.exit("the export lacks sessions")
    for method in (*get_args(MethodName), *SET_METHODS):
        line = f"cluster {method} {table} --out {folder}/clusters.parquet"
        yield f"`cluster {method}`", seconds_of(command, line)


def print_row(work, small, large):
    print(f"| {work} | {small:.2f} | {large:.2f} | {large / small:.1f} |", flush=True)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "run"
        list(other_work(2000, folder))  # Loads the kernels and libraries.
        print("| A replay with ten times the | A tenth, s | All, s | Ratio |\n|---|--:|--:|--:|")
        for name, (large, grown) in REPLAYS.items():
            small = replace(large, **{grown: getattr(large, grown) // 10})
            print_row(name, replay(small, folder), replay(large, folder))
        print("\n| Work | 20,000 sessions, s | 200,000, s | Ratio |\n|---|--:|--:|--:|")
        small = dict(other_work(20_000, folder))
        for name, seconds in other_work(200_000, folder):
            print_row(name, small[name], seconds)


if __name__ == "__main__":
    main()
