"""Answers about visitors, as JSON values. They are the same over HTTP and in Python."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress, repeat
from math import isnan
from typing import Any, TypedDict, cast

import numpy as np

from streamclust.columns.arrow import Column
from streamclust.columns.rfc3339 import format_times
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import Vocabulary
from streamclust.engine.core import Engine
from streamclust.engine.shard import label_open
from streamclust.formats.events import Events
from streamclust.segments.commands import KINDS, Kind
from streamclust.segments.labelling.labels import LABELS, UNASSIGNED, Labelled, Labels
from streamclust.segments.model import Model
from streamclust.sessions.batch import ENDINGS, Sessions
from streamclust.sessions.event_time.watermarks import BEGINNING
from streamclust.sessions.identities import with_visitors
from streamclust.sessions.links import links_among
from streamclust.visitors.profiles import PUBLISHED, Profiles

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


class Share(TypedDict):
    id: int
    name: str
    share: float


class Mix(TypedDict):
    """How a visitor's closed sessions divide among segments and interests, largest first."""

    sessions: int
    segments: list[Share]
    interests: list[Share]


class Visitor(Assignment):
    """The open session, or else the last closed one, and then the visitor's record."""

    converted: bool
    value: float
    device: str
    channel: str
    features: dict[str, int | float]  # So that a count stays whole when an instance passes it on.
    first_seen: str
    last_seen: str
    visits: int
    conversions: int
    total_value: float
    audiences: list[str]
    held_out: list[str]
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
    ids, (of_users, _) = Vocabulary(), engine.shard.visitors_of(names, model)
    own, as_users = ids.add(names).tolist(), ids.add(of_users).tolist()
    visitors = _visitors(engine, engine.shard.profiles(ids, model))
    return [
        visitors[first] or visitors[second] for first, second in zip(own, as_users, strict=True)
    ]


def _visitors(engine: Engine, profiles: Profiles) -> list[Visitor | None]:
    if not profiles.is_known.any():
        return [None] * len(profiles)
    roster, names = engine.shard.roster, profiles.feature_names
    values = {name: _to_list(profiles.column(name)) for name in PUBLISHED}
    components = engine.learner.retained.components(profiles.ids, profiles.session_ids)
    values["component"], values["mix"] = _to_list(components), _mixes(profiles)
    features = zip(*(profiles.feature(name).tolist() for name in names), strict=True)
    values["features"] = [dict(zip(names, row, strict=True)) for row in features]
    for field, standings in roster.standings(profiles.codes).items():
        values[field] = [list(compress(roster.audiences, row)) for row in standings.tolist()]
    rows = zip(_rows(Visitor, values, profiles.model), profiles.is_known.tolist(), strict=True)
    return [visitor if is_known else None for visitor, is_known in rows]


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
    if not len(labelled.sessions):
        return []
    values = {name: _to_list(column) for name, column in assignment_columns(labelled).items()}
    return _rows(Assignment, values, model)


def _rows[Row](kind_of_row: type[Row], values: dict[str, list[Any]], model: Model) -> list[Row]:
    """These are made from plain lists, because a data frame would take far longer."""
    for kind in KINDS:
        values[f"{kind}_name"] = list(map(model.names(kind).get, values[kind]))
    fields = tuple(kind_of_row.__annotations__)
    rows = zip(*map(values.__getitem__, fields), strict=True)
    return cast(list[Row], list(map(dict, map(zip, repeat(fields), rows))))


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


def _mixes(profiles: Profiles) -> list[Mix]:
    def shares(kind: Kind) -> Iterator[list[Share]]:
        names, (labels, shares) = profiles.model.names(kind), profiles.mix(kind)
        for row in map(zip, labels.tolist(), shares.tolist(), strict=True):
            yield [{"id": n, "name": names[n], "share": share} for n, share in row if n in names]

    mixes = zip(_to_list(profiles.column("sessions")), *map(shares, KINDS), strict=True)
    return [{"sessions": n, "segments": some, "interests": others} for n, some, others in mixes]
