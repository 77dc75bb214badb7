"""What the instances of a group ask each other. Each answers from its own state alone."""

from __future__ import annotations

import io
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from fastapi import HTTPException
from pydantic import ConfigDict, TypeAdapter, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from streamclust.columns.strings import Strings
from streamclust.engine.answers import Assignment, Visitor, find, find_closed, find_open
from streamclust.engine.roles import Engine, Role
from streamclust.output.export import open_frame
from streamclust.runner.actions import Traces, find_traces
from streamclust.runner.service import Service, View
from streamclust.segments.model import Model

T = TypeVar("T")

_MAX_QUESTION_BYTES = 1 << 28  # The longest id from each connection that a server may have.
_NAMES = TypeAdapter(list[str])
_BYTES_AS_TEXT = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class PeerQuery(Generic[T]):
    """Takes the stored names of some visitors or users."""

    def __init__(self, name: str, kind: Any, answer: Callable[[Service, Strings, View], T]) -> None:
        self.path = f"/internal/{name}"
        self.codec: TypeAdapter[T] = TypeAdapter(kind, config=_BYTES_AS_TEXT)
        self._answer = answer

    async def put_to(self, service: Service, names: list[str]) -> T:
        query = partial(self._answer, service, Strings.of(names))
        return await run_in_threadpool(service.read, query)

    def route(self, service: Service) -> Route:
        async def reply(request: Request) -> Response:
            try:
                names = _NAMES.validate_json(await request.body())
            except ValidationError:
                raise HTTPException(422, "expected a list of names") from None
            answer = await self.put_to(service, names)
            return Response(self.codec.dump_json(answer), media_type="application/json")

        return Route(self.path, reply, methods=["POST"], max_body_size=_MAX_QUESTION_BYTES)


class OpenAnswer(NamedTuple):
    """What a shard knows of one name."""

    session: Assignment | None
    closed_when: int  # The learner has all its closed sessions once it has so many of the shard's.


class RetainedAnswer(NamedTuple):
    """What the learner knows of one name."""

    visitor: Visitor | None
    taken: dict[int, int]  # How many closed sessions it had from each shard by then.


def require_ready(service: Service) -> None:
    """An instance that is not ready may know nobody, which must not pass for an answer."""
    if reason := service.status.not_ready:
        raise HTTPException(503, f"not ready: {reason}")


def is_active(service: Service) -> bool:
    """Whether the learner's requests are this instance's: no other has said that it is active."""
    own, learner, *_ = service.directory
    return service.role != "worker" and learner in (None, own)


def _require_active(service: Service, role: Role) -> None:
    require_ready(service)
    if service.role != role or not is_active(service):
        raise HTTPException(503, f"it is not the active instance in the role {role}")


def _visitors(service: Service, names: Strings, view: View) -> list[Visitor | None]:
    _require_active(service, "all")
    return find(view.engine, view.model, names)


def _retained(service: Service, names: Strings, view: View) -> list[RetainedAnswer]:
    _require_active(service, "learner")
    counts = view.engine.closed_by_shard
    found = find_closed(view.engine.learner, view.model, names)
    return [RetainedAnswer(visitor, counts) for visitor in found]


def _opened(engine: Engine, model: Model, names: Strings) -> list[OpenAnswer]:
    counts = engine.shard.sessions.closed_when(names).tolist()
    return list(map(OpenAnswer, find_open(engine.shard.sessions, model, names), counts))


def _open_table(engine: Engine, model: Model, _: Strings) -> bytes:
    table = io.BytesIO()
    open_frame(engine.shard.sessions, model).write_ipc_stream(table, compression="lz4")
    return table.getvalue()


def _of_each_shard(
    answer: Callable[[Engine, Model, Strings], T], _: Service, names: Strings, view: View
) -> dict[int, T]:
    return {n: answer(engine, view.model, names) for n, engine in view.shards.items()}


def _to_shards(
    name: str, kind: Any, answer: Callable[[Engine, Model, Strings], T]
) -> PeerQuery[dict[int, T]]:
    return PeerQuery(name, dict[int, kind], partial(_of_each_shard, answer))


VISITORS = PeerQuery("visitors", list[Visitor | None], _visitors)
RETAINED = PeerQuery("retained", list[RetainedAnswer], _retained)
OPENED = _to_shards("opened", list[OpenAnswer], _opened)
OPEN_TABLE = _to_shards("open-table", bytes, _open_table)
TRACES = _to_shards("traces", Traces, lambda engine, _, names: find_traces(engine, names))
CLOSED = _to_shards("closed", int, lambda engine, *_: engine.shard.sessions.closed.total())
ERASURES = _to_shards("erasures", int, lambda engine, *_: len(engine.erasures))

PEER_QUERIES: list[PeerQuery[Any]] = [
    VISITORS,
    RETAINED,
    OPENED,
    OPEN_TABLE,
    TRACES,
    CLOSED,
    ERASURES,
]
