"""Settings of the visitors' records and of audiences."""

from typing import Annotated

from pydantic import Field, NonNegativeInt, StringConstraints

from streamclust.columns.durations import DAY
from streamclust.settings.section import Duration, Section

MAX_AUDIENCES = 100
MAX_RULE_LENGTH = 1000

# A name is also the key of a feature flag, of a property and of a metric's label.
AudienceName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,63}$")]


class VisitorSettings(Section):
    age: Duration = Field(90 * DAY, gt=0)
    """A visitor who has been away this long is forgotten, and leaves every audience."""

    max_records: NonNegativeInt = 1_000_000
    """The most visitors that one shard remembers. Past it, those away longest are forgotten."""


class AudienceSettings(Section):
    when: str = Field(min_length=1, max_length=MAX_RULE_LENGTH)
    """An SQL condition over a visitor, such as `cart > 0 AND NOT converted`."""

    control: float = Field(0, ge=0, lt=1)
    """The share of those who meet it that is held out, to measure the lift."""

    public: bool = False
    """Whether scripts on the pages of `server.public_origins` may ask for it."""
