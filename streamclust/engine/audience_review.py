"""Brings a shard's audiences up to date after a step."""

from collections.abc import Iterator, Mapping, Sequence

from streamclust.columns.arrays import Codes
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import Vocabulary
from streamclust.engine.shard import Shard
from streamclust.segments.labelling.labels import Labelled
from streamclust.segments.model import Model
from streamclust.visitors.audiences import Moves
from streamclust.visitors.rules import Rule, fields_read


def review(
    shard: Shard,
    model: Model,
    touched: Sequence[Strings],
    slots: Codes,
    labelled: Sequence[Labelled],
) -> list[Moves]:
    """Judge the visitors whom the step changed, and everyone by the rules that have gone stale.

    Those are the `touched` visitors and the owners of the open sessions at `slots`, which the step
    has `labelled` already.
    """
    roster, now = shard.roster, shard.now
    if not roster.audiences:
        return []
    roster.note_names(model)
    stale: dict[str, Rule] = {}
    fresh: dict[str, Rule] = {}
    for name, audience in roster.audiences.items():
        if isinstance(audience.rule, Rule):
            (stale if audience.is_stale else fresh)[name] = audience.rule
            audience.is_stale = False
    moves = list(_judge_everyone(shard, model, stale)) if stale else []
    ids = Vocabulary()
    for names in (*touched, *(batch.sessions.visitors for batch in labelled)) if fresh else ():
        ids.add(names)
    if ids.size:
        profiles = shard.profiles(ids, model, fields_read(fresh), slots, labelled)
        moves += roster.judge(profiles, fresh, now)
    return moves


def _judge_everyone(shard: Shard, model: Model, rules: Mapping[str, Rule]) -> Iterator[Moves]:
    for profiles in shard.all_profiles(model, fields_read(rules)):
        yield from shard.roster.judge(profiles, rules, shard.now)
