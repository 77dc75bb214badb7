"""Measures the features of sessions, and defines what counts as a view and as a bounce."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Codes, Floats, Hashes, Ints, Records
from streamclust.columns.durations import SECOND
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.strings import Strings, u64
from streamclust.sessions.batch import EARLY_EVENTS, SESSION, Sessions
from streamclust.sessions.clicks import NO_NAME
from streamclust.sessions.patterns import fits
from streamclust.sessions.visits import Visits
from streamclust.settings.features import BUILT_IN, FeatureSettings, Match

PAGES, DISTINCT_PAGES, DURATION, DWELL, REVISITS, BOUNCE = range(len(BUILT_IN))
_FIRST_COUNTER = len(BUILT_IN)
_OUTCOME = u64(1)  # Bit 0 of a set of matches. Counter `i` has bit `i + 1`.


class _Matches(NamedTuple):
    """Which rules (the outcome and the counters) each name meets, with one bit for each rule."""

    as_event: Hashes
    as_page: Hashes
    as_campaign: Hashes
    views_only: np.uint64  # The rules that name no event, and so match only views.
    has_outcome: bool


class _Columns(NamedTuple):
    """What `_describe` fills in."""

    rows: Records
    users: Codes
    features: Floats
    early: NDArray[np.float32]
    page_offsets: Ints
    pages: Codes


class Features:
    """Turns `Visits`, which are clicks, into `Sessions`, with a column for each of `names`."""

    def __init__(self, settings: FeatureSettings) -> None:
        self.names = (*BUILT_IN, *settings.counters)
        rules = enumerate((settings.outcome, *settings.counters.values()))
        self._rules = [(u64(1 << bit), rule) for bit, rule in rules if rule != Match()]
        self._has_outcome = settings.has_outcome

    def describe(self, visits: Visits) -> Sessions:
        clicks, names = visits.clicks.rows, visits.clicks.names
        count, width = len(visits), len(self.names)
        columns = _Columns(
            rows=np.zeros(count, SESSION),
            users=np.zeros(count, np.int32),
            features=np.zeros((count, width)),
            early=np.zeros((count, len(EARLY_EVENTS), width), np.float32),
            page_offsets=np.zeros(count + 1, np.int64),
            pages=np.empty(len(clicks), np.int32),
        )
        page_codes = _describe(clicks, visits.offsets, self._match(names), columns)
        columns.rows["ending"] = visits.endings
        return Sessions(
            rows=columns.rows,
            visitors=names.take(clicks["visitor"][visits.offsets[:-1]]),
            users=names.take(columns.users),
            features=columns.features,
            early=columns.early,
            page_offsets=columns.page_offsets,
            pages=columns.pages[: columns.page_offsets[-1]],
            page_names=names.take(page_codes),
        )

    def _match(self, names: Strings) -> _Matches:
        as_event, as_page, as_campaign = np.zeros((3, names.size), np.uint64)
        views_only = u64(0)
        for bit, rule in self._rules:
            as_event[_fit(names, rule.event, "page_view")] |= bit
            as_page[_fit(names, rule.page, "")] |= bit
            as_campaign[_fit(names, rule.campaign, None)] |= bit
            views_only |= u64(0) if rule.event else bit
        return _Matches(as_event, as_page, as_campaign, views_only, self._has_outcome)


def non_bounces(features: NDArray[Any]) -> Ints:
    """The rows of the sessions that are not bounces, given their `Sessions.features`."""
    return np.flatnonzero(features[:, BOUNCE] == 0)


@inlined
def _is_bounce(row: Any) -> bool:
    """The one definition of a bounce. Other code reads the answer through `non_bounces`."""
    return bool(row["events"] == 1)


@inlined
def _is_view(click: Any, current_page: int) -> bool:
    """The one definition of a view. Other code reads `Sessions.pages`, or the features.

    A named event on the page that is being viewed is an action there, and not another view.
    `Intake` has already removed the names that mean a page view: see `pages.view_events`.
    """
    page = click["page"]
    return bool(page != NO_NAME and (click["event"] == NO_NAME or page != current_page))


@inlined
def _dwell(seconds: Any, views: Any) -> Any:
    """The mean time on a page, of one session or many. That on the last page is unknown."""
    return seconds / np.maximum(views - 1, 1)


def widened(features: NDArray[np.float32], rows: Records) -> Floats:
    """Stored float32 features as float64, with the times worked out exactly again from `rows`."""
    wide = features.astype(np.float64)
    wide[:, DURATION] = (rows["end"] - rows["start"]) / SECOND
    wide[:, DWELL] = _dwell(wide[:, DURATION], wide[:, PAGES])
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
def _derive(features: Floats, row: Any) -> None:
    """Work out the features that follow from the counts so far."""
    features[DURATION] = (row["end"] - row["start"]) / SECOND
    features[DWELL] = _dwell(features[DURATION], features[PAGES])
    features[REVISITS] = features[PAGES] - features[DISTINCT_PAGES]
    features[BOUNCE] = _is_bounce(row)


@inlined
def _count(matches: _Matches, click: Any, is_view: bool, row: Any, features: Floats) -> None:
    """Add a click to its session's counters and outcome."""
    met = matches.as_event[click["event"]] & matches.as_page[click["page"]]
    met &= matches.as_campaign[click["campaign"]]
    if not is_view:
        met &= ~matches.views_only
    if met & _OUTCOME or not matches.has_outcome:
        row["converted"] = matches.has_outcome
        row["value"] += click["value"]
    for counter in range(len(features) - _FIRST_COUNTER):
        features[_FIRST_COUNTER + counter] += (met >> u64(counter + 1)) & u64(1)


@kernel
def _describe(clicks: Records, offsets: Ints, matches: _Matches, columns: _Columns) -> Codes:
    """Fill `columns`, numbering pages as they appear. Returns the name of each page number."""
    name_count = len(matches.as_page)
    page_of_name = np.full(name_count, -1, np.int32)
    name_of_page = np.empty(name_count, np.int32)
    last_visit = np.full(name_count, -1, np.int32)
    page_count = views = 0
    for visit in range(len(offsets) - 1):
        row, features, first = columns.rows[visit], columns.features[visit], clicks[offsets[visit]]
        row["start"] = first["time"]
        row["device"], row["channel"] = first["device"], first["channel"]
        current_page, stage = NO_NAME, 0
        for index in range(offsets[visit], offsets[visit + 1]):
            click = clicks[index]
            page, is_view = click["page"], _is_view(click, current_page)
            if is_view:
                if page_of_name[page] < 0:
                    page_of_name[page], name_of_page[page_count] = page_count, page
                    page_count += 1
                columns.pages[views] = page_of_name[page]
                views += 1
                features[PAGES] += 1
                features[DISTINCT_PAGES] += last_visit[page] != visit
                last_visit[page], current_page = visit, page
            if click["user"] != NO_NAME:
                columns.users[visit] = click["user"]
            row["events"] += 1
            row["end"] = click["time"]
            _count(matches, click, is_view, row, features)
            if stage < len(EARLY_EVENTS) and row["events"] == EARLY_EVENTS[stage]:
                _derive(features, row)
                for feature in range(len(features)):
                    columns.early[visit, stage, feature] = features[feature]
                stage += 1
        _derive(features, row)
        columns.page_offsets[visit + 1] = views
    return name_of_page[:page_count]
