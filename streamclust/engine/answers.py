"""Answers about visitors, as JSON values. They are the same over HTTP and in Python."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import pairwise, repeat
from typing import Any, TypedDict, cast

import numpy as np

from streamclust.columns.rfc3339 import format_times
from streamclust.columns.strings import Strings
from streamclust.engine.roles import Engine
from streamclust.engine.shard import label_open
from streamclust.formats.events import Events
from streamclust.segments.commands import KINDS
from streamclust.segments.labelling.labels import LABELS, UNASSIGNED, Column, Labelled, Labels
from streamclust.segments.learner import Learner
from streamclust.segments.model import Model
from streamclust.segments.queries import Visitors, find_visitors
from streamclust.sessions.batch import ENDINGS, Sessions
from streamclust.sessions.event_time.watermarks import BEGINNING
from streamclust.sessions.identities import with_visitors
from streamclust.sessions.links import links_among
from streamclust.sessions.open_sessions import OpenSessions

_OPEN = ENDINGS.index("open")


class _Session(TypedDict):
    """The fields of an assignment that say which session it is about."""

    visitor_id: str
    user_id: str | None
    session_id: str
    provisional: bool
    last_event: str
    events: int


class Assignment(_Session, Labels):
    """A session's labels. Those of an open one are `provisional`: where it will likely end up."""


def assignment_columns(labelled: Labelled) -> dict[str, Column]:
    """The fields of `Assignment`, less the names. Answers, topics and exports all start here."""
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


class Share(TypedDict):
    id: int
    name: str
    share: float


class Mix(TypedDict):
    """How a visitor's retained sessions divide among segments and interests, largest first."""

    sessions: int
    segments: list[Share]
    interests: list[Share]


class Visitor(Assignment):
    """The labels of the open session, or else of the last closed one."""

    mix: Mix


class Rejected(TypedDict):
    event: int
    reason: str
    detail: str


class Assigned(TypedDict):
    """Labels for each session in the events, and what became of the events that are in none."""

    assignments: list[Assignment]
    dropped: dict[str, int]
    rejected: list[Rejected]


def look_up(engine: Engine, model: Model, ids: Sequence[str]) -> list[Visitor | None]:
    """An answer for each visitor id or user id. Many at once cost little more than one."""
    return find(engine, model, Strings.of(map(engine.shard.intake.visitor_name, ids)))


def find(engine: Engine, model: Model, names: Strings) -> list[Visitor | None]:
    """Like `look_up`, but given the names under which the ids are stored."""
    halves = (
        find_open(engine.shard.sessions, model, names),
        find_closed(engine.learner, model, names),
    )
    return list(map(combine, *halves, strict=True))


def find_open(shard: OpenSessions, model: Model, names: Strings) -> list[Assignment | None]:
    """The latest open session of each name, which is tried as a visitor and then as a user."""
    slots = shard.sessionizer.latest(names)
    open_slots = slots[slots >= 0]
    if not len(open_slots):
        return [None] * names.size
    sessions = shard.describe(open_slots)
    labelled = Labelled.without_components(sessions, model.label_open(sessions))
    answers = zip(_assignments(labelled, model), sessions.rows["is_visit"].tolist(), strict=True)
    found = (answer if is_visit else None for answer, is_visit in answers)
    return [next(found) if slot >= 0 else None for slot in slots.tolist()]


def find_closed(learner: Learner, model: Model, names: Strings) -> list[Visitor | None]:
    """The answer for each visitor or user that the retained sessions alone would give."""
    past = find_visitors(learner, names, model)
    if past is None:
        return [None] * names.size
    found = zip(_assignments(past.last, model), _mixes(past, model), strict=True)
    visitors: list[Visitor] = [{**last, "mix": mix} for last, mix in found]
    return [visitors[row] if row >= 0 else None for row in past.found.tolist()]


def combine(still_open: Assignment | None, closed: Visitor | None) -> Visitor | None:
    """Prefer the open session, unless late clicks opened it and a closed one is newer."""
    if still_open is None or (closed and _end(closed) > _end(still_open)):
        return closed
    mix: Mix = closed["mix"] if closed else {"sessions": 0, "segments": [], "interests": []}
    return {**still_open, "mix": mix}


def _end(session: Assignment) -> datetime:
    return datetime.fromisoformat(session["last_event"])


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
        *_assignments(label_open(shard, model, changed), model),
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
    # Only NaN differs from itself.
    return [None if value == UNASSIGNED or value != value else value for value in column.tolist()]


def _mixes(past: Visitors, model: Model) -> list[Mix]:
    segments, segment_names = past.segments.tolist(), model.names("segment")
    interests, interest_names = past.interests.tolist(), model.names("interest")
    return [
        {
            "sessions": end - start,
            "segments": _shares(segments[start:end], segment_names),
            "interests": _shares(interests[start:end], interest_names),
        }
        for start, end in pairwise(past.offsets.tolist())
    ]


def _shares(labels: list[int], names: Mapping[int, str]) -> list[Share]:
    return [
        {"id": label, "name": names[label], "share": round(labels.count(label) / len(labels), 3)}
        for label in sorted(dict.fromkeys(labels), key=labels.count, reverse=True)
        if label in names
    ]
