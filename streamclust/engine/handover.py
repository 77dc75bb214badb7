"""Moves the visitors between one engine and many, when a group changes its roles."""

from collections.abc import Iterator, Sequence

import numpy as np

from streamclust.engine.change_feed import ChangeFeed
from streamclust.engine.core import Engine
from streamclust.engine.inputs import Published, ShardReport
from streamclust.engine.roles import LearnerEngine, WorkerEngine
from streamclust.engine.shard import Shard
from streamclust.sessions.blocks import announcement, by_shard, rows_by_shard, shard_of
from streamclust.sessions.clicks import Clicks
from streamclust.sessions.identities import Decider


def deal_out(whole: Engine, count: int) -> Iterator[WorkerEngine]:
    """Split an engine of the role "all" into `count` workers' engines, one for each shard.

    `whole` is not changed. The counts so far stay with it, so the workers count from zero.
    """
    source, sessionizer = whole.shard, whole.shard.sessions.sessionizer
    clicks, delays = sessionizer.open_clicks(), sessionizer.open_delays()
    decider, waiting = source.decider, source.decider.waiting()
    shares = list(
        zip(by_shard(waiting, count), by_shard(decider.links(), count, "user"), strict=True)
    )
    undecided = Clicks.concat([waiting, clicks.take(clicks.rows["is_user_only"])])
    announced = announcement(undecided, count, undecided.rows["time"])
    owners = shard_of(source.roster.records.visitors.names, count)
    for number, rows in enumerate(rows_by_shard(clicks, count)):
        engine = WorkerEngine(whole.settings)
        shard, engine.sender_erasures.known_to_all = engine.shard, len(whole.erasures)
        engine.step(Published(whole.learner.model, whole.settings.features))
        shard.watermarks.restore(source.watermarks.to_state())
        shard.erase(whole.erasures.entries)
        shard.sessions.sessionizer.reopen(clicks.take(rows), delays[rows])
        shard.decider.take_over(*shares[number], decider.decided_before)
        shard.decider.has_seen_link = decider.has_seen_link
        shard.holds.announce(announced, source.watermarks.watermark, len(whole.erasures))
        # A fingerprint does not say whose click it was, so every shard gets the newest of them all.
        shard.sessions.seen.absorb(source.sessions.seen, share=1 / count)
        shard.sessions.orders.add(source.sessions.orders.to_state().tolist())
        shard.roster.absorb(source.roster.only(owners == number, with_sums=False))
        if shard.feed and source.feed:
            own = source.feed.share(lambda names: shard_of(names, count) == number)  # noqa: B023
            shard.feed.restore(own)
        yield engine


def as_learner(whole: Engine, shards: int) -> LearnerEngine:
    """The learner's engine that remains of `whole` after `deal_out`: no open sessions."""
    engine = LearnerEngine(_without_sessions(whole, None), whole.learner)
    engine.learner.progress.is_behind = False  # Only the role "all" would ever take that back.
    erasures = len(whole.erasures)
    engine.reports = {n: ShardReport(n, {}, 0, erasures, erasures) for n in range(shards)}
    return engine


def as_whole(learner: Engine, workers: Sequence[Engine]) -> Engine:
    """Join the learner's and the workers' engines into one of the role "all".

    Nothing may be on its way: every shard must have taken all its blocks and forwarded clicks, and
    the learner all the sessions that the shards have closed.
    """
    feed, shards = ChangeFeed(), [worker.shard for worker in workers]
    whole = _without_sessions(learner, feed)
    _join_deciders([shard.decider for shard in shards], whole.decider)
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
        whole.sessions.orders.add(shard.sessions.orders.to_state().tolist())
        whole.roster.absorb(shard.roster.only(True))
        _add_counts(shard, whole)
    whole.roster.judge_again()
    return Engine(whole, learner.learner)


def _join_deciders(parts: Sequence[Decider], whole: Decider) -> None:
    whole.has_seen_link = any(part.has_seen_link for part in parts)
    for part in parts if whole.has_seen_link else ():
        part.begin_linking()
    whole.take_over(
        Clicks.concat([part.waiting() for part in parts]),
        Clicks.concat([part.links() for part in parts]),
        min(part.decided_before for part in parts),
    )


def _without_sessions(engine: Engine, feed: ChangeFeed | None) -> Shard:
    shard = Shard(engine.settings, feed)
    shard.erase(engine.erasures.entries)
    shard.roster.absorb(engine.shard.roster.only(False))
    _add_counts(engine.shard, shard)
    return shard


def _add_counts(source: Shard, target: Shard) -> None:
    target.counts.merge(source.counts)
    target.sessions.discarded += source.sessions.discarded
    target.sessions.closed += source.sessions.closed
