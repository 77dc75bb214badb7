"""Calls the endpoints of the busiest routes directly.

FastAPI's layers, routing and dependencies take several times as long as a look-up does. These
routes need none of that. They are declared like any other, and so appear in `/openapi.json`.
"""

import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any

from fastapi import FastAPI, Request
from fastapi.routing import APIRoute
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from streamclust.daemon.http.connections import AtOnce


class Application(FastAPI):
    answer_at_once: AtOnce
    _direct: tuple[tuple[str, re.Pattern[str], ASGIApp], ...] = ()

    def call_directly(
        self, routes: Iterable[BaseRoute], guard: Callable[[ASGIApp], ASGIApp], max_body_size: int
    ) -> None:
        """No earlier route may match their paths, and `guard` stands in for all the middleware.

        An endpoint must be asynchronous, and return a `Response`. It may take only its `request`
        and text from the path.
        """
        self._direct = tuple(
            (method, route.path_regex, guard(_Endpoint(self, route, max_body_size)))
            for route in routes
            if isinstance(route, APIRoute)
            for method in route.methods or ()
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            for method, path, answer in self._direct:
                if scope["method"] == method and (match := path.match(scope["path"])):
                    scope["path_params"] = match.groupdict()
                    return await answer(scope, receive, send)
        return await super().__call__(scope, receive, send)


class _Endpoint:
    def __init__(self, app: FastAPI, route: APIRoute, max_body_size: int) -> None:
        self._route = route
        self._handlers: dict[Any, Callable[..., Any]] = app.exception_handlers
        self._takes_request = "request" in inspect.signature(route.endpoint).parameters
        self._limited = RequestBodyLimitMiddleware(self._answer, max_body_size)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["route"] = self._route
        may_have_body = self._takes_request or b"content-length" in dict(scope["headers"])
        await (self._limited if may_have_body else self._answer)(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        arguments: dict[str, Any] = scope["path_params"]
        if self._takes_request:
            arguments = {**arguments, "request": Request(scope, receive)}
        try:
            response = await self._route.endpoint(**arguments)
        except Exception as error:
            kind = next((it for it in type(error).__mro__ if it in self._handlers), None)
            if kind is None:
                raise
            response = await self._handlers[kind](Request(scope, receive), error)
        await response(scope, receive, send)
