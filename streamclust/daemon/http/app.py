"""Assembles the HTTP application, and defines the probes and the metrics route."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from streamclust.daemon.http.access import (
    OPEN_PATHS,
    PUBLIC_PATH,
    AccessControl,
    ResponseCounts,
    only_reads,
)
from streamclust.daemon.http.direct import Application
from streamclust.daemon.http.figures import figure_routes
from streamclust.daemon.http.lookups import ShardedLookups, UnshardedLookups
from streamclust.daemon.http.metrics import new_registry
from streamclust.daemon.http.ofrep import EvaluationError, evaluation_failed, flag_routes
from streamclust.daemon.http.page import page_routes
from streamclust.daemon.http.peer_queries import PEER_QUERIES
from streamclust.daemon.http.peers import NotActive, Peers
from streamclust.daemon.http.public import public_routes
from streamclust.daemon.http.routes import (
    assign_routes,
    audience_routes,
    change_routes,
    look_up_at_once,
    look_up_routes,
    model_routes,
)
from streamclust.daemon.http.standing_queries import STANDING_QUERIES
from streamclust.daemon.http.status import status_routes
from streamclust.errors import UserError
from streamclust.runner.service import Service


def create_app(service: Service) -> Application:
    settings = service.settings.server
    responses: ResponseCounts = Counter()
    peers = Peers(service)
    lookups = (UnshardedLookups if service.role == "all" else ShardedLookups)(service, peers)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await peers.close()

    # The public routes need no token, and come first so that no other route can match their paths.
    public = public_routes(lookups).routes if settings.public_origins else []
    look_ups, flags = look_up_routes(lookups).routes, flag_routes(lookups).routes
    app = Application(
        title="streamclust",
        summary="Live visitor segments",
        version=version("streamclust"),
        docs_url=None,  # Both pages would load their scripts from another site.
        redoc_url=None,
        redirect_slashes=False,
        routes=[
            *public,
            *look_ups,
            *assign_routes(service, peers).routes,
            *flags,
            *model_routes(service, peers).routes,
            *figure_routes(service, peers).routes,
            *audience_routes(service, peers).routes,
            *change_routes(service, peers).routes,
            *status_routes(service, peers).routes,
            *page_routes(service, peers, lookups).routes,
            *_operator_routes(service, responses).routes,
            *(query.route(service) for query in (*PEER_QUERIES, *STANDING_QUERIES)),
        ],
        exception_handlers={
            NotActive: peers.forward,
            EvaluationError: evaluation_failed,
            UserError: _refused,
            RequestValidationError: _malformed,
        },
        lifespan=lifespan,
    )
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=settings.max_body_bytes)
    guard = partial(AccessControl, service=service, responses=responses)
    app.add_middleware(guard)
    app.call_directly([*look_ups, *flags, *public], guard, settings.max_body_bytes)
    app.answer_at_once = look_up_at_once(look_ups[0], lookups, guard(app))
    if settings.token:
        _document_tokens(app.openapi(), has_read_token=settings.read_token is not None)
    return app


def _operator_routes(service: Service, responses: ResponseCounts) -> APIRouter:
    router = APIRouter(tags=["operations"])
    registry = new_registry(service, responses)

    @router.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @router.get("/healthz", response_class=PlainTextResponse)
    async def healthz() -> str:
        """Succeeds while the process lives."""
        return "ok\n"

    @router.get("/readyz", response_class=PlainTextResponse, responses={503: {}})
    async def readyz() -> Response:
        """Succeeds while the answers are current. If they are not, the body says why."""
        return _probe_answer(service.status.not_ready)

    @router.get("/readyz/lookups", response_class=PlainTextResponse, responses={503: {}})
    async def ready_for_lookups() -> Response:
        """Succeeds once look-ups can be sent here: on a standby too, and through an outage."""
        status = service.status
        return _probe_answer(None if status.can_answer else status.not_ready)

    return router


def _probe_answer(fault: str | None) -> Response:
    return PlainTextResponse(f"{fault or 'ok'}\n", 503 if fault else 200)


async def _refused(request: Request, error: UserError) -> Response:
    return JSONResponse({"detail": str(error)}, 409)


async def _malformed(request: Request, error: RequestValidationError) -> Response:
    """One line, without the copy of the input that FastAPI would send back."""
    if request.scope["path"] == "/":  # A browser is sent to the page's default period.
        return RedirectResponse("./")
    fault = error.errors()[0]
    return JSONResponse({"detail": f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"}, 422)


def _document_tokens(schema: dict[str, Any], *, has_read_token: bool) -> None:
    """Each operation lists the tokens that it takes, by the same rule that checks its requests."""
    tokens = {"token": "`server.token`, which allows everything."}
    if has_read_token:
        tokens["read_token"] = "`server.read_token`, which changes nothing: a change gets 403."
    schema["components"]["securitySchemes"] = {
        name: {"type": "http", "scheme": "bearer", "description": description}
        for name, description in tokens.items()
    }
    schema["security"] = [{"token": []}]
    for path, operations in schema["paths"].items():
        for method, operation in operations.items():
            if path in OPEN_PATHS or path.startswith(PUBLIC_PATH):
                operation["security"] = []
            elif only_reads(method.upper(), path):
                operation["security"] = [{name: []} for name in tokens]
