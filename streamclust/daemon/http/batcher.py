"""Answers concurrent requests together, in one call."""

import asyncio
from collections.abc import Awaitable, Callable

_TURNS_TO_JOIN = 3  # Event loop turns: enough for a request that has arrived to join the batch.


class Batcher[Key, T]:
    """Collects keys and passes them to `answer`, which returns a result for each.

    There is no timer: a batch is whatever came while the last one was being answered.
    """

    def __init__(self, answer: Callable[[list[Key]], Awaitable[list[T]]]) -> None:
        self._answer = answer
        self._keys: list[Key] = []
        self._batch: asyncio.Task[list[T]] | None = None
        self._one_at_a_time = asyncio.Lock()

    async def ask(self, key: Key) -> T:
        if self._batch is None:
            self._batch = asyncio.create_task(self._run())
        index = len(self._keys)
        self._keys.append(key)
        return (await self._batch)[index]

    async def _run(self) -> list[T]:
        async with self._one_at_a_time:
            for _ in range(_TURNS_TO_JOIN):
                await asyncio.sleep(0)
            keys, self._keys, self._batch = self._keys, [], None
            return await self._answer(keys)
