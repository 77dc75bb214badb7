"""What an operator can ask of the learner."""

from typing import Any, Literal, NamedTuple, get_args

type Kind = Literal["segment", "interest"]
KINDS: tuple[Kind, ...] = get_args(Kind.__value__)


class Rename(NamedTuple):
    """Give a segment or an interest a name of the operator's own."""

    kind: Kind
    id: int
    name: str  # Empty to go back to the generated name.


class Pin(NamedTuple):
    """Freeze the current Model until `Unpin`, or with an earlier `version`, roll back to that."""

    version: int | None = None


class Unpin(NamedTuple):
    """Go on learning from the pinned Model."""


class ReconcileNow(NamedTuple):
    """Start a reconcile, after the running one if there is one."""


type Command = Rename | Pin | Unpin | ReconcileNow


def command_to_json(command: Command) -> dict[str, Any]:
    """
    >>> command_from_json(command_to_json(Pin(7)))
    Pin(version=7)
    """
    return {"command": type(command).__name__, **command._asdict()}


def command_from_json(fields: dict[str, Any]) -> Command:
    types = {command.__name__: command for command in get_args(Command.__value__)}
    arguments = dict(fields)
    command: Command = types[arguments.pop("command")](**arguments)
    return command
