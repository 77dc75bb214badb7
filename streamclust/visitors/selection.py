"""A choice of visitors. It imports nothing heavy, since commands send it to a running daemon."""

from typing import NamedTuple


class Selection(NamedTuple):
    """Which visitors to export or count. They must meet all that is given."""

    audience: str | None = None  # Its members, and not those who are held out.
    segment: int | None = None  # That of their latest session, as is the interest.
    interest: int | None = None
    where: str | None = None  # A condition, written like an audience's rule.


EVERYONE = Selection()
