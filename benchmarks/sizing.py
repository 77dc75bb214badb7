"""What an open session and a learnt one cost, in a worker's engine and in a learner's."""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

from benchmarks.kafka_recovery import SESSIONS, clicks
from benchmarks.soak import BATCH, START, batch_of, resident_mb, snapshot_mb
from streamclust.columns.durations import SECOND
from streamclust.daemon.memory import return_freed_memory
from streamclust.daemon.warmup import warm_up
from streamclust.engine.inputs import Arrivals, Closed
from streamclust.engine.roles import live_engine
from streamclust.formats.values import ValueDecoder, events_from_frame
from streamclust.runner.driver import Driver
from streamclust.runner.service import Service
from streamclust.segments.commands import ReconcileNow
from streamclust.settings import Settings


def settled_mb():
    time.sleep(5)  # Freed memory is returned every few seconds.
    return resident_mb()


def start(role):
    return_freed_memory()
    warm_up(Settings())
    return live_engine(Settings(), role), settled_mb()


def arrive(engine, events):
    return engine.step(Arrivals(events, np.zeros(len(events), np.int32)))


def print_row(what, engine, empty_mb):
    sizes = settled_mb() - empty_mb, snapshot_mb(engine)
    cells = " | ".join(f"{mb * 2**20 / SESSIONS:,.0f}" for mb in sizes)
    print(f"| {what} | {empty_mb:,.0f} | {cells} |", flush=True)


def hold_open(clicks_each):
    (worker, empty_mb), random = start("worker"), np.random.default_rng(0)
    decoder = ValueDecoder(worker.settings.input)
    for turn in range(clicks_each):
        for visitors in np.array_split(np.arange(SESSIONS), SESSIONS // BATCH):
            arrive(worker, decoder.decode(clicks(visitors, START + turn * SECOND, SECOND, random)))
    assert worker.shard.sessions.sessionizer.open_sessions == SESSIONS
    print_row(f"Open, with {clicks_each} clicks", worker, empty_mb)


def closed_sessions():
    worker, random = live_engine(Settings(), "worker"), np.random.default_rng(0)
    for first in range(0, 20 * SESSIONS, BATCH):
        events = events_from_frame(batch_of(first, random), worker.settings.input)
        yield from (Closed(labelled.sessions) for labelled in arrive(worker, events).closed)


def learn():
    (learner, empty_mb), batches = start("learner"), closed_sessions()
    driver = Driver(Service(learner))
    while learner.learner.learnt < 1.5 * SESSIONS:
        driver.step(next(batches))
    # They are made beforehand, so that only the learner is timed.
    batches, learnt = list(batches), learner.learner.learnt
    before = np.array([time.thread_time(), time.process_time()])
    while batches:
        driver.step(batches.pop(0))
        driver.settle()
    spent = np.array([time.thread_time(), time.process_time()]) - before
    stream, both = 1e6 * spent / (learner.learner.learnt - learnt)
    driver.step(ReconcileNow())
    driver.settle()
    assert len(learner.learner.retained) == SESSIONS
    print_row("Retained, with about 5 clicks", learner, empty_mb)
    print(f"\nLearning takes {stream:.1f} µs a session, and reconciles {both - stream:.1f} more.")


def main():
    print("| A million sessions | MB with none | Bytes each | In a snapshot |\n|---|--:|--:|--:|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as processes:
        for work in (hold_open, 2), (hold_open, 12), (learn,):
            processes.submit(*work).result()


if __name__ == "__main__":
    main()
