"""Measures the features of sessions, and defines what counts as a view and as a bounce."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Bools, Codes, Floats, Hashes, Ints, Records
from streamclust.columns.durations import SECOND
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.strings import Strings, u64
from streamclust.columns.vocabulary import by_first_use
from streamclust.formats.catalog.usual import Kind
from streamclust.sessions.batch import EARLY_EVENTS, SESSION, Sessions
from streamclust.sessions.clicks import NO_NAME
from streamclust.sessions.counts import Counts
from streamclust.sessions.patterns import fits, page_spellings
from streamclust.sessions.steps import (
    IS_OUTCOME,
    IS_SIMULTANEOUS,
    IS_VIEW,
    KNOWS_CHANNEL,
    KNOWS_DEVICE,
    MOST,
    STEP,
    Steps,
)
from streamclust.sessions.visits import Visits
from streamclust.settings import Settings
from streamclust.settings.features import BUILT_IN, Match

PAGES, DISTINCT_PAGES, DURATION, DWELL, REVISITS, BOUNCE = range(len(BUILT_IN))
_FIRST_COUNTER = len(BUILT_IN)
_OUTCOME = u64(1)  # Bit 0 of a set of matches. Counter `i` has bit `i + 1`.
_LONGEST_BOUNCE = 10 * SECOND
# Tags fire for a moment while a page loads. Only what comes after that shows time spent on it.
_LOADING = SECOND
_VIEW, _ACTION, _ORDER, _REQUEST = map(int, (Kind.VIEW, Kind.ACTION, Kind.ORDER, Kind.REQUEST))

# What is known of a session so far, beyond its row and its features.
_WALK = np.dtype(
    [
        ("page", np.int32),  # The one that is showing.
        ("first_view", np.int64),
        ("last_view", np.int64),
        ("last_load", np.int64),  # Of the page that is showing, repeats included.
        ("has_action", np.bool_),
    ],
    align=True,
)


class _Rules(NamedTuple):
    """Which rules (the outcome and the counters) each name meets, with one bit for each rule."""

    as_event: Hashes
    as_page: Hashes
    as_campaign: Hashes
    as_category: Hashes
    views_only: np.uint64  # The rules that name no event, and so match no other event on a page.
    has_outcome: bool  # If not, an order is the outcome.
    same_view_within: int


class _Columns(NamedTuple):
    """What `_describe` fills in."""

    rows: Records
    users: Codes
    features: Floats
    early: NDArray[np.float32]
    page_offsets: Ints
    pages: Codes
    steps: Records


class Features:
    """Turns `Visits`, which are clicks, into `Sessions`, with a column for each of `names`."""

    def __init__(self, settings: Settings) -> None:
        self._settings, features = settings, settings.features
        self.names = (*BUILT_IN, *features.counters)
        rules = enumerate((features.outcome, *features.counters.values()))
        self._rules = [(u64(1 << bit), rule) for bit, rule in rules if rule != Match()]

    def describe(self, visits: Visits, repeated_orders: Bools) -> Sessions:
        """`repeated_orders` marks the clicks that must not count as the outcome a second time."""
        clicks, names = visits.clicks.rows, visits.clicks.names
        count, width = len(visits), len(self.names)
        columns = _Columns(
            rows=np.zeros(count, SESSION),
            users=np.zeros(count, np.int32),
            features=np.zeros((count, width)),
            early=np.zeros((count, len(EARLY_EVENTS), width), np.float32),
            page_offsets=np.zeros(count + 1, np.int64),
            pages=np.empty(len(clicks), np.int32),
            steps=np.zeros(len(clicks), STEP),
        )
        _describe(clicks, visits.offsets, repeated_orders, self._match(names), columns)
        columns.rows["ending"] = visits.endings
        columns.rows["is_visit"] |= not self._settings.filters.enabled
        pages, page_codes = by_first_use(columns.pages[: columns.page_offsets[-1]], names.size)
        return Sessions(
            rows=columns.rows,
            visitors=names.take(clicks["visitor"][visits.offsets[:-1]]),
            users=names.take(columns.users),
            features=columns.features,
            early=columns.early,
            page_offsets=columns.page_offsets,
            pages=pages,
            page_names=names.take(page_codes),
            counts=Counts.of(clicks, visits.offsets, names, columns.steps),
            steps=Steps(visits.offsets, columns.steps),
        )

    def _match(self, names: Strings) -> _Rules:
        as_event, as_page, as_campaign, as_category = np.zeros((4, names.size), np.uint64)
        views_only = u64(0)
        for bit, rule in self._rules:
            as_event[_fit(names, rule.event, "page_view")] |= bit
            as_page[_fit(names, page_spellings(rule.page), "")] |= bit
            as_campaign[_fit(names, rule.campaign, None)] |= bit
            as_category[_fit(names, rule.category, None)] |= bit
            views_only |= u64(0) if rule.event else bit
        matches = as_event, as_page, as_campaign, as_category, views_only
        has_outcome, pages = self._settings.features.has_outcome, self._settings.pages
        return _Rules(*matches, has_outcome, pages.same_view_within)


def feature_column(name: str, values: Floats) -> NDArray[Any]:
    """A feature as it is published. All but the two times are counts."""
    return values if name in ("duration", "dwell") else values.astype(np.int64)


def non_bounces(features: NDArray[Any]) -> Ints:
    """The rows of the sessions that are not bounces, given their `Sessions.features`."""
    return np.flatnonzero(features[:, BOUNCE] == 0)


@inlined
def _is_bounce(walk: Any, row: Any, views: float) -> bool:
    """The one definition of a bounce. Other code reads the answer through `non_bounces`."""
    is_brief = row["end"] - row["start"] < _LONGEST_BOUNCE
    return bool(views <= 1 and not walk["has_action"] and is_brief)


@inlined
def _is_view(click: Any, page: int, walk: Any, was_viewed: bool, same_view_within: int) -> bool:
    """The one definition of a view. Other code reads `Sessions.pages`, or the features.

    Tags fire twice, so a view that soon follows one of the same page is none. And trackers lose
    views, so an action on a page that the session has not viewed stands for one.
    """
    if page == NO_NAME or click["kind"] > _ORDER:
        return False
    if click["kind"] != _VIEW and page == click["page"]:
        return not was_viewed
    is_soon = same_view_within > 0 and click["time"] - walk["last_load"] <= same_view_within
    return not (page == walk["page"] and is_soon)


@inlined
def _dwell(walk: Any, row: Any, views: float) -> float:
    """The mean seconds on a page. The last page counts only if something shows how long it took."""
    if row["end"] - walk["last_view"] >= _LOADING and views:
        return float((row["end"] - walk["first_view"]) / SECOND / views)
    return float((walk["last_view"] - walk["first_view"]) / SECOND / max(views - 1, 1))


def widened(features: NDArray[np.float32], rows: Records) -> Floats:
    """Stored float32 features as float64, with the exact times from `rows`."""
    wide = features.astype(np.float64)
    wide[:, DURATION], wide[:, DWELL] = (rows["end"] - rows["start"]) / SECOND, rows["dwell"]
    return wide


def _fit(names: Strings, patterns: tuple[str, ...], unnamed: str | None) -> Any:
    """An index of the names that fit any of the patterns, or of all names if there are none.

    The empty name is matched as if it were `unnamed`, and never if that is `None`.
    """
    if not patterns:
        return slice(None)
    found = fits(names, patterns)
    found[NO_NAME] = unnamed is not None and _name_fits(unnamed, patterns)
    return found


@cache
def _name_fits(name: str, patterns: tuple[str, ...]) -> bool:
    return bool(fits(Strings.of([name]), patterns)[0])


@inlined
def _derive(features: Floats, walk: Any, row: Any) -> None:
    """Work out the features that follow from the counts so far."""
    features[DURATION] = (row["end"] - row["start"]) / SECOND
    features[DWELL] = row["dwell"] = _dwell(walk, row, features[PAGES])
    features[REVISITS] = features[PAGES] - features[DISTINCT_PAGES]
    features[BOUNCE] = _is_bounce(walk, row, features[PAGES])


@inlined
def _rules_met(rules: _Rules, click: Any, is_view: bool) -> np.uint64:
    if click["event"] == NO_NAME and click["page"] != NO_NAME and not is_view:
        return u64(0)  # The same view again.
    met = rules.as_event[click["event"]] & rules.as_page[click["page"]]
    met &= rules.as_campaign[click["campaign"]] & rules.as_category[click["category"]]
    if not (is_view or click["kind"] == _REQUEST):
        met &= ~rules.views_only
    if not rules.has_outcome and click["kind"] == _ORDER:
        met |= _OUTCOME
    return u64(met)


@inlined
def _names_are_pages(clicks: Records, first: int, last: int) -> bool:
    """Whether a session's event names stand in for pages, as they do in input that has none.

    An order alone is no sign of that: a server sends those for a site that has pages.
    """
    has_event = False
    for index in range(first, last):
        if clicks[index]["page"] != NO_NAME:
            return False
        has_event |= clicks[index]["kind"] <= _ACTION
    return has_event


@inlined
def _note_visitor(click: Any, row: Any, views: float) -> None:
    """Take the first device that is known, and the channel that led to the first view."""
    row["device"] = row["device"] or click["device"]
    if not (views or row["channel"]):
        row["channel"] = click["channel"]


@inlined
def _note_view(page: int, time: int, was_viewed: bool, walk: Any, features: Floats) -> None:
    if not features[PAGES]:
        walk["first_view"] = time
    walk["page"], walk["last_view"], walk["last_load"] = page, time, time
    features[PAGES] += 1
    features[DISTINCT_PAGES] += not was_viewed


@inlined
def _note_step(step: Any, time: int, row: Any, is_view: bool, is_outcome: bool) -> None:
    """`row` must not count the click yet."""
    flags = IS_VIEW * is_view | IS_OUTCOME * is_outcome
    flags |= KNOWS_DEVICE * (row["device"] != 0) | KNOWS_CHANNEL * (row["channel"] != 0)
    if row["events"]:
        step["pause"] = min(u64(time - row["end"] + SECOND // 2) // u64(SECOND), u64(MOST))
        flags |= IS_SIMULTANEOUS * (time == row["end"])
    step["flags"] = flags


@inlined
def _count(met: np.uint64, click: Any, is_outcome: bool, row: Any, features: Floats) -> None:
    """Add a click, which meets the rules in `met`, to its session's counters and outcome."""
    row["events"] += 1
    row["end"] = click["time"]
    if is_outcome:
        row["converted"] = row["is_visit"] = True
        row["value"] += click["value"]
    for counter in range(len(features) - _FIRST_COUNTER):
        features[_FIRST_COUNTER + counter] += (met >> u64(counter + 1)) & u64(1)


@kernel
def _describe(
    clicks: Records, offsets: Ints, repeated_orders: Bools, rules: _Rules, columns: _Columns
) -> None:
    """Fill `columns`. Its `pages` are codes of the clicks' names."""
    last_visit = np.full(len(rules.as_page), -1, np.int32)  # By name, the last to view that page.
    walks = np.zeros(len(offsets) - 1, _WALK)
    views = 0
    for visit in range(len(offsets) - 1):
        row, features, walk = columns.rows[visit], columns.features[visit], walks[visit]
        row["start"], stage = clicks[offsets[visit]]["time"], 0
        by_name = _names_are_pages(clicks, offsets[visit], offsets[visit + 1])
        for index in range(offsets[visit], offsets[visit + 1]):
            click = clicks[index]
            page, kind = click["event"] if by_name else click["page"], click["kind"]
            _note_visitor(click, row, features[PAGES])
            was_viewed = last_visit[page] == visit
            is_view = _is_view(click, page, walk, was_viewed, rules.same_view_within)
            if is_view:
                _note_view(page, click["time"], was_viewed, walk, features)
                columns.pages[views], last_visit[page] = page, visit
                views += 1
            elif kind == _VIEW and page == walk["page"]:
                walk["last_load"] = click["time"]
            walk["has_action"] |= _ACTION <= kind <= _REQUEST
            row["is_visit"] |= kind <= _ORDER and not repeated_orders[index]
            if click["user"] != NO_NAME:
                columns.users[visit] = click["user"]
            met = _rules_met(rules, click, is_view)
            is_outcome = bool(met & _OUTCOME) and not repeated_orders[index]
            _note_step(columns.steps[index], click["time"], row, is_view, is_outcome)
            _count(met, click, is_outcome, row, features)
            if stage < len(EARLY_EVENTS) and row["events"] == EARLY_EVENTS[stage]:
                _derive(features, walk, row)
                for feature in range(len(features)):
                    columns.early[visit, stage, feature] = features[feature]
                stage += 1
        _derive(features, walk, row)
        columns.page_offsets[visit + 1] = views
