"""The route that gives the page its figures. Its docstring is published in `/openapi.json`."""

from datetime import date
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query
from fastapi.responses import Response
from pydantic_core import to_json

from streamclust.daemon.http.peers import Peers
from streamclust.daemon.http.routes import Problem
from streamclust.errors import UserError
from streamclust.runner.periods import read_periods
from streamclust.runner.service import Service


def figure_routes(service: Service, peers: Peers) -> APIRouter:
    router = APIRouter(
        prefix="/v1",
        tags=["model"],
        responses={"4XX": {"model": Problem, "description": "`detail` names the cause"}},
        dependencies=[Depends(peers.stay_active, scope="function")],
    )

    @router.get("/figures", response_model=dict[str, Any])
    def get_figures(
        first: Annotated[date | None, Query(alias="from")] = None,
        last: Annotated[date | None, Query(alias="to")] = None,
    ) -> Response:
        """Like `/v1/segments`, with the figures of these UTC days and of the period before them.

        Both days are included. By default they are the first and the last that have visits.
        """
        try:
            described = read_periods(service).describe(first, last)
        except UserError as refusal:
            raise HTTPException(422, str(refusal)) from None
        return Response(to_json(described), media_type="application/json")

    return router
