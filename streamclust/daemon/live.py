"""The loop of a live engine with one local source: a followed file, or the demo."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

import numpy as np

from streamclust.columns.durations import wall_time
from streamclust.daemon.idleness import Idleness
from streamclust.daemon.memory import return_freed_memory
from streamclust.engine.inputs import Arrivals, CaughtUp, Outputs
from streamclust.formats.events import Events
from streamclust.runner.driver import Driver
from streamclust.runner.service import Service
from streamclust.runner.state_folder import carry_out

POLL_SECONDS = 0.05


class Turn(NamedTuple):
    """One round of the loop. The caller completes `requests` once `outputs` are durable."""

    outputs: list[Outputs]
    requests: list[Future[None]]


def stop_on_signals() -> threading.Event:
    """An event that SIGTERM and SIGINT set."""
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    return stopping


def run_live(
    driver: Driver,
    source: Iterator[Events | None],
    stopping: threading.Event,
    is_near_end: Callable[[], bool] = lambda: False,
) -> Iterator[Turn]:
    """Step the engine until `stopping`. The source gives `None` whenever it has caught up.

    A busy source may never do so. `is_near_end` then says whether its last batch was all it had.
    """
    service, engine = driver.service, driver.service.engine
    watermarks, started_at = engine.shard.watermarks, time.monotonic_ns() // 1000
    idleness = Idleness(watermarks.idle.copy(), engine.settings.sessions, started_at)
    return_freed_memory()
    service.status.mark_ready()
    while not stopping.is_set():
        events = next(source)
        read_at, now = time.perf_counter(), time.monotonic_ns() // 1000
        idleness.check(now)
        service.status.lag = {0: len(events or ())}
        turn = Turn(driver.poll(), [])
        caught_up = np.array([events is None])
        if engine.shard.clocks.unsettled(caught_up).any():
            turn.outputs.extend(driver.step(CaughtUp((True,), wall_time())))
        if tick := idleness.tick(np.array([bool(events)]), caught_up, watermarks.newest, now):
            turn.outputs.extend(driver.step(tick))
        if events is not None:
            service.checks.observe(events)
            service.checks.log_new()
            count = len(events)
            arrivals = Arrivals(events, np.zeros(count, np.int32), wall_time())
            turn.outputs.extend(driver.step(arrivals))
            delays = np.full(count, time.perf_counter() - read_at)
            service.status.assignment_delay_seconds.observe(delays)
        for done, outputs in service.carry_out_requests(driver.step):
            turn.outputs.extend(outputs)
            turn.requests.append(done)
        service.status.note_progress(
            is_caught_up=events is None or is_near_end(), event_time=int(watermarks.newest.max())
        )
        yield turn
        if events is None:
            stopping.wait(POLL_SECONDS)


def answer_requests(service: Service, save: Callable[[list[Outputs]], None]) -> None:
    """Carry out the changes asked of an engine that has no more input, until a signal."""
    stopping, driver = stop_on_signals(), Driver(service)
    service.mark_durable()
    service.status.mark_ready("finished")
    while not stopping.wait(POLL_SECONDS):
        for done, outputs in service.carry_out_requests(partial(carry_out, driver)):
            save(outputs)
            service.mark_durable()
            done.set_result(None)
