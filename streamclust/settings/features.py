"""Settings that define session features."""

from typing import Self

from pydantic import Field, model_validator

from streamclust.settings.section import OneOrMore, Section

BUILT_IN = ("pages", "distinct_pages", "duration", "dwell", "revisits", "bounce")
HISTORY = ("recency", "frequency", "past_value")
MAX_COUNTERS = 32


class Match(Section):
    """Picks out events. An event must meet every field that is set."""

    event: OneOrMore = ()
    """Event names, in which `*` stands for any text."""

    page: OneOrMore = ()
    """Page names, in which `*` stands for any text. Without `event`, only page views and, in an
    access log, successful POSTs match."""

    campaign: OneOrMore = ()
    """Campaigns, from `utm_campaign` or the format's own field. `*` stands for any text."""

    category: OneOrMore = ()
    """Values of the field `input.category`, in which `*` stands for any text."""


class FeatureSettings(Section):
    counters: dict[str, Match] = Field({})
    """Further features that count events: `{products = {page = "/p/*"}}`."""

    outcome: Match = Match()
    """What counts as a conversion: `{event = "sign_up"}`. Unset, it is an order event."""

    @property
    def has_outcome(self) -> bool:
        return self.outcome != Match()

    @model_validator(mode="after")
    def _counters_are_usable(self) -> Self:
        if len(self.counters) > MAX_COUNTERS:
            raise ValueError(f"at most {MAX_COUNTERS} counters are allowed")
        for name, match in self.counters.items():
            if name in (*BUILT_IN, *HISTORY, "device", "channel"):
                raise ValueError(f"the counter {name!r} has the name of a built-in feature")
            if not name or "/" in name or ":" in name:
                raise ValueError(f"the counter {name!r} needs a name without / or :")
            if match == Match():
                raise ValueError(
                    f"the counter {name!r} needs an event, a page, a campaign or a category"
                )
        return self
