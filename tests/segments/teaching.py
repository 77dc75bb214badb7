"""Feeds a learner directly, with each reconcile run on the spot."""

from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import numpy as np
import polars as pl

from consumers.files.folders import expand
from consumers.files.read import read_chunks
from streamclust.columns.durations import DAY
from streamclust.engine.roles import live_engine
from streamclust.formats.values import events_from_frame
from streamclust.segments.learner_kinds import DraftingLearner, PacedLearner
from streamclust.sessions.batch import Sessions
from streamclust.sessions.clicks import Clicks
from streamclust.sessions.event_time.watermarks import BEGINNING
from streamclust.sessions.visits import Visits
from streamclust.settings.input import InputSettings
from streamclust.settings.loader import load_settings


def new_learner(settings, kind=PacedLearner):
    return kind(load_settings(base=settings))


def sessions_of(events, settings):
    """The sessions of a frame of events, in the order in which they close."""
    engine = live_engine(load_settings(base=settings))
    clicks = engine.shard.intake.take(events_from_frame(events, engine.settings.input)).clicks
    engine.shard.sessions.advance(clicks, np.full(len(clicks), BEGINNING), BEGINNING)
    return Sessions.concat(list(engine.shard.close_all()))


def shop_sessions(shop, settings):
    """A shop's sessions, and the true persona of each."""
    events = pl.concat(shop.events())
    sessions = sessions_of(events.with_columns(user_id="persona"), settings)
    return sessions, np.array(sessions.users.to_list())


def open_sessions_in(paths):
    """A shard that has read the files, and has closed no session."""
    shard = live_engine(load_settings()).shard
    chunks = (chunk for path in expand(paths) for chunk in read_chunks(path, InputSettings()))
    clicks = Clicks.concat([shard.intake.take(chunk.decode()).clicks for chunk in chunks])
    shard.sessions.advance(clicks, np.full(len(clicks), BEGINNING), BEGINNING)
    return shard


def nasa_visits(data):
    """A function that makes `Sessions` of visits, and the visits of the NASA log."""
    shard = open_sessions_in([data / "logs/nasa"])
    with patch("streamclust.sessions.batch.PART", 10**6):
        [visits] = shard.sessions.sessionizer.close_all()
    features = shard.features
    return lambda some: features.describe(some, np.zeros(len(some.clicks), bool)), visits


def main_personas(labels, personas):
    """The commonest true persona under each label."""
    counts = pl.DataFrame({"label": labels, "persona": personas}).group_by(pl.all()).len()
    commonest = counts.sort("len").unique("label", keep="last").filter(pl.col("label") >= 0)
    return dict(commonest.select("label", "persona").rows())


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
            learner, learner.learn([sessions.take(slice(first, first + batch))], is_last)
        )


def by_night(sessions, settings):
    """The Model after each day of a nightly job, and that day's sessions."""
    learner, days, nights = new_learner(settings, DraftingLearner), sessions.rows["end"] // DAY, []
    for day in np.unique(days):
        own = sessions.take(days == day)
        list(teach(learner, own, batch=len(own)))
        nights.append((learner.model, own))
    return nights


def early_accuracies(data):
    """Learns from the first four fifths of the NASA log's sessions, and labels the rest early."""
    describe, visits = nasa_visits(data)
    sessions, learnt = describe(visits), len(visits) * 4 // 5
    learner = new_learner({})
    list(teach(learner, sessions.take(slice(learnt))))
    model, final = learner.model, learner.model.label(sessions)["segment"]
    for events in (1, 3, 5):
        reached = np.flatnonzero(sessions.rows["events"] >= events)
        past, rows = reached[reached < learnt], reached[reached >= learnt]
        firsts = (visits.offsets[rows, None] + np.arange(events)).ravel()
        offsets = events * np.arange(len(rows) + 1)
        begun = Visits(visits.clicks.take(firsts), offsets, visits.endings[rows], duplicates=0)
        begun = describe(begun)
        forecast = model.label_open(begun)
        guesses = (
            forecast["segment"],
            np.bincount(final[past] + 1).argmax() - 1,
            model.label(begun)["segment"],
        )
        right = [np.mean(guess == final[rows]) for guess in guesses]
        yield events, right[0], float(forecast["confidence"].mean()), *right[1:]


def visits(plans):
    """A frame of events, from a visitor, an hour and some pages for each visit."""
    events = [
        (visitor, datetime(2026, 1, 5, tzinfo=UTC) + timedelta(hours=hour, seconds=20 * n), page)
        for visitor, hour, pages in plans
        for n, page in enumerate(pages)
    ]
    return pl.DataFrame(events, ["visitor_id", "timestamp", "url"], orient="row").sort("timestamp")
