"""Answers visitor look-ups. Those that are waiting share one pass over an engine, or one call."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import lru_cache, partial
from typing import Generic, TypeVar

from consumers.strings import Strings
from streamclust.answers import Assignment, Visitor, combine, look_up
from streamclust.daemon.peers import (
    LOOK_UP_SECONDS,
    Peers,
    attempts,
    from_owners,
    has_caught_up,
    learner_is_behind,
)
from streamclust.daemon.questions import (
    OPENED,
    RETAINED,
    VISITORS,
    Opened,
    Question,
    leads,
    require_ready,
)
from streamclust.daemon.service import Service
from streamclust.sessions.blocks import shard_of

T = TypeVar("T")

_TURNS_TO_JOIN = 3  # Of the event loop: enough for a request in a socket's buffer to be routed.
_MAX_WORKERS = 1024


class _Batches(Generic[T]):
    """Nothing waits on a timer: a batch is whatever came while the last one was answered."""

    def __init__(self, answer: Callable[[list[str]], Awaitable[list[T]]]) -> None:
        self._answer = answer
        self._keys: list[str] = []
        self._batch: asyncio.Task[list[T]] | None = None
        self._one_at_a_time = asyncio.Lock()

    async def ask(self, key: str) -> T:
        if self._batch is None:
            self._batch = asyncio.create_task(self._run())
        place = len(self._keys)
        self._keys.append(key)
        return (await self._batch)[place]

    async def _run(self) -> list[T]:
        async with self._one_at_a_time:
            for _ in range(_TURNS_TO_JOIN):
                await asyncio.sleep(0)
            keys, self._keys, self._batch = self._keys, [], None
            return await self._answer(keys)


class WholeLookups:
    """For the role "all", whose engine has both the open and the retained sessions."""

    def __init__(self, service: Service, peers: Peers) -> None:
        self._service = service
        self._batches = _Batches(self._answer)
        self._active = _Batches(partial(_ask_leader, peers, VISITORS))

    async def find(self, visitor_id: str) -> Visitor | None:
        if not leads(self._service):
            return await self._active.ask(self._service.engine.intake.visitor_name(visitor_id))
        visitor = await self._batches.ask(visitor_id)
        if visitor is None:
            require_ready(self._service)
        return visitor

    async def _answer(self, ids: list[str]) -> list[Visitor | None]:
        if self._service.lock.locked():  # The probes must be answered during a long step.
            return await asyncio.to_thread(self._look_up, ids)
        return self._look_up(ids)

    def _look_up(self, ids: list[str]) -> list[Visitor | None]:
        with self._service.lock:
            return look_up(self._service.engine, self._service.model, ids)


class SplitLookups:
    """For a worker or a learner: joins a shard's open session to what the learner has retained."""

    def __init__(self, service: Service, peers: Peers) -> None:
        self._service, self._peers = service, peers
        self._learner = _Batches(partial(_ask_leader, peers, RETAINED))
        # Each has batches of its own, so a slow one holds up only the look-ups that need it.
        self._worker = lru_cache(_MAX_WORKERS)(lambda url: _Batches(partial(self._ask_worker, url)))

    async def find(self, visitor_id: str) -> Visitor | None:
        name = self._service.engine.intake.visitor_name(visitor_id)
        shards, retained = await asyncio.gather(self._open(name), self._learner.ask(name))
        if still_open := _latest(name, shards):
            return combine(still_open, retained.visitor)
        # A session that has just closed is for a moment with neither.
        closed = {shard: opened.closed_when for shard, opened in shards.items()}
        async for _ in attempts(LOOK_UP_SECONDS):
            if has_caught_up(retained.taken, closed):
                return retained.visitor
            retained = await self._learner.ask(name)
        raise learner_is_behind()

    async def _open(self, name: str) -> dict[int, Opened]:
        """A visitor's session is in one known shard. If it is not, a user's may be in any."""

        def ask(url: str) -> Awaitable[dict[int, Opened]]:
            return self._worker(url).ask(name)

        owners = dict(enumerate(self._peers.owners()))
        home = int(shard_of(Strings.of([name]), len(owners))[0])
        shards = await from_owners({home: owners[home]}, ask)
        if (session := shards[home].session) and session["visitor_id"] == name:
            return shards
        others = {shard: url for shard, url in owners.items() if shard not in shards}
        return shards | await from_owners(others, ask)

    async def _ask_worker(self, url: str, names: list[str]) -> list[dict[int, Opened]]:
        shards = await self._peers.ask(url, OPENED, names, LOOK_UP_SECONDS)
        return [{shard: shards[shard][row] for shard in shards} for row in range(len(names))]


async def _ask_leader(peers: Peers, question: Question[list[T]], names: list[str]) -> list[T]:
    return await peers.ask(peers.learner(), question, names, LOOK_UP_SECONDS)


def _latest(name: str, shards: dict[int, Opened]) -> Assignment | None:
    """The visitor's own session, or else that of the user's visitor who was seen last."""
    return max(
        (opened.session for opened in shards.values() if opened.session),
        key=lambda s: (s["visitor_id"] == name, datetime.fromisoformat(s["last_event"])),
        default=None,
    )
