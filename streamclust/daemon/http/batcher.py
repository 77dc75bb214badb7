"""Lets the requests that are waiting share one piece of work."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

Key = TypeVar("Key")
T = TypeVar("T")

_TURNS_TO_JOIN = 3  # Of the event loop: enough for a request in a socket's buffer to be routed.


class Batcher(Generic[Key, T]):
    """Nothing waits on a timer: a batch is whatever came while the last one was answered."""

    def __init__(self, answer: Callable[[list[Key]], Awaitable[list[T]]]) -> None:
        self._answer = answer
        self._keys: list[Key] = []
        self._batch: asyncio.Task[list[T]] | None = None
        self._one_at_a_time = asyncio.Lock()

    async def ask(self, key: Key) -> T:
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
