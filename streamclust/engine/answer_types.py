"""The fields of answers about visitors. They are the same over HTTP and in Python."""

from typing import TypedDict

from streamclust.segments.labelling.labels import Labels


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
    value: float | None  # `None` for a sum that has overflowed, as `total_value` may too.
    device: str
    channel: str
    features: dict[str, int | float]  # So that a count stays whole when an instance passes it on.
    first_seen: str
    last_seen: str
    visits: int
    conversions: int
    total_value: float | None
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
