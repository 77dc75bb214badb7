"""Which audiences visitors are in. That is stored, so it costs far less than a look-up."""

from functools import partial
from itertools import compress
from typing import TypedDict

import numpy as np

from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import MISSING
from streamclust.engine.answer_index import AnswerIndex
from streamclust.engine.answers import read_each
from streamclust.engine.core import Engine
from streamclust.segments.model import Model
from streamclust.sessions.event_time.watermarks import BEGINNING


class Standing(TypedDict):
    """Where a visitor or a user stands in one shard. An unknown one is in no audience."""

    is_visitor: bool
    # For a user, when their latest visitor was last seen, so that shards' answers can be compared.
    user_last_seen: int
    defined: list[str]  # Every audience that there is.
    audiences: list[str]
    held_out: list[str]


def is_known(standing: Standing) -> bool:
    return standing["is_visitor"] or standing["user_last_seen"] != BEGINNING


def find_standings(engine: Engine, model: Model, names: Strings) -> list[Standing]:
    """The standing of each stored name. It is of the visitor whom a look-up would give."""
    found = read_each(standing_in, partial(AnswerIndex, engine, model, with_rows=False), names)
    for standing, seen in found:
        if seen != BEGINNING:
            standing["is_visitor"], standing["user_last_seen"] = False, seen
    return [standing for standing, _ in found]


def standing_in(index: AnswerIndex, name: str) -> Standing:
    is_visitor, defined, audiences, held_out = index.audiences(name)
    return {
        "is_visitor": is_visitor,
        "user_last_seen": BEGINNING,
        "defined": defined,
        "audiences": audiences,
        "held_out": held_out,
    }


def find_public(engine: Engine, names: Strings) -> list[list[str]]:
    """The public audiences of each anonymous visitor, by stored name.

    Someone whose events have only a user id has that as their visitor id too. User ids can be
    guessed, so a name that is known as a user's is in no audience here.
    """
    roster, sessionizer = engine.shard.roster, engine.shard.sessions.sessionizer
    is_user = roster.records.users.find(names) != MISSING
    is_user |= sessionizer.visitors_of(names).lengths > 0
    is_public = np.array([it.public for it in roster.definitions.values()], np.bool_)
    is_member = roster.standings(roster.records.find(names))["audiences"]
    shown = is_member & is_public & ~is_user[:, None]
    return [list(compress(roster.audiences, row)) for row in shown.tolist()]
