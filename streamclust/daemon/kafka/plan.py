"""What a daemon was asked to do."""

from typing import NamedTuple

from streamclust.settings import Settings
from streamclust.state import State


class Plan(NamedTuple):
    topic: str
    group: str
    settings: Settings
    until_end: bool = False
    start_from: State | None = None  # An engine's state, whose Model a new group begins with.
    accept_loss: bool = False
