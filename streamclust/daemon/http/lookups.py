"""Answers visitor look-ups. Concurrent ones share one pass over an engine, or one peer request."""

import asyncio
from collections.abc import Awaitable
from datetime import datetime
from functools import lru_cache, partial

from streamclust.columns.strings import Strings
from streamclust.daemon.http.batcher import Batcher
from streamclust.daemon.http.peer_queries import (
    OPENED,
    RETAINED,
    VISITORS,
    OpenAnswer,
    PeerQuery,
    is_active,
    require_ready,
)
from streamclust.daemon.http.peers import (
    LOOK_UP_SECONDS,
    Peers,
    attempts,
    from_owners,
    has_caught_up,
    learner_is_behind,
)
from streamclust.engine.answers import Assignment, Visitor, combine, look_up
from streamclust.runner.service import Service
from streamclust.sessions.blocks import shard_of

_MAX_WORKERS = 1024


class UnshardedLookups:
    """For the role "all", whose engine has both the open and the retained sessions.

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
    """For a worker or a learner: joins a shard's open session to what the learner has retained."""

    def __init__(self, service: Service, peers: Peers) -> None:
        self._service, self._peers = service, peers
        self._learner = Batcher(partial(_ask_active, peers, RETAINED))
        # Each worker has its own batches, so a slow one delays only the look-ups that need it.
        self._worker = lru_cache(_MAX_WORKERS)(lambda url: Batcher(partial(self._ask_worker, url)))

    async def find(self, visitor_id: str) -> Visitor | None:
        name = self._service.stored_name(visitor_id)
        shards, retained = await asyncio.gather(self._open(name), self._learner.ask(name))
        if still_open := _latest(name, shards):
            return combine(still_open, retained.visitor)
        # A session that has just closed may still be on its way from its shard to the learner.
        closed = {shard: opened.closed_when for shard, opened in shards.items()}
        async for _ in attempts(LOOK_UP_SECONDS):
            if has_caught_up(retained.taken, closed):
                return retained.visitor
            retained = await self._learner.ask(name)
        raise learner_is_behind()

    async def _open(self, name: str) -> dict[int, OpenAnswer]:
        """Ask the shards for the open session of a visitor or user.

        A visitor id determines its shard, so that one is asked first. If it has no such visitor,
        the name may be a user id, whose sessions can be in any shard.
        """

        def ask(url: str) -> Awaitable[dict[int, OpenAnswer]]:
            return self._worker(url).ask(name)

        owners = dict(enumerate(self._peers.owners()))
        own_shard = int(shard_of(Strings.of([name]), len(owners))[0])
        shards = await from_owners({own_shard: owners[own_shard]}, ask)
        if (session := shards[own_shard].session) and session["visitor_id"] == name:
            return shards
        others = {shard: url for shard, url in owners.items() if shard not in shards}
        return shards | await from_owners(others, ask)

    async def _ask_worker(self, url: str, names: list[str]) -> list[dict[int, OpenAnswer]]:
        shards = await self._peers.ask(url, OPENED, names, LOOK_UP_SECONDS)
        return [{shard: shards[shard][row] for shard in shards} for row in range(len(names))]


async def _ask_active[T](peers: Peers, query: PeerQuery[list[T]], names: list[str]) -> list[T]:
    return await peers.ask(peers.learner(), query, names, LOOK_UP_SECONDS)


def _latest(name: str, shards: dict[int, OpenAnswer]) -> Assignment | None:
    """The visitor's own session, or else that of the user's visitor who was seen last."""
    return max(
        (opened.session for opened in shards.values() if opened.session),
        key=lambda s: (s["visitor_id"] == name, datetime.fromisoformat(s["last_event"])),
        default=None,
    )
