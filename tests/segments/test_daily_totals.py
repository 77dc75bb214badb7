"""The learner's figures, against its export and against a record of what has expired."""

from datetime import date

import numpy as np
import polars as pl
import pytest

from streamclust.columns.durations import DAY
from streamclust.engine.inputs import Closed, Erase, Reconciled
from streamclust.engine.roles import live_engine
from streamclust.runner.actions import Actions
from streamclust.runner.periods import read_periods
from streamclust.runner.service import Service
from streamclust.segments.commands import Pin, ReconcileNow
from streamclust.sessions.erasures import Erasure
from streamclust.settings.loader import load_settings
from streamclust.shop import SETTINGS
from streamclust.state.encoding import pack, unpack
from tests.segments.summing import assert_figures_of


class Daemon:
    """A live engine, whose reconciles end only when the test says so."""

    def __init__(self, *pairs):
        self.service = Service(live_engine(load_settings(pairs=pairs, base=SETTINGS)))
        self.job, self.seen, self.erased = None, None, []

    def step(self, given):
        self.job = self.service.step(given).job or self.job
        self.service.mark_durable()

    def reconcile(self):
        self.rows()
        job, self.job = self.job, None
        self.step(Reconciled(job.run()))

    def erase(self, count):
        retained = self.export()
        buyers = retained.sort("converted", "visitor_id")["visitor_id"][-count:]
        self.erased.extend(retained.filter(pl.col("visitor_id").is_in(set(buyers)))["session_id"])
        self.step(Erase(tuple(Erasure.of(visitor, 2**60) for visitor in set(buyers))))

    def export(self):
        return pl.concat(Actions(self.service, None).export("sessions", None))

    def rows(self):
        """Each session as it was last exported, unless it was erased while it was retained."""
        both = pl.concat([it for it in (self.seen, self.export()) if it is not None])
        self.seen = both.unique("session_id", keep="last")
        return self.seen.filter(~pl.col("session_id").is_in(self.erased))

    def figures(self, *days):
        return read_periods(self.service).describe(*days)

    def restarted(self):
        twin = Daemon()
        twin.service = Service(live_engine(self.service.settings))
        twin.service.engine.restore(unpack(pack(self.service.engine.to_state())))
        twin.service.mark_durable()
        return twin


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("streamclust.segments.daily_totals._BATCH", 300)


def test_figures_follow_the_stream_reconciles_erasures_and_late_sessions(sessions):
    daemon, late = Daemon("retention.sessions=1500"), np.arange(100, 200)
    parts = np.array_split(np.delete(np.arange(3600), late), 7)
    for number, part in enumerate([*parts[:5], late, *parts[5:]]):
        daemon.step(Closed(sessions.take(part)))
        if number in (3, 6):
            daemon.erase(5)
        assert_figures_of(daemon.figures(), daemon.rows())
        if daemon.job:
            daemon.reconcile()
    rows, described = daemon.rows(), daemon.figures()
    assert len(daemon.export()) < 2500 < len(rows) == 3600 - len(daemon.erased)
    assert described["funnel"]["sessions"] > len(daemon.export())
    for day in 5, 6, 7:
        assert_figures_of(daemon.figures(*[date(2026, 1, day)] * 2), rows)
    assert daemon.restarted().figures() == described


def test_a_reconcile_that_a_pin_overrules_still_leaves_every_session_counted(sessions):
    daemon = Daemon("retention.sessions=300")
    daemon.step(Closed(sessions.take(slice(400))))
    daemon.reconcile()
    daemon.step(Closed(sessions.take(slice(400, 900))))
    daemon.step(Pin(None))
    daemon.reconcile()
    assert daemon.figures()["sessions"] == 900
    assert_figures_of(daemon.figures(), daemon.rows())


def test_batches_change_nothing_and_only_the_newest_days_are_kept(sessions, monkeypatch):
    monkeypatch.setattr("streamclust.segments.daily_totals.MAX_DAYS", 2)
    found = []
    for batch in 1000, 170:
        daemon = Daemon("retention.sessions=400")
        for first in range(0, 4000, 1000):
            for start in range(first, first + 1000, batch):
                daemon.step(Closed(sessions.take(slice(start, min(start + batch, first + 1000)))))
            daemon.step(ReconcileNow())
            while daemon.job:
                daemon.reconcile()
        found.append((daemon.figures(), pack(daemon.service.engine.learner.to_state()["expired"])))
    assert found[0] == found[1]
    days = sessions.rows["end"][:4000] // DAY
    assert found[0][0]["sessions"] == np.count_nonzero(days >= days[3599] - 1)
