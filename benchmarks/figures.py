"""What the page's figures cost a daemon with a million retained sessions and a year of days."""

import statistics
import time
from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
from pydantic_core import to_json

from streamclust.columns.durations import DAY
from streamclust.engine.inputs import Closed
from streamclust.engine.roles import live_engine
from streamclust.runner.driver import Driver
from streamclust.runner.periods import read_periods
from streamclust.runner.service import Service
from streamclust.segments.commands import ReconcileNow
from streamclust.segments.daily_totals import MAX_DAYS
from streamclust.segments.labelling.labels import Labelled
from streamclust.segments.queries import held_totals
from streamclust.settings import Settings
from streamclust.shop import TrackedShop
from streamclust.state.encoding import pack
from tests.segments.teaching import sessions_of

A_DAY = 143_000


def milliseconds(work):
    def once():
        started = time.thread_time()
        work()
        return 1000 * (time.thread_time() - started)

    return statistics.median(once() for _ in range(15))


def days_later(sessions, days):
    rows = sessions.rows.copy()
    rows["start"] += days * DAY
    rows["end"] += days * DAY
    return replace(sessions, rows=rows)


def main():
    shop = TrackedShop(A_DAY, sessions_per_day=A_DAY)
    day = sessions_of(pl.concat(shop.events()), {})
    service = Service(live_engine(Settings(), "learner"))
    driver, learner = Driver(service), service.engine.learner
    for number in range(7):
        driver.step(Closed(days_later(day, number)))
        driver.step(ReconcileNow())
        driver.settle()
    # Fewer sessions take the same room, if they have as many labels.
    sample = day.take(np.arange(0, len(day), 20))
    labelled = Labelled.without_components(sample, learner.model.label(sample))
    for number in range(-MAX_DAYS, 0):
        learner.daily.add_expired(labelled._replace(sessions=days_later(sample, number)))
    driver.step(Closed(days_later(day.take(slice(4000)), 7)))  # These are not yet counted.
    service.mark_durable()

    stored = len(pack(learner.daily.expired.to_state())) / 1e6
    print(f"{len(learner.retained):,} retained sessions; {MAX_DAYS} days take {stored:.1f} MB.")
    print(f"With the lock: {milliseconds(lambda: held_totals(learner)):.2f} ms")
    last = shop.start.date() + timedelta(6)
    for days in None, 1, 7, 28, 180:
        period = (last - timedelta(days - 1), last) if days else ()
        spent = milliseconds(lambda it=period: to_json(read_periods(service).describe(*it)))
        print(f"{days or 'All'} days: {spent:.1f} ms")


if __name__ == "__main__":
    main()
