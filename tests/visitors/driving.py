"""Drives a live engine with clicks, and follows the entries and exits that it publishes."""

import json

import numpy as np

from streamclust.columns.durations import DAY, SECOND
from streamclust.engine.answers import look_up
from streamclust.engine.inputs import Arrivals, CaughtUp, Define, Erase, Tick
from streamclust.engine.roles import live_engine
from streamclust.formats.values import ValueDecoder
from streamclust.output.sinks import AUDIENCES
from streamclust.output.tables import json_lines
from streamclust.runner.driver import Driver
from streamclust.runner.service import Service
from streamclust.sessions.erasures import Erasure
from streamclust.settings.loader import load_settings
from streamclust.state.encoding import pack, unpack
from streamclust.visitors.audiences import Definition
from tests.daemon.kafka.checks import members_after

MIDNIGHT = 20_458 * DAY  # 5 January 2026.
COUNTERS = {"features.counters.cart.event": "add_to_cart"}


def event(visitor, time, name="page_view", page="/", **more):
    """`time` counts from `MIDNIGHT`."""
    fields = {"visitor_id": visitor, "timestamp": MIDNIGHT + time, "event": name, "url": page}
    return fields | more


class Live:
    def __init__(self, settings=COUNTERS, **rules):
        self.moves, self.sessions = [], []
        self._start(settings | {f"audiences.{name}.when": when for name, when in rules.items()})

    def _start(self, settings, state=None):
        self.settings, self.engine = settings, live_engine(load_settings(base=settings))
        self.driver = Driver(Service(self.engine), state and self.engine.restore(state))
        self._keep(self.driver.poll())

    def restart(self, settings=None):
        self._start(settings or self.settings, unpack(self.stored))

    @property
    def stored(self):
        return pack(self.engine.to_state())

    def step(self, given):
        self._keep(self.driver.step(given) + self.driver.settle())

    def _keep(self, outputs):
        for rows in AUDIENCES.rows(outputs, ()):
            self.moves += map(json.loads, json_lines(rows))
        self.sessions += [batch for each in outputs for batch in each.closed]

    def send(self, *events):
        values = [json.dumps(each).encode() for each in events]
        decoded = ValueDecoder(self.engine.settings.input).decode(values)
        self.step(Arrivals(decoded, np.zeros(len(decoded), np.int32)))
        self.step(CaughtUp((True,), at=int(decoded.time.max())))

    def idle(self, length):
        """Nothing comes for so long."""
        self.step(Tick((True,), SECOND))
        self.step(Tick((True,), length))

    def define(self, name, when, **options):
        self.step(Define({name: when and Definition(when, **options)}))

    def erase(self, *ids):
        self.step(Erase(tuple(Erasure.of(each, self.engine.shard.now) for each in ids)))

    def visitor(self, name):
        return look_up(self.engine, self.engine.learner.model, [name])[0]

    def members(self, audience):
        """As a reader of the moves would have them."""
        return members_after(self.moves).get(audience, set())
