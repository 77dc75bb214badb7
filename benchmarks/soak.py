"""A live engine under ever-new visitors and URLs: are its memory and speed flat?"""

import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

from consumers.section import MINUTE, SECOND
from consumers.values import events_from_frame
from streamclust.daemon.driver import Driver
from streamclust.daemon.memory import return_freed_memory
from streamclust.daemon.service import Service
from streamclust.engine import Arrivals, Engine
from streamclust.settings import Settings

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


def main(events=100_000_000):
    engine, random = Engine(Settings()), np.random.default_rng(0)
    return_freed_memory()
    driver = Driver(Service(engine))
    print("| Tenth | Events/s | Mean MB | Peak MB | Retained | Reconciles |\n|---|" + "--:|" * 5)
    for tenth, firsts in enumerate(np.array_split(np.arange(0, int(events), BATCH), 10), 1):
        started, memory = time.perf_counter(), []
        for first in firsts:
            batch = events_from_frame(batch_of(first, random), engine.settings.input)
            driver.step(Arrivals(batch, np.zeros(BATCH, np.int32), batch.time))
            memory.append(resident_mb())
        rate = len(firsts) * BATCH / (time.perf_counter() - started)
        learner = engine.learner
        cells = (
            rate,
            np.mean(memory),
            max(memory),
            len(learner.retained),
            learner.progress.reconciles,
        )
        print(f"| {tenth} | {' | '.join(f'{cell:,.0f}' for cell in cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
