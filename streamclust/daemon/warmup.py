"""Compiles or loads the kernels ahead of need: `python -m streamclust.daemon.warmup`.

A kernel that was first needed by the live stream would hold the stream up for seconds.
"""

from itertools import islice

import numpy as np
import polars as pl

from streamclust.engine.answers import look_up
from streamclust.engine.inputs import Arrivals, EndOfInput, Routed
from streamclust.engine.roles import live_engine
from streamclust.formats.values import ValueDecoder
from streamclust.output.schema import assignment_frame, labelled_frame
from streamclust.runner.driver import Driver
from streamclust.runner.rehearsal import compiling_beside
from streamclust.runner.service import Service
from streamclust.sessions.blocks import deal
from streamclust.sessions.event_time.clocks import Clocks
from streamclust.settings import Settings
from streamclust.settings.features import MAX_COUNTERS, Match
from streamclust.settings.input import InputSettings
from streamclust.shop import Shop, json_lines
from streamclust.state.encoding import pack, unpack
from streamclust.visitors.audiences import Definition

# Records that need kernels which the generated shop traffic never reaches.
_ODD_VALUES = [
    b'{"visitor_id": "\\u00e9", "timestamp": "5 Jan 2026 00:00", "url": "/\xc3\xa9?utm_source=a"}',
    b'{"visitor_id": "a", "user_id": "b", "timestamp": 1767571200, "url": "/"}',
    b'{"ip": "10.0.0.1, 10.0.0.2", "timestamp": 1767571200, "url": "/\xff", "status": "200"}',
    b'10.0.0.1 - - [05/Jan/2026:00:00:00 +0000] "GET /?a HTTP/1.1" 200 1 "-" "\\"a\\""',
    b'{"batch": [{"visitor_id": "v", "url": "/"}, {"log": "\\n"}], "timestamp": 1767571200}',
    b"10.0.0.1:1 [05/Jan/2026:00:00:00.000] web app/s1 0/0/1 1 -- 0/0/0/0/0 0/0",
]
_AUDIENCE = Definition("warm_up_7d > 0 OR conversion_chance > 0.1 OR main_segment = 1", control=0.1)


def _for_the_shop(settings: Settings) -> Settings:
    """With the shop's orders as the outcome, so that a chance is fitted, and a counter to sum.

    The site's own audiences and counters may be at their limits, so they make room for ours. The
    weights of features go too, since one may name the counter that is left out.
    """
    own = dict(islice(settings.features.counters.items(), MAX_COUNTERS - 1))
    counters = own | {"warm_up": Match(event=("add_to_cart",))}
    features = settings.features.model_copy(update={"counters": counters, "outcome": Match()})
    segments = settings.segments.model_copy(update={"features": {}})
    return settings.model_copy(update={"features": features, "segments": segments, "audiences": {}})


@compiling_beside()
def warm_up(settings: Settings) -> None:
    """Run a little generated traffic through an engine that is then thrown away."""
    lines = _ODD_VALUES + json_lines(pl.concat(Shop(sessions=1000).events())).splitlines()
    settings = _for_the_shop(settings)
    engine = live_engine(settings)
    driver = Driver(Service(engine))
    engine.shard.roster.define({"warm_up": _AUDIENCE})
    for part in np.array_split(np.arange(len(lines)), 3):
        events = ValueDecoder(InputSettings()).decode([lines[row] for row in part])
        arrivals = Arrivals(events, np.zeros(len(events), np.int32))
        admitted, none = engine.shard.admit(arrivals, Clocks()), np.zeros(1, np.int64)
        blocks = list(deal(admitted, events.record, settled=none, erasures=none, shards=2))
        live_engine(settings, "worker").step(Routed(blocks))
        for outputs in driver.step(arrivals) + driver.settle():
            for closed in outputs.closed:
                labelled_frame(closed, engine.shard.features.names)
                assignment_frame(closed)
        look_up(engine, engine.learner.model, events.visitor.to_list()[:10])
    engine.shard.roster.tallies()
    engine.learner.retained.components(events.visitor, events.visitor)
    engine.shard.sessions.sessionizer.reclaim()
    live_engine(settings).restore(unpack(pack(engine.to_state())))
    driver.step(EndOfInput(close_sessions=True))
    driver.settle()


if __name__ == "__main__":
    warm_up(Settings())
