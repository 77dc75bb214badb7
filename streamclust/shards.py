"""Deals an engine's open sessions out to shards, and gathers them back, when the roles change."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from consumers.arrays import Bools
from consumers.strings import Strings
from streamclust.engine import Engine, Report
from streamclust.segments.feed import ChangeFeed
from streamclust.sessions.blocks import rows_by_shard, shard_of
from streamclust.sessions.clicks import Clicks
from streamclust.sessions.clocks import Clocks


def deal_out(whole: Engine, count: int) -> Iterator[Engine]:
    """The engine of each shard in turn. `whole` keeps the counts so far, and stays as it is."""
    assert whole.feed is not None
    clicks, delays = whole.shard.sessionizer.open_clicks(), whole.shard.sessionizer.open_delays()
    for number, rows in enumerate(rows_by_shard(clicks, count)):
        engine = Engine(whole.settings, "worker")
        assert engine.feed is not None
        engine.step(whole.learner.model)
        engine.watermarks.restore(whole.watermarks.to_state())
        engine.shard.erase(whole.shard.erasures.entries)
        engine.heeded.by_all = len(whole.shard.erasures)
        engine.shard.reopen(clicks.take(rows), delays[rows])
        # A fingerprint does not say whose click it was, so every shard gets the newest of them all.
        engine.shard.seen.absorb(whole.shard.seen, share=1 / count)
        engine.feed.restore(whole.feed.share(partial(_is_in, number, count)))
        yield engine


def become_learner(whole: Engine, shards: int) -> None:
    whole.role, whole.feed = "learner", None
    whole.shard.reopen(Clicks.empty(), np.empty(0, np.int64))
    whole.shard.seen, whole.clocks = whole.new_shard().seen, Clocks()
    erasures = len(whole.shard.erasures)
    whole.reports = {n: Report(n, {}, 0, erasures, erasures) for n in range(shards)}


def become_whole(learner: Engine, shards: Sequence[Engine]) -> None:
    """Every shard must have taken all its blocks, and the learner all their closed sessions."""
    learner.role, learner.feed, learner.reports = "all", ChangeFeed(), {}
    sessionizers = [engine.shard.sessionizer for engine in shards]
    learner.shard.reopen(
        Clicks.concat([each.open_clicks() for each in sessionizers]),
        np.concatenate([each.open_delays() for each in sessionizers]),
    )
    furthest = max(shards, key=lambda engine: engine.watermarks.watermark)
    learner.watermarks.restore(furthest.watermarks.to_state())
    for engine in shards:
        assert engine.feed is not None
        learner.feed.absorb(engine.feed.to_state())
        learner.shard.seen.absorb(engine.shard.seen, share=1 / len(shards))
        learner.counts.merge(engine.counts)
        learner.shard.discarded += engine.shard.discarded
        learner.shard.closed += engine.shard.closed


def _is_in(shard: int, count: int, visitors: Strings) -> Bools:
    found: Bools = shard_of(visitors, count) == shard
    return found
