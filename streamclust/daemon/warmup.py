"""Compiles or loads the kernels ahead of need: `python -m streamclust.daemon.warmup`."""

import numpy as np
import polars as pl

from consumers.settings import InputSettings
from consumers.values import ValueDecoder
from streamclust.answers import look_up
from streamclust.daemon.driver import Driver
from streamclust.daemon.service import Service
from streamclust.engine import Arrivals, EndOfInput, Engine
from streamclust.records import labelled_frame
from streamclust.settings import Settings
from streamclust.shop import Shop, json_lines
from streamclust.state import pack, unpack


def warm_up(settings: Settings) -> None:
    """Run a little generated traffic through an engine that is then thrown away."""
    lines = json_lines(pl.concat(Shop(sessions=400).events())).splitlines()
    engine = Engine(settings)
    driver = Driver(Service(engine))
    for part in np.array_split(np.arange(len(lines)), 3):
        events = ValueDecoder(InputSettings()).decode([lines[row] for row in part])
        outputs = driver.step(Arrivals(events, np.zeros(len(events), np.int32), events.time))
        for closed in (batch for each in outputs + driver.settle() for batch in each.closed):
            labelled_frame(closed, engine.features.names)
        look_up(engine, engine.learner.model, events.visitor.to_list()[:10])
    Engine(settings).restore(unpack(pack(engine.to_state())))
    driver.step(EndOfInput(close_sessions=True))
    driver.settle()


if __name__ == "__main__":
    warm_up(Settings())
