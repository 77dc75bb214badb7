"""The queries that a Kafka group's instances send each other. Each answers from its own state."""

import io
import json
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, override

import numpy as np
import polars as pl
from fastapi import HTTPException
from pydantic import ConfigDict, TypeAdapter, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from streamclust.columns.strings import Strings
from streamclust.daemon.http.dated import Dated
from streamclust.engine.answer_types import Visitor
from streamclust.engine.answers import find
from streamclust.engine.core import Engine, Role
from streamclust.output.export import VisitorBatch
from streamclust.runner.actions import (
    Activity,
    VisitorCount,
    count_visitors,
    find_activity,
    read_visitors,
)
from streamclust.runner.audiences import ShardAudience, audiences_of
from streamclust.runner.service import Service, View
from streamclust.segments.model import Model
from streamclust.visitors.audiences import Definition
from streamclust.visitors.selection import Selection

_MAX_QUERY_BYTES = 1 << 28  # Enough for a batch with the longest possible id from every connection.
_NAMES = TypeAdapter(list[str])
_BYTES_AS_TEXT = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class PeerQuery[T]:
    """A query about some visitors or users, with its route and the JSON type of its answer.

    They are named as they are stored: see `Service.stored_name`.
    """

    def __init__(self, name: str, kind: Any, answer: Callable[[Service, Strings, View], T]) -> None:
        self.path = f"/internal/{name}"
        self.codec: TypeAdapter[T] = TypeAdapter(kind, config=_BYTES_AS_TEXT)
        self._answer = answer

    async def put_to(self, service: Service, names: list[str]) -> T:
        """Answer the query from this instance's own state."""
        query = partial(self._answer, service, Strings.of(names))
        return await run_in_threadpool(service.read, query)

    def route(self, service: Service) -> Route:
        async def reply(request: Request) -> Response:
            try:
                names = _NAMES.validate_json(await request.body())
            except ValidationError:
                raise HTTPException(422, "expected a list of names") from None
            service.status.asked_at = time.monotonic()
            answer = Dated(await self.put_to(service, names), service.status.age)
            body = self.codec.dump_json(answer.value)
            return Response(body, headers=answer.headers, media_type="application/json")

        return Route(self.path, reply, methods=["POST"], max_body_size=_MAX_QUERY_BYTES)


class SelectionQuery[T](PeerQuery[dict[int, T]]):
    """A query about all the visitors of each shard. Its one name is a `Selection`, as JSON."""

    def __init__(self, name: str, kind: Any, answer: Callable[[Iterable[VisitorBatch]], T]) -> None:
        def by_shard(service: Service, names: Strings, view: View) -> dict[int, T]:
            selection = Selection(*json.loads(names.text(0)))
            return {
                shard: answer(read_visitors(service, engine, view.model, selection))
                for shard, engine in view.shards.items()
            }

        super().__init__(name, dict[int, kind], by_shard)

    @override
    async def put_to(self, service: Service, names: list[str]) -> dict[int, T]:
        """It takes too long to hold the lock throughout, so `read_visitors` takes it by turns."""
        view = await run_in_threadpool(service.read, lambda view: view)
        return await run_in_threadpool(self._answer, service, Strings.of(names), view)


def require_ready(service: Service) -> None:
    if reason := service.status.not_ready:
        raise HTTPException(503, f"not ready: {reason}")


def has_state(service: Service) -> bool:
    """Whether the engine is, or once was, up to date. If not, it would call known ids unknown."""
    status = service.status
    return not status.not_ready or (status.can_answer and not status.is_placeholder)


def require_state(service: Service) -> None:
    if not has_state(service):
        require_ready(service)


def is_active(service: Service) -> bool:
    """Whether this is the active instance: it is not a worker, and no other claims to be."""
    own, learner, *_ = service.directory
    return service.role != "worker" and learner in (None, own)


def require_state_in(service: Service, role: Role) -> None:
    require_state(service)
    if service.role != role:
        raise HTTPException(503, f"it is not in the role {role}")


def _visitors(service: Service, names: Strings, view: View) -> list[Visitor | None]:
    require_state_in(service, "all")
    return find(view.engine, view.model, names)


def _components(service: Service, names: Strings, view: View) -> list[int]:
    """`names` has the visitors, and then the id of each one's session."""
    require_state_in(service, "learner")
    visitors, ids = map(names.take, np.split(np.arange(names.size // 2 * 2), 2))
    found: list[int] = view.engine.learner.retained.components(visitors, ids).tolist()
    return found


def _table(batches: Iterable[VisitorBatch]) -> bytes:
    table = io.BytesIO()
    frames = (batch.frame() for batch in batches)
    pl.concat(frames).write_ipc_stream(table, compression="lz4")
    return table.getvalue()


def shard_query[T](
    name: str, kind: Any, answer: Callable[[Engine, Model, Strings], T]
) -> PeerQuery[dict[int, T]]:
    """A query that a worker answers once for each shard that it owns."""

    def by_shard(_: Service, names: Strings, view: View) -> dict[int, T]:
        return {n: answer(engine, view.model, names) for n, engine in view.shards.items()}

    return PeerQuery(name, dict[int, kind], by_shard)


VISITORS = PeerQuery("visitors", list[Visitor | None], _visitors)
COMPONENTS = PeerQuery("components", list[int], _components)
SHARD_VISITORS = shard_query("shard-visitors", list[Visitor | None], find)
TABLE = SelectionQuery("table", bytes, _table)
COUNT = SelectionQuery("count", VisitorCount, count_visitors)
DEFINITIONS = shard_query(
    "definitions", dict[str, Definition], lambda engine, *_: engine.shard.roster.definitions
)
AUDIENCE_FIGURES = shard_query(
    "audience-figures", dict[str, ShardAudience], lambda engine, *_: audiences_of(engine)
)
ACTIVITY = shard_query("traces", Activity, lambda engine, _, names: find_activity(engine, names))
CLOSED = shard_query("closed", int, lambda engine, *_: engine.shard.sessions.closed.total())
ERASURES = shard_query("erasures", int, lambda engine, *_: len(engine.erasures))

PEER_QUERIES = (
    *(VISITORS, COMPONENTS, SHARD_VISITORS, TABLE, COUNT),
    *(DEFINITIONS, AUDIENCE_FIGURES, ACTIVITY, CLOSED, ERASURES),
)
