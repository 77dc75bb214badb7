"""A live engine under ever-new visitors and URLs: are its memory and speed flat?"""

import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

from streamclust.columns.durations import MINUTE, SECOND
from streamclust.daemon.memory import return_freed_memory
from streamclust.daemon.warmup import warm_up
from streamclust.engine.inputs import Arrivals
from streamclust.engine.roles import live_engine
from streamclust.formats.values import events_from_frame
from streamclust.runner.driver import Driver
from streamclust.runner.service import Service
from streamclust.settings import Settings
from streamclust.state.encoding import encode

BATCH = 50_000
EVENTS_PER_SECOND = 500  # In event time.
START = 1_767_225_600 * SECOND


def batch_of(first, random):
    """Visitors make about five clicks, on a catalogue that is replaced bit by bit."""
    serials = first + np.arange(BATCH)
    away = random.exponential(3 * MINUTE / SECOND * EVENTS_PER_SECOND, BATCH).astype(int)
    popularity = (20_000 ** random.random(BATCH)).astype(int)
    columns = {
        "visitor": (serials - away) // 5,
        "timestamp": START + serials * (SECOND // EVENTS_PER_SECOND),
        "page": serials // 100 - popularity,
    }
    return pl.DataFrame(columns).select(
        "timestamp",
        visitor_id=pl.format("visitor-{}", pl.col("visitor") + 10**9),
        url=pl.format("/item/{}", pl.col("page") + 10**7),
    )


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 2**20


def snapshot_mb(engine):
    return sum(map(len, encode(engine.to_state()))) / 2**20


def run_tenth(driver, firsts, random):
    """Events per second of CPU time, the mean and peak MB, and the MB of a snapshot at the end."""
    engine, started, memory = driver.service.engine, time.process_time(), []
    for first in firsts:
        batch = events_from_frame(batch_of(first, random), engine.settings.input)
        driver.step(Arrivals(batch, np.zeros(BATCH, np.int32)))
        memory.append(resident_mb())
    rate = len(firsts) * BATCH / (time.process_time() - started)
    return rate, np.mean(memory), max(memory), snapshot_mb(engine)


def main(events=100_000_000, retained=1_000_000):
    engine = live_engine(Settings(retention={"sessions": retained}))
    return_freed_memory()
    warm_up(engine.settings)
    driver, random, once_full = Driver(Service(engine)), np.random.default_rng(0), []
    print("| Tenth | Events per CPU second | Mean MB | Peak MB | Snapshot MB ", end="")
    print("| Retained | Reconciles |\n|---|" + "--:|" * 6)
    for tenth, firsts in enumerate(np.array_split(np.arange(0, events, BATCH), 10), 1):
        is_full = engine.learner.learnt >= retained
        figures = run_tenth(driver, firsts, random)
        if is_full:
            once_full.append(figures)
        cells = *figures, len(engine.learner.retained), engine.learner.progress.reconciles
        print(f"| {tenth} | {' | '.join(f'{cell:,.0f}' for cell in cells)} |", flush=True)
    changes = np.divide(once_full[-1], once_full[0]) - 1
    print(f"| 10 against {11 - len(once_full)} | {' | '.join(f'{c:+.1%}' for c in changes)} | | |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
