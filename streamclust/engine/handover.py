"""Deals an engine's open sessions out to shards, and gathers them back, when the roles change."""

from collections.abc import Iterator, Sequence

import numpy as np

from streamclust.engine.change_feed import ChangeFeed
from streamclust.engine.inputs import ShardReport
from streamclust.engine.roles import Engine, LearnerEngine, WorkerEngine
from streamclust.engine.shard import Shard
from streamclust.sessions.blocks import rows_by_shard, shard_of
from streamclust.sessions.clicks import Clicks


def deal_out(whole: Engine, count: int) -> Iterator[WorkerEngine]:
    """The engine of each shard in turn. `whole` keeps the counts so far, and stays as it is."""
    source, sessionizer = whole.shard, whole.shard.sessions.sessionizer
    clicks, delays = sessionizer.open_clicks(), sessionizer.open_delays()
    for number, rows in enumerate(rows_by_shard(clicks, count)):
        engine = WorkerEngine(whole.settings)
        shard, engine.sender_erasures.known_to_all = engine.shard, len(whole.erasures)
        engine.step(whole.learner.model)
        shard.watermarks.restore(source.watermarks.to_state())
        shard.erase(whole.erasures.entries)
        shard.sessions.sessionizer.reopen(clicks.take(rows), delays[rows])
        # A fingerprint does not say whose click it was, so every shard gets the newest of them all.
        shard.sessions.seen.absorb(source.sessions.seen, share=1 / count)
        if shard.feed and source.feed:
            own = source.feed.share(lambda names: shard_of(names, count) == number)  # noqa: B023
            shard.feed.restore(own)
        yield engine


def as_learner(whole: Engine, shards: int) -> LearnerEngine:
    """What is left of `whole` once it is dealt out."""
    engine = LearnerEngine(_without_sessions(whole, None), whole.learner)
    erasures = len(whole.erasures)
    engine.reports = {n: ShardReport(n, {}, 0, erasures, erasures) for n in range(shards)}
    return engine


def as_whole(learner: Engine, workers: Sequence[Engine]) -> Engine:
    """Every shard must have taken all its blocks, and the learner all their closed sessions."""
    feed, shards = ChangeFeed(), [worker.shard for worker in workers]
    whole = _without_sessions(learner, feed)
    whole.sessions.sessionizer.reopen(
        Clicks.concat([shard.sessions.sessionizer.open_clicks() for shard in shards]),
        np.concatenate([shard.sessions.sessionizer.open_delays() for shard in shards]),
    )
    furthest = max(shards, key=lambda shard: shard.watermarks.watermark)
    whole.watermarks.restore(furthest.watermarks.to_state())
    for shard in shards:
        if shard.feed:
            feed.absorb(shard.feed.to_state())
        whole.sessions.seen.absorb(shard.sessions.seen, share=1 / len(shards))
        _add_counts(shard, whole)
    return Engine(whole, learner.learner)


def _without_sessions(engine: Engine, feed: ChangeFeed | None) -> Shard:
    shard = Shard(engine.settings, feed)
    shard.erase(engine.erasures.entries)
    _add_counts(engine.shard, shard)
    return shard


def _add_counts(source: Shard, target: Shard) -> None:
    target.counts.merge(source.counts)
    target.sessions.discarded += source.sessions.discarded
    target.sessions.closed += source.sessions.closed
