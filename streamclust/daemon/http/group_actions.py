"""The actions that need every visitor, as the active learner carries them out for its group.

In roles the visitors are in the workers' shards, so it asks those, and gives their answers to
`Actions`. In the role "all" there is nobody to ask.
"""

import asyncio
import json
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from functools import partial
from queue import Full

import polars as pl
from fastapi import HTTPException
from fastapi.concurrency import run_in_threadpool

from streamclust.daemon.http.batcher import Batcher
from streamclust.daemon.http.peer_queries import (
    ACTIVITY,
    AUDIENCE_FIGURES,
    COUNT,
    DEFINITIONS,
    ERASURES,
    TABLE,
    PeerQuery,
    require_ready,
)
from streamclust.daemon.http.peers import LOOK_UP_SECONDS, Peers, is_confirmed, wait_for
from streamclust.engine.inputs import Change
from streamclust.errors import UserError
from streamclust.output.export import ExportKind
from streamclust.runner.actions import Actions, ErasureReceipt, VisitorCount
from streamclust.runner.audiences import AudienceStatus, checked_definition
from streamclust.runner.service import ChangeRequest, Service
from streamclust.settings.visitors import AudienceSettings
from streamclust.visitors.control import Control
from streamclust.visitors.selection import Selection

CHANGE_TIMEOUT_SECONDS = 30
FRESH_SECONDS = 1.0  # For so long the list of audiences is reused, however many pages ask for it.


def local_actions(service: Service) -> Actions:
    """The actions on this instance's own engine. Its loop carries out the changes."""
    return Actions(service, partial(_submit, service))


class GroupActions:
    """The methods are those of `Actions`. A change returns once every shard has applied it."""

    def __init__(self, service: Service, peers: Peers) -> None:
        self._service, self._peers, self._actions = service, peers, local_actions(service)
        self._erasures = Batcher(self._erase_together)
        self._listing = asyncio.Lock()
        self._listed: list[AudienceStatus] = []
        self._listed_at, self._erasures_listed = -math.inf, 0

    async def audiences(self) -> list[AudienceStatus]:
        require_ready(self._service)
        async with self._listing:
            erasures = self._service.erasure_count
            is_old = time.monotonic() - self._listed_at >= FRESH_SECONDS
            if is_old or erasures != self._erasures_listed:
                await self._require_definitions()
                shards = await self._peers.ask_every_shard(AUDIENCE_FIGURES, [])
                self._listed = await run_in_threadpool(self._actions.audiences, [*shards.values()])
                self._listed_at, self._erasures_listed = time.monotonic(), erasures
            return self._listed

    async def define_audience(self, name: str, given: AudienceSettings) -> None:
        parts = name, given.when, given.control, given.public
        check = partial(self._service.read, lambda view: checked_definition(view.engine, *parts))
        await _as_bad_request(run_in_threadpool(check))
        await self._change_audiences(partial(self._actions.define_audience, *parts))

    async def remove_audience(self, name: str) -> None:
        require_ready(self._service)
        if name not in await run_in_threadpool(self._actions.definitions):
            raise unknown_audience()
        await self._change_audiences(partial(self._actions.remove_audience, name))

    async def export(
        self, table: ExportKind, control: Control | None, selection: Selection
    ) -> Iterator[pl.DataFrame]:
        tables = await self._select(TABLE, table, selection)

        def begin() -> Iterator[pl.DataFrame]:
            elsewhere = [pl.read_ipc_stream(each) for each in tables]
            return self._actions.export(table, control, selection, elsewhere)

        return await _as_bad_request(run_in_threadpool(begin))

    async def count(self, selection: Selection) -> VisitorCount:
        counts = await self._select(COUNT, "visitors", selection)
        return await _as_bad_request(run_in_threadpool(self._actions.count, selection, counts))

    async def erase(self, ids: list[str]) -> ErasureReceipt:
        return await self._erasures.ask(ids)

    async def _select[T](
        self, query: PeerQuery[dict[int, T]], table: ExportKind, selection: Selection
    ) -> list[T]:
        """The shards' answers about a selection, once it is known to be a sound one."""
        require_ready(self._service)
        await _as_bad_request(run_in_threadpool(self._actions.check, table, selection))
        if table != "visitors":
            return []
        if selection.audience is not None:
            await self._require_definitions()
        shards = self._peers.ask_every_shard(query, [json.dumps(selection)])
        return list((await _as_bad_request(shards)).values())

    async def _change_audiences(self, change: Callable[[], object]) -> None:
        try:
            await run_in_threadpool(change)
            if not await is_confirmed(self._shards_have_definitions):
                raise _unconfirmed()
        finally:
            async with self._listing:  # A list that is being made may be from before the change.
                self._listed_at = -math.inf

    async def _require_definitions(self) -> None:
        """Figures from a shard that has other rules than the learner would be of other visitors."""
        cause = "a worker has yet to apply a change to the audiences"
        await wait_for(self._shards_have_definitions, LOOK_UP_SECONDS, cause)

    async def _shards_have_definitions(self) -> bool:
        shards = await self._peers.ask_every_shard(DEFINITIONS, [])
        own = await run_in_threadpool(self._actions.definitions) if shards else {}
        return all(definitions == own for definitions in shards.values())

    async def _erase_together(self, requests: list[list[str]]) -> list[ErasureReceipt]:
        names = [self._service.stored_name(each) for ids in requests for each in ids]
        elsewhere = await self._peers.survey(ACTIVITY, names)
        receipts = await run_in_threadpool(self._actions.erase_together, requests, elsewhere)

        async def shards_have_heard() -> bool:
            heard = await self._peers.ask_every_shard(ERASURES, [])
            return all(count >= receipts[0]["ticket"] for count in heard.values())

        if not await is_confirmed(shards_have_heard):
            raise _unconfirmed()
        return receipts


def unknown_audience() -> HTTPException:
    return HTTPException(404, "no audience has this name")


async def _as_bad_request[T](work: Awaitable[T]) -> T:
    """A `UserError` would otherwise be answered with 409, as a change that is refused."""
    try:
        return await work
    except UserError as fault:
        raise HTTPException(422, str(fault)) from None


def _submit(service: Service, change: Change) -> None:
    """Hand a change to the loop, and wait until it is durable."""
    require_ready(service)
    request = ChangeRequest(change, Future())
    try:
        service.requests.put_nowait(request)
        request.done.result(CHANGE_TIMEOUT_SECONDS)
    except Full:
        raise HTTPException(503, "too many changes are waiting: try again later") from None
    except TimeoutError:
        raise _unconfirmed() from None


def _unconfirmed() -> HTTPException:
    return HTTPException(504, "the change is not confirmed yet: it is safe to repeat")
