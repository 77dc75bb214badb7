"""Brings a shard's audiences up to date after a step."""

from collections.abc import Sequence
from typing import NamedTuple

from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import Vocabulary
from streamclust.engine.shard import Sessionized, Shard
from streamclust.segments.labelling.labels import Labelled
from streamclust.segments.model import Model
from streamclust.visitors.audiences import Moves
from streamclust.visitors.rules import Rule, fields_read


class Touched(NamedTuple):
    """The visitors whom a step has changed."""

    visitors: Sequence[Strings]  # Those whose records have.
    sessionized: Sessionized
    still_open: Sequence[Labelled] = ()  # Its changed sessions, which have been labelled already.

    def ids(self) -> Vocabulary:
        ids = Vocabulary()
        for names in (*self.visitors, *(batch.sessions.visitors for batch in self.still_open)):
            ids.add(names)
        return ids


def review(shard: Shard, model: Model, touched: Touched) -> list[Moves]:
    """Judge the `touched` visitors, and everyone by the rules that have gone stale."""
    roster, sessionized = shard.roster, touched.sessionized
    moves = roster.pass_time(shard.now, shard.are_visiting, is_busy=sessionized.is_busy)
    if not roster.audiences:
        return moves
    roster.note_names(model)
    stale: dict[str, Rule] = {}
    fresh: dict[str, Rule] = {}
    for name, audience in roster.audiences.items():
        if rule := audience.parsed.rule:
            (stale if audience.is_stale else fresh)[name] = rule
            audience.is_stale = False
    if stale:
        for profiles in shard.all_profiles(model, fields_read(stale)):
            moves += roster.judge(profiles, stale)
    if fresh and (ids := touched.ids()).size:
        labelled = sessionized.changed, touched.still_open
        moves += roster.judge(shard.profiles(ids, model, fields_read(fresh), *labelled), fresh)
    return moves
