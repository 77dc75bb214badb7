"""Answers all the visitor look-ups that are waiting in one pass over the engine."""

from __future__ import annotations

import asyncio

from streamclust.answers import Visitor, look_up
from streamclust.daemon.service import Service

_TURNS_TO_JOIN = 3  # Of the event loop: enough for a request in a socket's buffer to be routed.


class Lookups:
    """Nothing waits on a timer: a batch is whatever came while the last one was answered."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._ids: list[str] = []
        self._batch: asyncio.Task[list[Visitor | None]] | None = None
        self._one_at_a_time = asyncio.Lock()

    async def find(self, visitor_id: str) -> Visitor | None:
        if self._batch is None:
            self._batch = asyncio.create_task(self._answer())
        place = len(self._ids)
        self._ids.append(visitor_id)
        return (await self._batch)[place]

    async def _answer(self) -> list[Visitor | None]:
        async with self._one_at_a_time:
            for _ in range(_TURNS_TO_JOIN):
                await asyncio.sleep(0)
            ids, self._ids, self._batch = self._ids, [], None
            if self._service.lock.locked():  # The probes must be answered during a long step.
                return await asyncio.to_thread(self._look_up, ids)
            return self._look_up(ids)

    def _look_up(self, ids: list[str]) -> list[Visitor | None]:
        with self._service.lock:
            return look_up(self._service.engine, self._service.model, ids)
