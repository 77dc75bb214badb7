"""The route that says what an instance is doing, and whether the figures it serves are current.

It takes no lock and does not wait for the loop, so it answers when the loop is stuck too.
"""

import asyncio
import time
from typing import Literal, NamedTuple, TypedDict, override

from fastapi import APIRouter, HTTPException, Request

from streamclust.columns.durations import SECOND, wall_time
from streamclust.daemon.http.access import may_change
from streamclust.daemon.http.peer_queries import PeerQuery
from streamclust.daemon.http.peers import Peers
from streamclust.report.wording import amount, counted, sentence
from streamclust.runner.service import Phase, Progress, Service, Status

BROKER_SECONDS = 3.0  # The broker counts as lost once a question has gone unanswered for so long.
# The figures are current if the loop was at the end of its input this recently. It allows for a
# long step, and for the second that passes between two looks at where a topic ends.
CURRENT_SECONDS = 5.0
_PEER_SECONDS = 1.5  # The page must have its answer even if another instance is frozen.

type State = Literal["starting", "reading", "catching_up", "standing_by", "broker_lost", "finished"]


class StateLine(TypedDict):
    state: State
    text: str
    is_current: bool
    may_change: bool


class Condition(NamedTuple):
    """What one instance is doing, or several together."""

    state: State
    doing: str  # It completes the sentence "The instance is ...".
    records: int = 0  # The input's unread records, if it is catching up and can count them.
    seconds: float = 0  # How far it is behind the present, in event time.
    shards: tuple[int, ...] = ()  # Those that a worker runs.

    @property
    def is_current(self) -> bool:
        return self.state in ("reading", "finished")

    @property
    def is_running(self) -> bool:
        return self.state in ("reading", "catching_up")

    @property
    def phrase(self) -> str:
        records = self.records and counted(self.records, "record")
        span = self.seconds >= 1 and f"about {amount(round(self.seconds), 's')}"
        behind = " and ".join(part for part in (records, span) if part)
        return f"{self.doing}, {behind} behind" if behind else self.doing


def own_condition(status: Status) -> Condition:
    now, asked_at = time.monotonic(), status.unanswered_since
    if asked_at is not None and now - asked_at >= BROKER_SECONDS:
        return Condition("broker_lost", "cut off from the Kafka broker, and trying to reach it")
    if status.phase != "reading":
        return _PHASES[status.phase]
    return _reading_condition(status.progress, now)._replace(shards=tuple(status.inbox_lag))


def _reading_condition(progress: Progress, now: float) -> Condition:
    if now - progress.caught_up_at < CURRENT_SECONDS:
        return Condition("reading", "reading the stream as it arrives")
    if (pause := now - progress.noted_at) >= CURRENT_SECONDS:
        return Condition("catching_up", f"held up, with nothing read for {amount(pause, 's')}")
    seconds = 0 if progress.event_time is None else (wall_time() - progress.event_time) / SECOND
    return Condition("catching_up", "catching up", progress.unread, seconds)


_PHASES: dict[Phase, Condition] = {
    "starting": Condition("starting", "starting"),
    "recovering": Condition("starting", "recovering its state from Kafka"),
    "retrying": Condition("starting", "starting again after a fault on Kafka"),
    "standing_by": Condition("standing_by", "standing by"),
    "replaying": Condition("catching_up", "still reading the files"),
    "finished": Condition("finished", "finished reading the files"),
}


class _ConditionQuery(PeerQuery[Condition]):
    @override
    async def put_to(self, service: Service, names: list[str]) -> Condition:
        """Unlike the other queries, it does not wait for the lock."""
        return own_condition(service.status)


CONDITION = _ConditionQuery("condition", Condition, lambda it, *_: own_condition(it.status))


def status_routes(service: Service, peers: Peers) -> APIRouter:
    router = APIRouter(tags=["operations"], routes=[CONDITION.route(service)])

    @router.get("/v1/status")
    async def get_status(request: Request) -> StateLine:
        """What this instance is doing, and whether its figures lack anything that has arrived."""
        own = figures = own_condition(service.status)
        state, text = own.state, own.phrase
        if service.directory.own and own.state != "broker_lost":
            figures = await _group_condition(service, peers)
            if own.is_running and figures.is_running:
                state, text = figures.state, figures.phrase
            elif own.is_running:
                state, text = "catching_up", f"waiting for the learner, which is {figures.phrase}"
            elif figures.is_current or own.state == "standing_by":
                text = f"{text}, while the active instance is {figures.phrase}"
        return {
            "state": state,
            "text": f"{sentence(text)}.",
            "is_current": figures.is_current,
            "may_change": may_change(request),
        }

    return router


async def _group_condition(service: Service, peers: Peers) -> Condition:
    """The condition of the active learner, whose figures are served, and of all who feed it."""

    async def ask(url: str | None) -> Condition | None:
        try:
            return await peers.ask(url, CONDITION, [], _PEER_SECONDS) if url else None
        except HTTPException:
            return None

    own, active, owners, _ = service.directory
    if active is None and service.role != "worker":
        active = own  # Its announcement may not have come back yet.
    urls = list({active, *owners})
    answers = dict(zip(urls, await asyncio.gather(*map(ask, urls)), strict=True))
    learner = answers[active]
    if learner is None or learner.state == "standing_by":
        return Condition("starting", "not answering")
    if not learner.is_running:
        return learner
    workers = [answers[url] for url in owners]
    is_fed = all(it and it.is_running and shard in it.shards for shard, it in enumerate(workers))
    if not is_fed or (service.role != "all" and not owners):
        return Condition("catching_up", "waiting for a worker, so some visits are missing")
    behind = [it for it in answers.values() if it and not it.is_current]
    slowest = max(behind, key=lambda it: it.seconds, default=learner)
    return slowest._replace(records=sum(it.records for it in behind))
