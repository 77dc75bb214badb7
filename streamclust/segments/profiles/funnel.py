"""The steps of a funnel, and how far each session got along them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamclust.columns.arrays import Codes, Ints, Records
from streamclust.columns.jit import kernel
from streamclust.columns.strings import Strings
from streamclust.segments.labelling.wording import deed_of
from streamclust.sessions.counts import CATEGORY
from streamclust.sessions.features import PAGES
from streamclust.sessions.patterns import fits, page_spellings
from streamclust.sessions.recount import Measured
from streamclust.settings.features import BUILT_IN, FeatureSettings, Step

_UNNAMED_EVENT = Strings.of(["page_view"])  # Views have no event name in a session's counts.


class Funnel(NamedTuple):
    """A session reaches a step if it has that step or any later one, in whatever order.

    Trackers lose events, and a cart may have been filled on an earlier visit. By this rule no step
    has more sessions than the one before, and the outcome has all the conversions.
    """

    steps: tuple[Step, ...] = ()
    counters: tuple[str, ...] = ()  # Those that the sessions have columns for.

    @staticmethod
    def of(profile: Mapping[str, Any], settings: FeatureSettings) -> Funnel:
        """The steps that the settings list, or else those that were found for a Model's profile."""
        return Funnel(settings.steps or found_steps(profile), tuple(settings.counters))

    def reached(self, sessions: Measured) -> Ints:
        """How many of the steps each session reached."""
        reached = np.zeros(len(sessions.rows), np.int64)
        for number, step in enumerate(self.steps, 1):
            if step.kind == "outcome":
                reached[sessions.rows["converted"]] = number
            elif step.kind == "counter":
                column = len(BUILT_IN) + self.counters.index(step.name)
                reached[sessions.features[:, column] > 0] = number
            elif step.kind == "event" and fits(_UNNAMED_EVENT, (step.name,))[0]:
                reached[sessions.features[:, PAGES] > 0] = number
        kinds = {step.kind for step in self.steps}
        if "event" in kinds:
            offsets, entries, names = sessions.counts
            _reach_by_events(offsets, entries, self._numbers("event", names), reached)
        if "page" in kinds:
            names, pages = sessions.page_names, sessions.pages
            if names.size > len(pages):  # A few sessions may carry all the names of a large table.
                numbers = self._numbers("page", names.take(pages))
            else:
                numbers = self._numbers("page", names)[pages]
            views = np.flatnonzero(numbers)
            owners = np.searchsorted(sessions.page_offsets, views, "right") - 1
            np.maximum.at(reached, owners, numbers[views].astype(np.int64))
        return reached

    def _numbers(self, kind: str, names: Strings) -> Codes:
        """For each name, the last step of that kind which it fits, counted from 1, or else 0."""
        numbers = np.zeros(names.size, np.int32)
        for number, step in enumerate(self.steps, 1):
            if step.kind == kind:
                patterns = page_spellings((step.name,)) if kind == "page" else (step.name,)
                numbers[fits(names, patterns)] = number
        return numbers


def found_steps(profile: Mapping[str, Any]) -> tuple[Step, ...]:
    """The usual steps that were found for a Model's profile."""
    return steps_from((it["kind"], it["name"]) for it in profile["usual_steps"])


def steps_from(pairs: Iterable[Sequence[Any]]) -> tuple[Step, ...]:
    return tuple(map(Step._make, pairs))


def step_labels(steps: Iterable[Step]) -> list[str]:
    """Each step in words. Where two events are the same deed, the later keeps its own name.

    >>> step_labels([Step("event", "begin_checkout"), Step("event", "add_payment_info")])
    ['reached checkout', 'add payment info']
    """
    labels: list[str] = []
    for kind, name in steps:
        label = deed_of(name) if kind == "event" else name
        labels.append(name.replace("_", " ") if label in labels else label)
    return labels


@kernel
def _reach_by_events(offsets: Ints, entries: Records, numbers: Codes, reached: Ints) -> None:
    """Raise each session's `reached` to the highest of the `numbers` of its events' names."""
    for session in range(len(reached)):
        for at in range(offsets[session], offsets[session + 1]):
            if entries[at]["kind"] != CATEGORY:
                reached[session] = max(reached[session], numbers[entries[at]["name"]])
