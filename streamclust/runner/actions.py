"""What the commands `segments`, `audiences`, `export` and `erase` do, and their HTTP routes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, starmap
from typing import Any, NamedTuple, TypedDict

import numpy as np
import polars as pl

from streamclust.columns.durations import wall_time
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import MISSING, Vocabulary
from streamclust.engine.core import Engine
from streamclust.engine.inputs import Change, Define, Erase
from streamclust.errors import UserError
from streamclust.output.export import (
    ExportKind,
    VisitorBatch,
    check_known,
    check_selection,
    finished,
    merged,
    session_frames,
    sorted_ids,
    visitor_batches,
    with_components,
)
from streamclust.runner.audiences import (
    AudienceStatus,
    ShardAudiences,
    audiences_of,
    checked_definition,
    statuses,
)
from streamclust.runner.service import Service
from streamclust.segments.commands import Kind, Pin, ReconcileNow, Rename, Unpin
from streamclust.segments.model import Model
from streamclust.segments.queries import retained_view
from streamclust.sessions.clicks import Clicks
from streamclust.sessions.erasures import Erasure
from streamclust.visitors.audiences import Definition
from streamclust.visitors.control import Control
from streamclust.visitors.selection import EVERYONE, Selection


class ErasureStatus(TypedDict):
    """An erasure is `completed` once its visitors are gone from memory and from stored state."""

    ticket: int
    completed: bool


class ErasureReceipt(ErasureStatus):
    """`known` is how many of the ids had a session or a record."""

    known: int


class VisitorCount(TypedDict):
    """How many are `matching` a selection, of all the `visitors` who are known."""

    matching: int
    visitors: int


class Activity(NamedTuple):
    """What one engine knows of the visitor or user ids that are about to be erased."""

    known: list[int]  # The indexes of the ids that have a session or a record.
    times: list[tuple[str, int]]  # The visitor and time of each of their clicks and sessions.
    newest: int  # The newest event time that the engine has seen, from any visitor.


class Actions:
    """Reads and changes the engine of a state folder or of a running daemon.

    `apply` carries out a change and returns once it is durable, or raises `UserError` to refuse it.
    In the role "learner" the visitors are in the workers' shards, so the methods that need them
    take each shard's answer as `elsewhere`.
    """

    def __init__(self, service: Service, apply: Callable[[Change], None]) -> None:
        self._service, self._apply = service, apply

    def describe(self) -> dict[str, Any]:
        return self._service.model.describe()

    def history(self) -> list[dict[str, Any]]:
        return self._service.read(lambda view: view.engine.learner.history())

    def rename(self, kind: Kind, label: int, name: str) -> None:
        self._apply(Rename(kind, label, name))

    def reconcile(self) -> None:
        self._apply(ReconcileNow())

    def pin(self, version: int | None) -> None:
        self._apply(Pin(version))

    def unpin(self) -> None:
        self._apply(Unpin())

    def definitions(self) -> dict[str, Definition]:
        return self._service.read(lambda view: view.engine.shard.roster.definitions)

    def audiences(self, elsewhere: Sequence[ShardAudiences] = ()) -> list[AudienceStatus]:
        return list(statuses(self._service.read(lambda it: audiences_of(it.engine)), elsewhere))

    def define_audience(self, name: str, when: str, control: float, public: bool) -> None:
        """Add or replace an audience. Its rule applies at once to the visitors already known."""
        read = self._service.read
        definition = read(lambda it: checked_definition(it.engine, name, when, control, public))
        self._refuse_configured(name)
        self._apply(Define({name: definition}))

    def remove_audience(self, name: str) -> None:
        self._refuse_configured(name)
        check_known("audience", name, self.definitions())
        self._apply(Define({name: None}))

    def _refuse_configured(self, name: str) -> None:
        """The next start would undo any change to an audience that is in the settings."""
        if name in self._service.settings.audiences:
            raise UserError(
                f"the audience {name} is from the settings: "
                f"change or remove [audiences.{name}] there, and start again with them"
            )

    def check(self, table: ExportKind, selection: Selection) -> None:
        """Raise a `UserError` unless this is a sound selection of that table's rows."""
        if table == "sessions" and selection != EVERYONE:
            raise UserError("only visitors can be chosen by audience, segment, interest or rule")
        self._service.read(lambda it: check_selection(it.engine.shard, it.model, selection))

    def count(self, selection: Selection, elsewhere: Iterable[VisitorCount] = ()) -> VisitorCount:
        service = self._service
        self.check("visitors", selection)
        own = count_visitors(read_visitors(service, service.engine, service.model, selection))
        counts = [own, *elsewhere]
        return {
            "matching": sum(count["matching"] for count in counts),
            "visitors": sum(count["visitors"] for count in counts),
        }

    def export(
        self,
        table: ExportKind,
        control: Control | None,
        selection: Selection = EVERYONE,
        elsewhere: Sequence[pl.DataFrame] = (),
    ) -> Iterator[pl.DataFrame]:
        """The table, as one or more frames with the same columns."""
        service, read = self._service, self._service.read
        self.check(table, selection)
        if table == "sessions":
            # The view's Model is the last that was committed. A crash may undo the engine's.
            closed = read(lambda it: replace(retained_view(it.engine.learner), model=it.model))
            return session_frames(service.engine.shard, closed.batches(), closed.model, control)

        def finish(rows: pl.DataFrame) -> pl.DataFrame:
            rows = read(lambda it: with_components(rows, it.engine.learner.retained))
            return finished(rows, model, control)

        engine, model = read(lambda it: (it.engine, it.model))
        batches = partial(read_visitors, service, engine, model, selection)
        own = (batch.frame() for batch in batches(sorted_ids(batches())))
        return map(finish, merged(chain(own, elsewhere)) if elsewhere else own)

    def erase(self, ids: Sequence[str]) -> ErasureReceipt:
        """Erase all that these visitors or users have done so far, including unread events."""
        return self.erase_together([ids])[0]

    def erase_together(
        self, requests: Sequence[Sequence[str]], elsewhere: Sequence[Activity] = ()
    ) -> list[ErasureReceipt]:
        """Carry out several erasure requests as one change, which costs the same as one.

        `elsewhere` has the activity that other shards found for the ids of all requests, in order.
        """
        service = self._service
        names = list(map(service.stored_name, chain(*requests)))
        here = service.read(lambda view: find_activity(view.engine, Strings.of(names)))
        activities = [here, *elsewhere]
        now = max(wall_time(), *(found.newest for found in activities))
        cutoffs = dict.fromkeys(names, now)
        for found in activities:
            for visitor, time in found.times:
                cutoffs[visitor] = max(cutoffs.get(visitor, now), time)
        limit = service.settings.privacy.max_erasures
        service.read(lambda view: view.engine.erasures.check_room(len(cutoffs), limit))
        self._apply(Erase(tuple(starmap(Erasure.of, cutoffs.items()))))
        status = self.erasure(service.erasure_count)
        known = sorted({row for found in activities for row in found.known})
        counts = np.diff(np.searchsorted(known, [0, *accumulate(map(len, requests))]))
        return [{**status, "known": count} for count in counts.tolist()]

    def erasure(self, ticket: int) -> ErasureStatus:
        """Erasures complete in order, so a ticket is the number of erasures made by then."""
        return {"ticket": ticket, "completed": ticket <= self._service.status.erasures_completed}


def read_visitors(
    service: Service, engine: Engine, model: Model, selection: Selection, ids: Strings | None = None
) -> Iterator[VisitorBatch]:
    """The visitors of one of the service's engines. Its lock is held only to copy each batch."""
    batches = visitor_batches(engine.shard, model, selection, ids)
    while batch := service.read(lambda _: next(batches, None)):
        yield batch


def count_visitors(batches: Iterable[VisitorBatch]) -> VisitorCount:
    count: VisitorCount = {"matching": 0, "visitors": 0}
    for batch in batches:
        count["matching"] += int(batch.chosen().sum())
        count["visitors"] += int(batch.profiles.is_known.sum())
    return count


def find_activity(engine: Engine, names: Strings) -> Activity:
    """Erasing a user also erases the visitors who logged in as that user.

    The times are needed because a wrong clock may have dated events in the future, past the
    erasure's cutoff.
    """
    ids, shard, table = Vocabulary(), engine.shard, engine.learner.retained.table
    codes, times = ids.add(names), list[tuple[str, int]]()
    is_known = np.zeros(ids.size + 1, np.bool_)  # The last place is that of `MISSING`.
    waiting, links = shard.decider.waiting(), shard.decider.links()
    clicks = Clicks.concat([shard.sessions.sessionizer.open_clicks(), waiting, links])
    records, rows = shard.roster.records, clicks.rows
    everyone = np.arange(records.size)
    recorded = records.rows[: records.size]
    for visitor_names, visitors, user_names, users, ends in [
        (clicks.names, rows["visitor"], clicks.names, rows["user"], rows["time"]),
        (table.visitor_names, table.visitors, table.user_names, table.users, table.rows["end"]),
        (records.visitors.names, everyone, records.users.names, recorded["user"], recorded["end"]),
    ]:
        found = np.stack([ids.find(visitor_names)[visitors], ids.find(user_names)[users]])
        if visitors is table.visitors:
            found[:, table.erased] = MISSING
        named, is_known[found] = (found != MISSING).any(axis=0), True
        times += zip(
            visitor_names.take(visitors[named]).to_list(), ends[named].tolist(), strict=True
        )
    newest = int(shard.watermarks.newest.max())
    return Activity(np.flatnonzero(is_known[codes]).tolist(), times, newest)
