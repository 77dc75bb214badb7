"""Finds traffic that no site has: no page views, only one visitor, or only one time."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from streamclust.columns.arrays import Codes
from streamclust.columns.durations import SECOND, wall_time
from streamclust.formats.catalog.usual import Kind
from streamclust.formats.events import Events
from streamclust.report.wording import counted, percent
from streamclust.runner.checks.findings import ODD_TRAFFIC, Finding, quoted
from streamclust.runner.checks.names import SHOWN, SeenNames, looks_like_a_view
from streamclust.sessions.clicks import NO_NAME, Clicks

_MAX_LEADERS = 1000
_PRESENT = 60 * SECOND


class NoViews:
    """It costs nothing more once there has been a view of a page."""

    def __init__(self) -> None:
        self.is_waiting = True
        self._events = 0
        self._kinds = np.zeros(len(Kind), np.int64)
        self._has_pages = False
        self._names = SeenNames("event")

    def add(self, events: Events, clicks: Clicks) -> None:
        """While `is_waiting` it must be given every click."""
        if self.is_waiting:
            kinds, has_page = clicks.rows["kind"], clicks.rows["page"] != NO_NAME
            self.is_waiting = not (has_page & (kinds == Kind.VIEW)).any()
        if self.is_waiting:
            self._events += len(events)
            self._kinds += np.bincount(kinds, minlength=len(Kind))
            self._has_pages |= bool(has_page.any())
            self._names.add(clicks)

    def findings(self, is_complete: bool) -> Iterator[Finding]:
        is_due = self.is_waiting and ODD_TRAFFIC.is_met(self._events, is_complete)
        if is_due and (cause := self._cause()):
            message = f"There is no view of a page among {counted(self._events, 'event')}: {cause}."
            yield Finding("no_views", message)

    def _cause(self) -> str | None:
        views, kept = self._kinds[Kind.VIEW], self._kinds.sum()
        if not kept:
            return "all are left out. `streamclust inspect` shows why; see the settings in filters"
        if 2 * views > kept or (views and self._has_pages):
            return "the views have no URL. Set input.page to the field that has it"
        if not self._has_pages and self._kinds[Kind.VIEW : Kind.ORDER].any():
            return None  # Input with no page field takes its event names as pages.
        names = self._names.quotable()
        if likely := list(filter(looks_like_a_view, names))[:SHOWN]:
            return f"some names look like one, as {quoted(likely)}. Add them to pages.view_events"
        return (
            f"the commonest names are {quoted(names[:SHOWN])}. "
            "Add those that mean a view to pages.view_events, or have views sent"
        )


class OneVisitor:
    """Adds up the clicks of each batch's busiest visitor, which can only understate a share."""

    def __init__(self) -> None:
        self._leaders: Counter[int] = Counter()  # By a hash of the visitor.
        self._clicks = 0

    def add(self, clicks: Clicks, weight: int) -> None:
        """Each of `clicks` stands for `weight` of them."""
        if not len(clicks):
            return
        visitors: Codes = clicks.rows["visitor"]
        counts = np.bincount(visitors)
        leader = int(counts.argmax())
        self._leaders[hash(clicks.names.text(leader))] += weight * int(counts[leader])
        self._clicks += weight * len(clicks)
        if len(self._leaders) > _MAX_LEADERS:
            self._leaders = Counter(dict(self._leaders.most_common(_MAX_LEADERS // 10)))

    def findings(self, is_complete: bool) -> Iterator[Finding]:
        most = max(self._leaders.values(), default=0)
        if 2 * most > self._clicks and ODD_TRAFFIC.is_met(self._clicks, is_complete):
            yield Finding(
                "one_visitor",
                f"One visitor has about {percent(most / self._clicks)} of the events. Set "
                "input.trusted_proxies if that is your proxy, filters.bot_agents if it is a "
                "monitor, or else input.visitor to a field that tells visitors apart.",
            )


class EqualTimes:
    """It costs nothing more once two times have differed."""

    def __init__(self) -> None:
        self._is_waiting = True
        self._events = self._time = 0

    def add(self, events: Events) -> None:
        if self._is_waiting and len(events):
            self._time = self._time if self._events else int(events.time[0])
            self._events += len(events)
            self._is_waiting = bool((events.time == self._time).all())

    def findings(self, is_complete: bool) -> Iterator[Finding]:
        is_due = self._is_waiting and ODD_TRAFFIC.is_met(self._events, is_complete)
        # A busy site's log has that many lines in the second in which a daemon starts.
        if is_due and (is_complete or abs(wall_time() - self._time) > _PRESENT):
            time = np.datetime64(self._time, "us").astype("datetime64[s]")
            yield Finding(
                "equal_times",
                f"All {counted(self._events, 'event')} have the same time, {time}Z, so no session "
                "has a length or an order. Set input.time to a field with each event's own time.",
            )
