"""The chance that an open session ends with the outcome."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamclust.columns.arrays import Floats, Records
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import MISSING, Vocabulary
from streamclust.segments.labelling.moments import (
    GROUPS,
    OF_EVENTS,
    OF_PAGES,
    WIDTH,
    Inputs,
    chances_of,
)
from streamclust.sessions.batch import Sessions
from streamclust.state.encoding import State

_HIGHEST = 0.999  # Chances are published with three decimals, and 1 says that the outcome has come.
KNOTS = np.array([-30.0, -7, -5, -4, -3, -2, -1, 0, 1, 3, 30])  # Log-odds.


@dataclass(frozen=True, eq=False)
class Chance:
    """A logistic regression on what a session has done so far, and on its visitor's history.

    It knows pages and events by name and reads no counter, so counters may change under it.
    """

    pages: Strings  # Those that have inputs, in the order of their columns.
    events: Strings
    coefficients: Floats  # Two for each column of `Inputs`.
    calibrated: Floats  # What the regression's log-odds become at each of `KNOTS`. They rise.

    def at(self, sessions: Sessions, moments: Records) -> Floats:
        """The chance at each `MOMENT`. They must be in order of session and time."""
        pages = self._pages.find(sessions.page_names)
        inputs = Inputs.of(sessions, moments, pages, self._events.find(sessions.counts.names))
        log_odds = np.interp(inputs.log_odds(self.coefficients), KNOTS, self.calibrated)
        return np.minimum(chances_of(log_odds), _HIGHEST)

    @cached_property
    def _pages(self) -> Vocabulary:
        return Vocabulary(self.pages)

    @cached_property
    def _events(self) -> Vocabulary:
        return Vocabulary(self.events)

    def limited_to(self, pages: Vocabulary, events: Strings) -> Chance:
        """Without the names and the coefficients of any other pages and events."""
        kept_pages = np.flatnonzero(pages.find(self.pages) != MISSING)
        kept_events = np.flatnonzero(Vocabulary(events).find(self.events) != MISSING)
        coefficients, first = np.zeros((WIDTH, 2)), 0
        for group, width in GROUPS.items():
            kept = kept_pages if group in OF_PAGES else np.arange(width)
            kept = kept_events if group in OF_EVENTS else kept
            coefficients[first : first + len(kept)] = self.coefficients[first + kept]
            first += width
        names = self.pages.take(kept_pages).compact(), self.events.take(kept_events).compact()
        return Chance(*names, coefficients, self.calibrated)

    def to_state(self) -> State:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}
