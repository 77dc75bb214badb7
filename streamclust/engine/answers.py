"""Answers about visitors, as JSON values. They are the same over HTTP and in Python."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat
from math import isnan
from typing import Any, cast

import numpy as np
from pydantic_core import from_json

from streamclust.columns.arrow import Column
from streamclust.columns.rfc3339 import format_times
from streamclust.columns.strings import Strings
from streamclust.engine.answer_index import AnswerIndex, NotIndexed
from streamclust.engine.answer_types import Assigned, Assignment, Visitor
from streamclust.engine.core import Engine
from streamclust.engine.shard import label_open
from streamclust.formats.events import Events
from streamclust.segments.commands import KINDS
from streamclust.segments.labelling.labels import LABELS, UNASSIGNED, Labelled
from streamclust.segments.model import Model
from streamclust.sessions.batch import ENDINGS, Sessions
from streamclust.sessions.event_time.watermarks import BEGINNING
from streamclust.sessions.identities import with_visitors
from streamclust.sessions.links import links_among

_OPEN = ENDINGS.index("open")


def assignment_columns(labelled: Labelled) -> dict[str, Column]:
    """The fields of `Assignment`, less the names. Answers and topics start here."""
    sessions = labelled.sessions
    return {
        "visitor_id": sessions.visitors,
        "user_id": sessions.users,
        "session_id": sessions.ids,
        "provisional": sessions.rows["ending"] == _OPEN,
        "last_event": sessions.rows["end"].view("datetime64[us]"),
        "events": sessions.rows["events"],
        **{name: labelled.column(name) for name in LABELS},
    }


def look_up(engine: Engine, model: Model, ids: Sequence[str]) -> list[Visitor | None]:
    """An answer for each visitor id or user id. Many at once cost little more than one."""
    return find(engine, model, Strings.of(map(engine.shard.intake.visitor_name, ids)))


def find(engine: Engine, model: Model, names: Strings) -> list[Visitor | None]:
    """Like `look_up`, but given the names under which the ids are stored."""
    found = read_each(AnswerIndex.visitor, partial(AnswerIndex, engine, model), names)
    return [_parsed(text) for text, _ in found]


def visitor_in(index: AnswerIndex, name: str) -> Visitor | None:
    return _parsed(index.visitor(name))


def _parsed(text: bytes | None) -> Visitor | None:
    return None if text is None else cast(Visitor, from_json(text, cache_strings="keys"))


def read_each[T](
    read: Callable[[AnswerIndex, str], T],
    index_of: Callable[[list[str]], AnswerIndex],
    names: Strings,
) -> list[tuple[T, int]]:
    """What `read` says of each visitor, or else of the visitor who stands for that user.

    With each comes when the user was last seen, or `BEGINNING` if the name is no user's.
    """
    texts = names.to_list()
    index, found = index_of(texts), dict[str, tuple[T, int]]()
    for name in texts:
        with suppress(NotIndexed):
            found[name] = read(index, name), BEGINNING
    if users := [name for name in texts if name not in found]:
        of_users, times = index.engine.shard.visitors_of(Strings.of(users), index.model)
        visitors = of_users.to_list()
        index = index_of(visitors) if any(visitors) else index
        nobody = read(index, "")
        for user, visitor, seen in zip(users, visitors, times.tolist(), strict=True):
            found[user] = read(index, visitor) if visitor else nobody, seen
    return [found[name] for name in texts]


def assign(engine: Engine, model: Model, events: Events) -> Assigned:
    """Label `events` as if they were all there is. It needs no lock, and changes nothing."""
    clicks, _, dropped = engine.shard.intake.take(events)
    clicks = clicks.take(np.argsort(clicks.rows["time"], kind="stable"))
    clicks = with_visitors(clicks, links_among(clicks), engine.settings.retention.age)
    shard = engine.shard.new_sessions()
    # A session is closed only by a later one of its visitor, never by another visitor's time.
    batches, changed = shard.advance(clicks, clicks.rows["time"].copy(), BEGINNING)
    closed = Sessions.concat(list(batches))
    assignments = [
        *_assignments(Labelled.without_components(closed, model.label(closed)), model),
        *_assignments(label_open(shard.describe(changed), model), model),
    ]
    faults = Counter(fault.reason for fault in events.rejected)
    return {
        "assignments": assignments,
        "dropped": dict(Counter(dropped) + shard.discarded + faults),
        "rejected": [
            {"event": record, "reason": reason, "detail": detail}
            for record, reason, detail in events.rejected
        ],
    }


def _assignments(labelled: Labelled, model: Model) -> list[Assignment]:
    """These are made from plain lists, because a data frame would take far longer."""
    if not len(labelled.sessions):
        return []
    values = {name: _to_list(column) for name, column in assignment_columns(labelled).items()}
    for kind in KINDS:
        values[f"{kind}_name"] = list(map(model.names(kind).get, values[kind]))
    fields = tuple(Assignment.__annotations__)
    rows = zip(*map(values.__getitem__, fields), strict=True)
    return cast(list[Assignment], list(map(dict, map(zip, repeat(fields), rows))))


def _to_list(column: Column) -> list[Any]:
    """The column as JSON values. Most calls have one row, for which Arrow's set-up is too slow."""
    if isinstance(column, Strings):
        data, spans = column.data.data, zip(column.start.tolist(), column.end.tolist(), strict=True)
        return [str(data[start:end], "utf-8") or None for start, end in spans]
    if column.dtype.kind == "M":
        return _to_list(format_times(column.view(np.int64)))
    if column.dtype.kind == "f":
        return [None if isnan(value) else value for value in column.tolist()]
    return [None if value == UNASSIGNED else value for value in column.tolist()]
