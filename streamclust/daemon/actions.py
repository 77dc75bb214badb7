"""What `segments`, `export` and `erase` do, whether to a state folder or to a running daemon."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import starmap
from typing import Any

import polars as pl
from typing_extensions import TypedDict

from consumers.strings import Strings
from consumers.vocabulary import MISSING, Vocabulary
from streamclust.answers import look_up
from streamclust.daemon.live import wall_time
from streamclust.daemon.service import Service
from streamclust.engine import Engine, Erase
from streamclust.export import Control, Export, Table
from streamclust.segments.commands import Command, Kind, Pin, ReconcileNow, Rename, Unpin
from streamclust.sessions.erasures import Erasure


class ErasureStatus(TypedDict):
    """An erasure is `completed` once its visitors are gone from memory and from stored state."""

    ticket: int
    completed: bool


class ErasureReceipt(ErasureStatus):
    """`known` is how many of the ids had an open or retained session."""

    known: int


class Actions:
    """`apply` returns when the engine has taken a change, or raises `UserError` to refuse it."""

    def __init__(self, service: Service, apply: Callable[[Command | Erase], None]) -> None:
        self._service, self._apply = service, apply

    def describe(self) -> dict[str, Any]:
        return self._service.model.describe()

    def history(self) -> list[dict[str, Any]]:
        with self._service.lock:
            return self._service.engine.learner.history()

    def rename(self, kind: Kind, label: int, name: str) -> None:
        self._apply(Rename(kind, label, name))

    def reconcile(self) -> None:
        self._apply(ReconcileNow())

    def pin(self, version: int | None) -> None:
        self._apply(Pin(version))

    def unpin(self) -> None:
        self._apply(Unpin())

    def export(self, table: Table, control: Control | None) -> Iterator[pl.DataFrame]:
        with self._service.lock:
            return Export(self._service.engine, table, control).frames()

    def erase(self, ids: Sequence[str]) -> ErasureReceipt:
        """Erase everything these visitors or users have done until now, read yet or not."""
        engine = self._service.engine
        with self._service.lock:
            known = sum(map(bool, look_up(engine, self._service.model, ids)))
            now = max(wall_time(), int(engine.watermarks.newest.max()))
            cutoffs = dict.fromkeys(map(engine.intake.visitor_name, ids), now)
            for visitor, time in _activity(engine, Vocabulary(Strings.of(list(cutoffs)))):
                cutoffs[visitor] = max(cutoffs.get(visitor, now), time)
        self._apply(Erase(tuple(starmap(Erasure.of, cutoffs.items()))))
        return {**self.erasure(len(self._service.engine.shard.erasures)), "known": known}

    def erasure(self, ticket: int) -> ErasureStatus:
        """Erasures are completed in order, so a ticket is just how many there were by then."""
        return {"ticket": ticket, "completed": ticket <= self._service.status.erasures_completed}


def _activity(engine: Engine, ids: Vocabulary) -> Iterator[tuple[str, int]]:
    """The visitor and time of each open click and retained session under these visitor or user ids.

    A login in one session gives away the visitor's others, and a wrong clock can date any ahead.
    """
    clicks, table = engine.shard.sessionizer.open_clicks(), engine.learner.retained.table
    rows = clicks.rows
    for names, visitors, user_names, users, times in [
        (clicks.names, rows["visitor"], clicks.names, rows["user"], rows["time"]),
        (table.visitor_names, table.visitors, table.user_names, table.users, table.rows["end"]),
    ]:
        named = (ids.find(names)[visitors] != MISSING) | (ids.find(user_names)[users] != MISSING)
        yield from zip(names.take(visitors[named]).to_list(), times[named].tolist(), strict=True)
