"""Settings that define session features."""

from typing import Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from streamclust.settings.section import OneOrMore, Section

BUILT_IN = ("pages", "distinct_pages", "duration", "dwell", "revisits", "bounce")
HISTORY = ("recency", "frequency", "past_value")
MAX_COUNTERS = 32
MAX_FUNNEL_STEPS = 10

type StepKind = Literal["event", "page", "counter", "outcome"]


class Step(NamedTuple):
    """One step of a funnel."""

    kind: StepKind
    name: str


CONVERTED = Step("outcome", "converted")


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

    funnel: OneOrMore = ()
    """The funnel's steps, in order: `["view_item", "cart", "/checkout/*", "converted"]`. Each is
    a counter, `converted` for the outcome, a page if it has a `/`, or else an event. `*` stands for
    any text. Unset, they are the outcome's usual steps."""

    @property
    def steps(self) -> tuple[Step, ...]:
        """Those that `funnel` lists."""
        return tuple(map(self._step, self.funnel))

    def _step(self, name: str) -> Step:
        if name in self.counters:
            return Step("counter", name)
        return (
            CONVERTED if name == CONVERTED.name else Step("page" if "/" in name else "event", name)
        )

    @property
    def has_outcome(self) -> bool:
        return self.outcome != Match()

    @field_validator("funnel")
    @classmethod
    def _steps_are_usable(cls, steps: tuple[str, ...]) -> tuple[str, ...]:
        if steps and not 2 <= len(steps) <= MAX_FUNNEL_STEPS:
            raise ValueError(f"a funnel is a list of 2 to {MAX_FUNNEL_STEPS} steps")
        if not all(steps) or len(set(steps)) < len(steps):
            raise ValueError("each step needs a name of its own")
        return steps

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
