"""Answers questions about one visitor: a look-up, their standing, or their public audiences.

Concurrent ones of a kind share one pass over an engine, or one request to a peer.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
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
from streamclust.daemon.http.standing_queries import (
    PUBLIC,
    SHARD_PUBLIC,
    SHARD_STANDINGS,
    STANDINGS,
)
from streamclust.engine.answers import Visitor, find
from streamclust.engine.core import Engine
from streamclust.engine.standings import Standing, find_public, find_standings, is_known
from streamclust.runner.service import Service
from streamclust.segments.labelling.labels import UNASSIGNED
from streamclust.segments.model import Model
from streamclust.sessions.blocks import shard_of

_MAX_WORKERS = 1024
_COMPONENT_SECONDS = 0.5
_LEARNER_PAUSE_SECONDS = 2.0  # After it has failed to answer, the learner is left alone so long.


class UnshardedLookups:
    """For the role "all", whose engine has all the visitors."""

    def __init__(self, service: Service, peers: Peers) -> None:
        self._service = service
        self._visitors = _AskActive(service, peers, VISITORS, find)
        self._standings = _AskActive(service, peers, STANDINGS, find_standings)
        self._public = _AskActive(
            service, peers, PUBLIC, lambda engine, _, names: find_public(engine, names)
        )

    async def find(self, visitor_id: str) -> Visitor | None:
        return await self._visitors.ask(self._service.stored_name(visitor_id), bool)

    async def standing(self, visitor_id: str) -> Standing:
        return await self._standings.ask(self._service.stored_name(visitor_id), is_known)

    async def public_audiences(self, visitor_id: str) -> list[str]:
        # An instance that is not ready answers for nobody, or its errors would show who is known.
        return await self._public.ask(self._service.stored_name(visitor_id), lambda _: False)


class ShardedLookups:
    """For a worker or a learner. The visitor's shard knows all but the component."""

    def __init__(self, service: Service, peers: Peers) -> None:
        self._service, self._peers = service, peers
        self._visitors = _AskShards(peers, SHARD_VISITORS)
        self._standings = _AskShards(peers, SHARD_STANDINGS)
        self._public = _AskShards(peers, SHARD_PUBLIC)
        self._components = Batcher(self._ask_learner)
        self._learner_retry_at = 0.0

    async def find(self, visitor_id: str) -> Visitor | None:
        name = self._service.stored_name(visitor_id)
        answers = await self._visitors.ask(
            name, lambda it: it is not None and it["visitor_id"] == name
        )
        found = filter(None, answers)
        visitor = max(found, key=lambda it: datetime.fromisoformat(it["last_seen"]), default=None)
        if visitor and not visitor["provisional"]:
            visitor["component"] = await self._components.ask(visitor)
        return visitor

    async def standing(self, visitor_id: str) -> Standing:
        name = self._service.stored_name(visitor_id)
        answers = await self._standings.ask(name, lambda it: it["is_visitor"])
        return max(answers, key=lambda it: it["user_last_seen"])

    async def public_audiences(self, visitor_id: str) -> list[str]:
        [audiences] = await self._public.ask(self._service.stored_name(visitor_id), lambda _: True)
        return audiences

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


class _AskActive[T]:
    """Puts one kind of question to this instance's engine, or from a standby to the active one."""

    def __init__(
        self,
        service: Service,
        peers: Peers,
        query: PeerQuery[list[T]],
        answer: Callable[[Engine, Model, Strings], list[T]],
    ) -> None:
        self._service, self._answer = service, answer
        self._here = Batcher(self._answer_here)
        self._active: Batcher[str, T] = Batcher(
            lambda names: peers.ask(peers.learner(), query, names, LOOK_UP_SECONDS)
        )

    async def ask(self, name: str, is_found: Callable[[T], bool]) -> T:
        """An engine that is not ready may lack visitors, so only what it has found is given out."""
        if not is_active(self._service):
            return await self._active.ask(name)
        answer = await self._here.ask(name)
        if not is_found(answer):
            require_ready(self._service)
        return answer

    async def _answer_here(self, names: list[str]) -> list[T]:
        if self._service.is_busy:  # Waiting for the lock here would block the probes too.
            return await asyncio.to_thread(self._read, names)
        return self._read(names)

    def _read(self, names: list[str]) -> list[T]:
        stored = Strings.of(names)
        return self._service.read(lambda view: self._answer(view.engine, view.model, stored))


class _AskShards[T]:
    """Puts one kind of question to the workers' shards."""

    def __init__(self, peers: Peers, query: PeerQuery[dict[int, list[T]]]) -> None:
        self._peers, self._query = peers, query
        # Each worker has its own batches, so a slow one delays only the questions that need it.
        self._worker = lru_cache(_MAX_WORKERS)(lambda url: Batcher(partial(self._ask_worker, url)))

    async def ask(self, name: str, is_final: Callable[[T], bool]) -> list[T]:
        """The answer of the name's own shard if that is final, and else those of all the shards.

        A visitor id determines its shard, but a user's visitors can be in any.
        """

        def ask(url: str) -> Awaitable[dict[int, T]]:
            return self._worker(url).ask(name)

        owners = dict(enumerate(self._peers.owners()))
        own_shard = int(shard_of(Strings.of([name]), len(owners))[0])
        shards = await from_owners({own_shard: owners[own_shard]}, ask)
        if is_final(shards[own_shard]):
            return [shards[own_shard]]
        others = {shard: url for shard, url in owners.items() if shard not in shards}
        return list((shards | await from_owners(others, ask)).values())

    async def _ask_worker(self, url: str, names: list[str]) -> list[dict[int, T]]:
        shards = await self._peers.ask(url, self._query, names, LOOK_UP_SECONDS)
        return [{shard: shards[shard][row] for shard in shards} for row in range(len(names))]
