"""Brings a shard's audiences up to date after a step."""

from collections.abc import Iterator, Mapping, Sequence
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


def review(shard: Shard, model: Model, touched: Touched) -> list[Moves]:
    """Judge the `touched` visitors, and everyone by the rules that have gone stale."""
    roster, now, moves = shard.roster, shard.now, []
    visitors, (_, slots, *_, is_delivery), still_open = touched
    if now:
        moves += roster.pass_time(now, shard.are_visiting, is_delivery=is_delivery)
    if not roster.audiences:
        return moves
    roster.note_names(model)
    stale: dict[str, Rule] = {}
    fresh: dict[str, Rule] = {}
    for name, audience in roster.audiences.items():
        if isinstance(audience.rule, Rule):
            (stale if audience.is_stale else fresh)[name] = audience.rule
            audience.is_stale = False
    moves += _judge_everyone(shard, model, stale) if stale else ()
    ids = Vocabulary()
    for names in (*visitors, *(batch.sessions.visitors for batch in still_open)) if fresh else ():
        ids.add(names)
    if ids.size:
        profiles = shard.profiles(ids, model, fields_read(fresh), slots, still_open)
        moves += roster.judge(profiles, fresh, now)
    return moves


def _judge_everyone(shard: Shard, model: Model, rules: Mapping[str, Rule]) -> Iterator[Moves]:
    for profiles in shard.all_profiles(model, fields_read(rules)):
        yield from shard.roster.judge(profiles, rules, shard.now)
