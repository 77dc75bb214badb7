"""What a finding is, and how many events it takes to give one."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

CHECKS = (
    "outcome",
    "counter",
    "funnel",
    "field",
    "bad_value",
    "no_views",
    "one_visitor",
    "equal_times",
)

_LONGEST_QUOTE = 80


class Finding(NamedTuple):
    check: str  # One of `CHECKS`.
    message: str  # One line, with the cause and what to change. It quotes no visitor's id.
    setting: str = ""  # The dotted key that is at fault, where one check covers several.
    respelt: Mapping[str, tuple[str, ...]] = {}  # The parts of that setting, as the input has them.


class Evidence(NamedTuple):
    """How many events it takes to give a finding."""

    at_the_end: int
    meanwhile: int  # While more may come, what is missing may only be rare or late.

    def is_met(self, events: int, is_complete: bool) -> bool:
        return events >= (self.at_the_end if is_complete else self.meanwhile)


# A name that matches nothing is more likely a mistake, the nearer to it is one that does occur.
SAME_SPELLING, NEAR_NAME, NO_NEAR_NAME = Evidence(1, 1), Evidence(20, 1000), Evidence(500, 10_000)
ODD_TRAFFIC = Evidence(200, 1000)


def quoted(names: Iterable[str]) -> str:
    r"""The names on one line, with control characters escaped.

    >>> print(quoted(["a", "b\n"]))
    'a', 'b\n'
    """
    return ", ".join(repr(name[:_LONGEST_QUOTE]) for name in names)
