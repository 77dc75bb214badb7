"""Which audiences visitors are in. That is stored, so it costs far less than a look-up."""

from itertools import compress
from typing import TypedDict

import numpy as np

from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import MISSING, Vocabulary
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
    shard, roster = engine.shard, engine.shard.roster
    records, sessionizer = roster.records, shard.sessions.sessionizer
    codes = records.find(names)
    is_visitor = records.rows["visits"][codes] > 0
    if not is_visitor.all() and len(slots := sessionizer.slots_of(Vocabulary(names).names)):
        is_visitor |= Vocabulary(sessionizer.visitors_at(slots)).find(names) != MISSING
    user_last_seen = np.full(names.size, BEGINNING)
    if len(rest := np.flatnonzero(~is_visitor)):
        of_users, user_last_seen[rest] = shard.visitors_of(names.take(rest), model)
        codes[rest] = records.find(of_users)
    defined = list(roster.audiences)
    among = roster.standings(codes)
    columns = is_visitor, user_last_seen, among["audiences"], among["held_out"]
    return [
        {
            "is_visitor": is_own,
            "user_last_seen": seen,
            "defined": defined,
            "audiences": list(compress(defined, is_member)),
            "held_out": list(compress(defined, is_held_out)),
        }
        for is_own, seen, is_member, is_held_out in zip(
            *(column.tolist() for column in columns), strict=True
        )
    ]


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
