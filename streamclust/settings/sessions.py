"""Settings of the sessionizer."""

from typing import Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from streamclust.columns.durations import HOUR, MINUTE, SECOND
from streamclust.settings.section import Duration, Section


class SessionSettings(Section):
    gap: Duration = Field(30 * MINUTE, gt=0)
    """A pause longer than this ends a session."""

    lateness: Duration = MINUTE
    """How far out of order events may arrive without changing any session."""

    max_duration: Duration = 24 * HOUR
    """A session is cut this long after its first event."""

    idle_after: Duration = Field(30 * SECOND, gt=0)
    """Live, a partition or file that is caught up and silent this long holds no session open."""

    max_open: PositiveInt = 2_000_000
    """Live, the most sessions open at once. Past it the longest silent close early."""

    max_open_events: PositiveInt = Field(20_000_000, le=500_000_000)
    """Live, the most events held in open sessions. Past it the largest close early."""

    remembered_events: NonNegativeInt = 8_000_000
    """So many of the last events are known if they are delivered again. Each takes 8 bytes."""

    @model_validator(mode="after")
    def _cut_no_sooner_than_the_gap(self) -> Self:
        if self.max_duration < self.gap:
            raise ValueError("max_duration must be at least as long as gap")
        return self


class BotSettings(Section):
    max_pages: PositiveInt = 2000
    """A session with more page views than this is a bot's."""

    max_rate: PositiveFloat = 1.0
    """So is one that averages more page views a second than this."""

    rate_min_pages: PositiveInt = 50
    """The rate is judged only in sessions with at least this many page views."""
