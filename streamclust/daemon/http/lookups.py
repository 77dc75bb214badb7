"""Answers visitor look-ups. Concurrent ones share one pass over an engine, or one peer request."""

import asyncio
import time
from collections.abc import Awaitable
from datetime import datetime
from functools import lru_cache, partial

from fastapi import HTTPException

from streamclust.columns.strings import Strings
from streamclust.daemon.http.batcher import Batcher
from streamclust.daemon.http.peer_queries import (
    COMPONENTS,
    SHARD_VISITORS,
    VISITORS,
    PeerQuery,
    is_active,
    require_ready,
)
from streamclust.daemon.http.peers import (
    LOOK_UP_SECONDS,
    Peers,
    from_owners,
)
from streamclust.engine.answers import Visitor, look_up
from streamclust.runner.service import Service
from streamclust.segments.labelling.labels import UNASSIGNED
from streamclust.sessions.blocks import shard_of

_MAX_WORKERS = 1024
_COMPONENT_SECONDS = 0.5
_LEARNER_PAUSE_SECONDS = 2.0  # After it has failed to answer, the learner is left alone so long.


class UnshardedLookups:
    """For the role "all", whose engine has all the visitors.

    A standby passes the look-up on to the active instance.
    """

    def __init__(self, service: Service, peers: Peers) -> None:
        self._service = service
        self._batches = Batcher(self._answer)
        self._active = Batcher(partial(_ask_active, peers, VISITORS))

    async def find(self, visitor_id: str) -> Visitor | None:
        if not is_active(self._service):
            return await self._active.ask(self._service.stored_name(visitor_id))
        visitor = await self._batches.ask(visitor_id)
        if visitor is None:
            require_ready(self._service)
        return visitor

    async def _answer(self, ids: list[str]) -> list[Visitor | None]:
        if self._service.is_busy:  # Waiting for the lock here would block the probes too.
            return await asyncio.to_thread(self._look_up, ids)
        return self._look_up(ids)

    def _look_up(self, ids: list[str]) -> list[Visitor | None]:
        return self._service.read(lambda view: look_up(view.engine, view.model, ids))


class ShardedLookups:
    """For a worker or a learner. The visitor's shard knows all but the component."""

    def __init__(self, service: Service, peers: Peers) -> None:
        self._service, self._peers = service, peers
        self._components = Batcher(self._ask_learner)
        self._learner_retry_at = 0.0
        # Each worker has its own batches, so a slow one delays only the look-ups that need it.
        self._worker = lru_cache(_MAX_WORKERS)(lambda url: Batcher(partial(self._ask_worker, url)))

    async def find(self, visitor_id: str) -> Visitor | None:
        visitor = await self._ask_shards(self._service.stored_name(visitor_id))
        if visitor and not visitor["provisional"]:
            visitor["component"] = await self._components.ask(visitor)
        return visitor

    async def _ask_shards(self, name: str) -> Visitor | None:
        """A visitor id determines its shard, so that one is asked first.

        If it has no such visitor, the name may be a user id, whose visitors can be in any shard.
        """

        def ask(url: str) -> Awaitable[dict[int, Visitor | None]]:
            return self._worker(url).ask(name)

        owners = dict(enumerate(self._peers.owners()))
        own_shard = int(shard_of(Strings.of([name]), len(owners))[0])
        shards = await from_owners({own_shard: owners[own_shard]}, ask)
        if (visitor := shards[own_shard]) and visitor["visitor_id"] == name:
            return visitor
        others = {shard: url for shard, url in owners.items() if shard not in shards}
        found = filter(None, (shards | await from_owners(others, ask)).values())
        return max(found, key=lambda it: datetime.fromisoformat(it["last_seen"]), default=None)

    async def _ask_worker(self, url: str, names: list[str]) -> list[dict[int, Visitor | None]]:
        shards = await self._peers.ask(url, SHARD_VISITORS, names, LOOK_UP_SECONDS)
        return [{shard: shards[shard][row] for shard in shards} for row in range(len(names))]

    async def _ask_learner(self, visitors: list[Visitor]) -> list[int | None]:
        """A look-up must not fail for want of a component, so it has none without a learner."""
        if time.monotonic() >= self._learner_retry_at:
            names = [it["visitor_id"] for it in visitors] + [it["session_id"] for it in visitors]
            try:
                found = await self._peers.ask(
                    self._peers.learner(), COMPONENTS, names, _COMPONENT_SECONDS
                )
            except HTTPException:
                self._learner_retry_at = time.monotonic() + _LEARNER_PAUSE_SECONDS
            else:
                return [None if component == UNASSIGNED else component for component in found]
        return [None] * len(visitors)


type Lookups = UnshardedLookups | ShardedLookups


async def _ask_active[T](peers: Peers, query: PeerQuery[list[T]], names: list[str]) -> list[T]:
    return await peers.ask(peers.learner(), query, names, LOOK_UP_SECONDS)
