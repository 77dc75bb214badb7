"""Audiences as users see them: what they may ask for, and what they are told of each."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypedDict

import numpy as np
from pydantic import TypeAdapter, ValidationError

from streamclust.engine.core import Engine
from streamclust.errors import UserError
from streamclust.settings.visitors import AudienceName, AudienceSettings
from streamclust.visitors.audiences import Definition
from streamclust.visitors.lift import Lift, lift


class AudienceStatus(TypedDict):
    """`members` and `held_out` meet the rule now. Without a control group there is no `lift`."""

    name: str
    when: str
    control: float
    public: bool
    from_settings: bool
    members: int
    held_out: int
    lift: Lift | None
    problem: str | None


class ShardAudience(NamedTuple):
    """What one engine has of an audience, as values that can be sent to another instance."""

    definition: Definition
    problem: str | None  # Why the rule can't be applied, such as a counter that is gone.
    members: int
    held_out: int
    arms: list[list[float]]


type ShardAudiences = Mapping[str, ShardAudience]


def audiences_of(engine: Engine) -> dict[str, ShardAudience]:
    roster, found = engine.shard.roster, {}
    for name, (members, held_out, arms) in roster.tallies().items():
        audience = roster.audiences[name]
        problem = audience.parsed.problem
        found[name] = ShardAudience(audience.definition, problem, members, held_out, arms.tolist())
    return found


def statuses(own: ShardAudiences, elsewhere: Sequence[ShardAudiences]) -> Iterator[AudienceStatus]:
    """Each of the `own` audiences, with the figures of the shards `elsewhere` added to it."""
    for name, (definition, *_) in own.items():
        parts = [shard[name] for shard in (own, *elsewhere) if name in shard]
        yield {
            "name": name,
            "when": definition.when,
            "control": definition.control,
            "public": definition.public,
            "from_settings": definition.is_configured,
            "members": sum(part.members for part in parts),
            "held_out": sum(part.held_out for part in parts),
            "lift": lift(np.sum([it.arms for it in parts], axis=0)) if definition.control else None,
            "problem": next(filter(None, (part.problem for part in parts)), None),
        }


def checked_definition(
    engine: Engine, name: str, when: str, control: float, public: bool
) -> Definition:
    """Raises a `UserError` for whatever `[audiences.NAME]` would refuse in the settings."""
    try:
        TypeAdapter(AudienceName).validate_python(name)
    except ValidationError:
        raise UserError(
            "an audience's name is a letter and then up to 63 letters, digits, `_` or `-`"
        ) from None
    try:
        valid = AudienceSettings(when=when, control=control, public=public)
    except ValidationError as error:
        fault = error.errors()[0]
        raise UserError(f"the audience {name}: {fault['loc'][0]}: {fault['msg']}") from None
    definition = Definition(valid.when, valid.control, valid.public)
    engine.shard.roster.check_rules({name: definition})
    return definition
