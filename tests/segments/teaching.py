"""Feeds a learner directly, with each reconcile run on the spot."""

import numpy as np
import polars as pl

from consumers.values import events_from_frame
from streamclust.engine import Engine
from streamclust.segments.learner import Learner
from streamclust.sessions.watermarks import BEGINNING
from streamclust.settings_loader import load_settings


def new_learner(settings, paced=True):
    settings = load_settings(base=settings)
    return Learner(settings, settings.features, paced=paced)


def sessions_of(events, settings):
    """The sessions of a frame of events, in the order in which they close."""
    engine = Engine(load_settings(base=settings))
    clicks = engine.intake.take(events_from_frame(events, engine.settings.input)).clicks
    engine.shard.advance(clicks, np.full(len(clicks), BEGINNING), BEGINNING)
    return engine.shard.close_all()


def shop_sessions(shop, settings):
    """A shop's sessions, and the true persona of each."""
    events = pl.concat(shop.events())
    sessions = sessions_of(events.with_columns(user_id="persona"), settings)
    return sessions, np.array(sessions.users.to_list())


def settle(learner, learnt):
    """Run `learnt.job` and any after it. Gives the Models before and after each, and the table."""
    while job := learnt.job:
        before, result = learner.model, job.run()
        table = (result.retained or job).table
        learnt = learner.adopt(result)
        yield before, learnt.models[0] if learnt.models else before, table


def teach(learner, sessions, batch=1000, last=True):
    """`settle` of each batch."""
    for first in range(0, len(sessions), batch):
        is_last = last and first + batch >= len(sessions)
        yield from settle(
            learner, learner.learn(sessions.take(slice(first, first + batch)), is_last)
        )
