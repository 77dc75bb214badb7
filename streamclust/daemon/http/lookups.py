"""Answers questions about one visitor: a look-up, their standing, or their public audiences.

Most are read from an index. Of the rest, concurrent ones of a kind share one pass over an engine,
or one request to a peer. None waits for Kafka: each is answered from what some instance last knew,
with the age of that.
"""

import asyncio
import time
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache, partial

from fastapi import HTTPException

from streamclust.columns.durations import SECOND
from streamclust.columns.strings import Strings
from streamclust.daemon.http.batcher import Batcher
from streamclust.daemon.http.dated import Dated, oldest
from streamclust.daemon.http.peer_queries import (
    COMPONENTS,
    SHARD_VISITORS,
    VISITORS,
    PeerQuery,
    has_state,
    is_active,
    require_state,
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
from streamclust.engine.answer_index import AnswerIndex, NotIndexed
from streamclust.engine.answer_types import Visitor
from streamclust.engine.answers import find, visitor_in
from streamclust.engine.core import Engine
from streamclust.engine.standings import (
    Standing,
    find_public,
    find_standings,
    is_known,
    standing_in,
)
from streamclust.runner.service import Service
from streamclust.segments.labelling.labels import UNASSIGNED
from streamclust.segments.model import Model
from streamclust.sessions.blocks import shard_of

_MAX_WORKERS = 1024
_RETRY_SECONDS = 0.05
_LEARNER_SECONDS = 0.5  # How long to wait for the active instance, if there is an answer without.
_LEARNER_PAUSE_SECONDS = 2.0  # After it has failed to answer, the learner is left alone so long.
_BEHIND_SECONDS = 1.0  # An active instance that is this much behind its standby has been cut off.


class UnshardedLookups:
    """For the role "all", whose engine has all the visitors."""

    def __init__(self, service: Service, peers: Peers) -> None:
        self._service = service
        self._visitors = _AskActive(service, peers, VISITORS, find, visitor_in)
        self._standings = _AskActive(service, peers, STANDINGS, find_standings, standing_in)
        self._public = _AskActive(
            service, peers, PUBLIC, lambda engine, _, names: find_public(engine, names)
        )

    async def find(self, visitor_id: str) -> Dated[Visitor | None]:
        return await self._visitors.ask(self._service.stored_name(visitor_id), bool)

    def find_now(self, visitor_id: str) -> Dated[bytes | None] | None:
        """What `find` would give, as JSON, if that takes no waiting."""
        service = self._service
        if not (is_active(service) and has_state(service)):
            return None
        try:
            found = service.glance(AnswerIndex.visitor, service.stored_name(visitor_id))
        except NotIndexed:
            return None
        return Dated(found, service.status.age)

    async def standing(self, visitor_id: str) -> Dated[Standing]:
        return await self._standings.ask(self._service.stored_name(visitor_id), is_known)

    async def public_audiences(self, visitor_id: str) -> Dated[list[str]]:
        # An instance with no state answers for nobody, or its errors would show who is known.
        return await self._public.ask(self._service.stored_name(visitor_id), lambda _: False)


class ShardedLookups:
    """For a worker or a learner. The visitor's shard knows all but the component."""

    def __init__(self, service: Service, peers: Peers) -> None:
        self._service, self._peers = service, peers
        self._visitors = _AskShards(service, peers, SHARD_VISITORS)
        self._standings = _AskShards(service, peers, SHARD_STANDINGS)
        self._public = _AskShards(service, peers, SHARD_PUBLIC)
        self._components = Batcher(self._ask_learner)
        self._learner_retry_at = 0.0

    async def find(self, visitor_id: str) -> Dated[Visitor | None]:
        name = self._service.stored_name(visitor_id)
        answers, age = await self._visitors.ask(
            name, lambda it: it is not None and it["visitor_id"] == name
        )
        found = filter(None, answers)
        visitor = max(found, key=lambda it: datetime.fromisoformat(it["last_seen"]), default=None)
        if visitor and not visitor["provisional"]:
            visitor["component"] = await self._components.ask(visitor)
        return Dated(visitor, age)

    def find_now(self, visitor_id: str) -> None:
        """Every answer here has to be waited for."""

    async def standing(self, visitor_id: str) -> Dated[Standing]:
        name = self._service.stored_name(visitor_id)
        answers, age = await self._standings.ask(name, lambda it: it["is_visitor"])
        return Dated(max(answers, key=lambda it: it["user_last_seen"]), age)

    async def public_audiences(self, visitor_id: str) -> Dated[list[str]]:
        [audiences], age = await self._public.ask(
            self._service.stored_name(visitor_id), lambda _: True
        )
        return Dated(audiences, age)

    async def _ask_learner(self, visitors: list[Visitor]) -> list[int | None]:
        """A look-up must not fail for want of a component, so it has none without a learner."""
        if time.monotonic() >= self._learner_retry_at:
            names = [it["visitor_id"] for it in visitors] + [it["session_id"] for it in visitors]
            try:
                found = await self._peers.ask(
                    self._peers.learner(), COMPONENTS, names, _LEARNER_SECONDS
                )
            except HTTPException:
                self._learner_retry_at = time.monotonic() + _LEARNER_PAUSE_SECONDS
            else:
                return [None if component == UNASSIGNED else component for component in found]
        return [None] * len(visitors)


type Lookups = UnshardedLookups | ShardedLookups


class _AskActive[T]:
    """Puts one kind of question to the active instance's engine, or failing that to this one's.

    A standby is a little behind, so it would still show a visitor who has just been erased.
    """

    def __init__(
        self,
        service: Service,
        peers: Peers,
        query: PeerQuery[list[T]],
        answer: Callable[[Engine, Model, Strings], list[T]],
        read: Callable[[AnswerIndex, str], T] | None = None,
    ) -> None:
        """`read` gives the same as `answer` for one name, if the service's index has it."""
        self._service, self._peers, self._query, self._answer = service, peers, query, answer
        self._read = read
        self._here, self._active = Batcher(self._answer_here), Batcher(self._ask_active)
        self._active_retry_at = 0.0

    async def ask(self, name: str, is_found: Callable[[T], bool]) -> Dated[T]:
        """An engine that is still being filled may lack visitors, so it gives only those found."""
        service = self._service
        if not is_active(service) and (theirs := await self._active.ask(name)):
            return theirs
        try:
            answer = service.glance(self._read, name) if self._read else await self._here.ask(name)
        except NotIndexed:
            answer = await self._here.ask(name)
        if not is_found(answer):
            require_state(service)
        return Dated(answer, service.status.age)

    async def _ask_active(self, names: list[str]) -> list[Dated[T] | None]:
        """The active instance's answers, or `None`s if this one's will be as good."""
        peers, is_warm = self._peers, has_state(self._service)
        if not is_warm or time.monotonic() >= self._active_retry_at:
            seconds = _LEARNER_SECONDS if is_warm else LOOK_UP_SECONDS
            try:
                answers, age = await peers.ask_dated(peers.learner(), self._query, names, seconds)
            except HTTPException:
                if not is_warm:
                    raise
                self._active_retry_at = time.monotonic() + _LEARNER_PAUSE_SECONDS
            else:
                own_age = self._service.status.age
                if not (is_warm and age and own_age and age > own_age + _BEHIND_SECONDS):
                    return [Dated(answer, age) for answer in answers]
        return [None] * len(names)

    async def _answer_here(self, names: list[str]) -> list[T]:
        service = self._service
        if service.is_busy or service.is_index_due:  # A wait here would block the probes too.
            return await asyncio.to_thread(service.look_up, self._answer, names)
        return service.look_up(self._answer, names)


class _AskShards[T]:
    """Puts one kind of question to the workers' shards."""

    def __init__(
        self, service: Service, peers: Peers, query: PeerQuery[dict[int, list[T]]]
    ) -> None:
        self._peers, self._query = peers, query
        self._move_seconds = service.settings.kafka.max_rebalance / SECOND
        self._unanswered_since: dict[int, float] = {}  # By shard.
        # Each worker has its own batches, so a slow one delays only the questions that need it.
        self._worker = lru_cache(_MAX_WORKERS)(lambda url: Batcher(partial(self._ask_worker, url)))

    async def ask(self, name: str, is_final: Callable[[T], bool]) -> Dated[list[T]]:
        """The answer of the name's own shard if that is final, and else those of all the shards.

        A visitor id determines its shard, but a user's visitors can be in any.
        """
        count = len(self._peers.owners())
        own_shard = int(shard_of(Strings.of([name]), count)[0])
        shards = await self._ask_owners(name, {own_shard})
        if is_final(shards[own_shard].value):
            shards = {own_shard: shards[own_shard]}
        else:
            shards |= await self._ask_owners(name, {*range(count)} - shards.keys())
        return Dated([it.value for it in shards.values()], oldest(it.age for it in shards.values()))

    async def _ask_owners(self, name: str, shards: set[int]) -> dict[int, Dated[T]]:
        """Wait for a shard that is changing hands, unless that has taken too long already."""
        while True:
            owners = {n: url for n, url in enumerate(self._peers.owners()) if n in shards}
            try:
                answers = await from_owners(owners, lambda url: self._worker(url).ask(name))
            except HTTPException:
                now = time.monotonic()
                since = min(self._unanswered_since.setdefault(shard, now) for shard in shards)
                if now - since >= self._move_seconds:
                    raise
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                for shard in answers:
                    self._unanswered_since.pop(shard, None)
                return answers

    async def _ask_worker(self, url: str, names: list[str]) -> list[dict[int, Dated[T]]]:
        shards, age = await self._peers.ask_dated(url, self._query, names, LOOK_UP_SECONDS)
        return [{n: Dated(shards[n][row], age) for n in shards} for row in range(len(names))]
