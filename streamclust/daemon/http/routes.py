"""The routes under `/v1`. Their docstrings are published in `/openapi.json`."""

import asyncio
import json
from collections.abc import Callable
from typing import Annotated, Any, TypedDict

from fastapi import APIRouter, Body, Depends, HTTPException, Path, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import Response, StreamingResponse
from fastapi.routing import APIRoute
from pydantic import ConfigDict, FailFast, StringConstraints
from pydantic_core import to_json
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.routing import BaseRoute

from streamclust.daemon.http.access import SAFETY_HEADERS, AccessControl, Headers
from streamclust.daemon.http.connections import Answer, AtOnce, header_lines
from streamclust.daemon.http.downloads import TableFormat, download
from streamclust.daemon.http.group_actions import GroupActions, local_actions, unknown_audience
from streamclust.daemon.http.lookups import Lookups
from streamclust.daemon.http.peer_queries import has_state, require_ready
from streamclust.daemon.http.peers import Peers
from streamclust.engine.answer_types import Assigned, Visitor
from streamclust.formats.values import ValueDecoder
from streamclust.output.export import ExportKind
from streamclust.runner.actions import ErasureReceipt, ErasureStatus, VisitorCount
from streamclust.runner.audiences import AudienceStatus
from streamclust.runner.service import Service
from streamclust.segments.commands import Kind
from streamclust.segments.queries import find_component
from streamclust.settings.visitors import AudienceSettings
from streamclust.visitors.control import Control
from streamclust.visitors.selection import Selection

# Each event costs kilobytes while it is decoded, however short it is, so their number is limited.
# One with a visitor, a time and a page is longer than this, so no useful request is refused.
_MIN_EVENT_BYTES = 32
_ASSIGNS_AT_ONCE = 2

_UNKNOWN_VISITOR = 404, to_json({"detail": "no visitor or user has this id"})
_EXAMPLE_EVENT = {"visitor_id": "v1", "timestamp": "2026-01-05T10:00:00Z", "url": "/p/1"}

Number = Annotated[int, Path(ge=0, lt=2**63)]


class Problem(TypedDict):
    detail: str


class Component(TypedDict):
    """Sessions that took nearly the same pages. After a merge, `id` is that of the whole."""

    id: int
    sessions: int
    pages: list[str]


class NewAudience(AudienceSettings):
    """The keys of `[audiences.NAME]` in the settings."""

    model_config = ConfigDict(defer_build=False)  # FastAPI warns of a model that is built late.


class Audiences(TypedDict):
    audiences: list[AudienceStatus]


async def _selection(
    audience: Annotated[str | None, Query(description="Only its members")] = None,
    segment: Annotated[int | None, Query(description="That of the latest session")] = None,
    interest: Annotated[int | None, Query(description="That of the latest session")] = None,
    where: Annotated[str | None, Query(description="A rule, as an audience has")] = None,
) -> Selection:
    return Selection(audience, segment, interest, where)


Chosen = Annotated[Selection, Depends(_selection)]


class _AnyText(PathConvertor):
    # Starlette's own would read `a%0A` as `a`, and so erase another visitor.
    regex = "(?s:.+)"


register_url_convertor("text", _AnyText())


def _router(tag: str, *checks: Callable[[], object]) -> APIRouter:
    problem = {"model": Problem, "description": "`detail` names the cause"}
    dependencies = [Depends(check, scope="function") for check in checks]
    return APIRouter(
        prefix="/v1", tags=[tag], responses={"4XX": problem}, dependencies=dependencies
    )


def look_up_routes(lookups: Lookups) -> APIRouter:
    router = _router("visitors")

    @router.get("/visitors/{id:text}", response_model=Visitor)
    async def get_visitor(id: str) -> Response:
        """The labels of a visitor or user id, which is percent-encoded. 404 if it is unknown."""
        found = await lookups.find(id)
        status, body = (200, to_json(found.value)) if found.value else _UNKNOWN_VISITOR
        return Response(body, status, found.headers, "application/json")

    return router


def look_up_at_once(route: BaseRoute, lookups: Lookups, access: AccessControl) -> AtOnce:
    """Answers the `route` of a look-up, unless that has to wait for something or be refused."""
    assert isinstance(route, APIRoute)
    usual = header_lines([(b"content-type", b"application/json"), *SAFETY_HEADERS])

    def answer(path: str, headers: Headers) -> Answer | None:
        match = route.path_regex.match(path)
        if match and access.lets_read(path, headers) and (found := lookups.find_now(match["id"])):
            status, body = (200, found.value) if found.value else _UNKNOWN_VISITOR
            access.count_answer(route.name, headers, status)
            if found.age is None:
                return status, usual, body
            dated = [(name.encode(), value.encode()) for name, value in found.headers.items()]
            return status, header_lines(dated) + usual, body
        return None

    return answer


def assign_routes(service: Service, peers: Peers) -> APIRouter:
    router = _router("visitors")
    max_events = service.settings.server.max_body_bytes // _MIN_EVENT_BYTES
    assigning = asyncio.Semaphore(_ASSIGNS_AT_ONCE)

    async def require_model() -> None:
        if not has_state(service):
            await peers.require_active()

    @router.post("/assign", dependencies=[Depends(require_model)])
    async def assign(
        events: Annotated[list[Any], Body(embed=True, examples=[[_EXAMPLE_EVENT]])],
    ) -> Assigned:
        """Label events, in the input's format, as if they were all there is. Learns nothing."""
        if len(events) > max_events:
            raise HTTPException(
                413, f"a request may have {max_events:,} events: send fewer at once"
            )
        async with assigning:
            return await run_in_threadpool(_assign, service, events)

    return router


def model_routes(service: Service, peers: Peers) -> APIRouter:
    router = _router("model", peers.stay_active)
    actions = local_actions(service)

    @router.get("/segments")
    def get_segments() -> dict[str, Any]:
        """The whole Model, as in `segments.json`: each segment has an id, a name and a profile."""
        return actions.describe()

    @router.get("/interests")
    def get_interests() -> dict[str, Any]:
        """`model_version`, and the `interests`, each with an id, a name and a profile."""
        description = actions.describe()
        return {key: description[key] for key in ("model_version", "interests")}

    @router.get("/components/{id}")
    def get_component(id: Number) -> Component:
        """404 if it is unknown or has expired."""
        found = service.read(lambda view: find_component(view.engine.learner, id))
        if found is None:
            require_ready(service)
            raise HTTPException(404, f"component {id} is unknown or has expired")
        return {"id": found.id, "sessions": found.sessions, "pages": found.pages}

    @router.get("/models")
    def get_models() -> list[dict[str, Any]]:
        """The Models that can be pinned."""
        return actions.history()

    return router


def audience_routes(service: Service, peers: Peers) -> APIRouter:
    router, group = _router("audiences", peers.require_active), GroupActions(service, peers)

    @router.get("/audiences")
    async def get_audiences() -> Audiences:
        """Each audience with its size and its lift. The figures may be a second old."""
        return {"audiences": await group.audiences()}

    @router.get("/audiences/{name}")
    async def get_audience(name: str) -> AudienceStatus:
        """One audience of the list. 404 if it is unknown."""
        for audience in await group.audiences():
            if audience["name"] == name:
                return audience
        raise unknown_audience()

    @router.put("/audiences/{name:text}")
    async def put_audience(name: str, audience: NewAudience) -> AudienceStatus:
        """Add or replace an audience. Another `when` or `control` starts its lift afresh."""
        await group.define_audience(name, audience)
        return await get_audience(name)

    @router.delete("/audiences/{name}", status_code=204)
    async def delete_audience(name: str) -> None:
        """Remove an audience with its lift. All its members leave it."""
        await group.remove_audience(name)

    @router.get("/count/visitors")
    async def count_visitors(selection: Chosen) -> VisitorCount:
        """How many visitors meet all that is given. With `where`, it tries out a rule."""
        return await group.count(selection)

    @router.get("/export/{table}", response_class=StreamingResponse)
    async def export(
        table: ExportKind,
        selection: Chosen,
        control: Annotated[float | None, Query(gt=0, lt=1)] = None,
        experiment: str = "",
        format: TableFormat = "arrow",
    ) -> Response:
        """The table as an Arrow stream or CSV. `control` is the share in a control group."""
        held_out = None if control is None else Control(control, experiment)
        frames = await group.export(table, held_out, selection)
        return download(frames, format, selection.audience or table)

    return router


def change_routes(service: Service, peers: Peers) -> APIRouter:
    router = _router("changes", peers.require_active)
    actions = local_actions(service)
    group = GroupActions(service, peers)

    @router.put("/{kind}s/{id}/name", status_code=204)
    def rename(kind: Kind, id: Number, name: Annotated[str, Body(embed=True)]) -> None:
        """Give a lasting name. An empty one brings back the generated name."""
        actions.rename(kind, id, name)

    @router.post("/reconcile", status_code=202, response_class=Response)
    def reconcile() -> None:
        """Start a reconcile."""
        actions.reconcile()

    @router.put("/pin", status_code=204)
    def pin(version: Annotated[int | None, Body(embed=True, ge=0, lt=2**63)] = None) -> None:
        """Keep the current Model, or roll back to an earlier `version` and keep that."""
        actions.pin(version)

    @router.delete("/pin", status_code=204)
    def unpin() -> None:
        """Let the Model change again."""
        actions.unpin()

    @router.post("/erasures", status_code=202)
    async def erase_visitors(
        ids: Annotated[
            list[Annotated[str, StringConstraints(min_length=1)]],
            FailFast(),  # Or each of many thousand bad ids would get an error of its own.
            Body(embed=True, min_length=1),
        ],
        response: Response,
    ) -> ErasureReceipt:
        """Erase visitor or user ids, known or not. `Location` is where to check completion."""
        status = await group.erase(ids)
        response.headers["location"] = f"/v1/erasures/{status['ticket']}"
        return status

    @router.delete("/visitors/{id:text}", status_code=202)
    async def erase_visitor(id: str, response: Response) -> ErasureReceipt:
        """Erase one visitor or user id, known or not. `Location` is where to check completion."""
        return await erase_visitors([id], response)

    @router.get("/erasures/{ticket}")
    def get_erasure(ticket: Number) -> ErasureStatus:
        """Whether an erasure is completed."""
        if not 0 < ticket <= service.erasure_count:
            require_ready(service)
            raise HTTPException(404, f"no erasure has the ticket {ticket}")
        return actions.erasure(ticket)

    return router


def _assign(service: Service, events: list[Any]) -> Assigned:
    values = [json.dumps(event).encode() for event in events]
    return service.assign(ValueDecoder(service.settings.input).decode(values))
