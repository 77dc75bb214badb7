"""Sessions as they stood at chosen moments, as the inputs of a regression.

Fitting, scoring and predicting all see a session through `Inputs.of`. It reads no step after the
moment, and of the session's row only what was settled by then, so the future cannot leak in.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Codes, Floats, Ints, Records
from streamclust.columns.durations import DAY, HOUR
from streamclust.columns.jit import inlined, kernel
from streamclust.sessions.batch import Sessions
from streamclust.sessions.clicks import CHANNELS, DEVICES
from streamclust.sessions.features import PAGES
from streamclust.sessions.steps import (
    IS_OUTCOME,
    IS_SIMULTANEOUS,
    IS_VIEW,
    KNOWS_CHANNEL,
    KNOWS_DEVICE,
    UNNAMED,
    Steps,
)

MAX_EVENTS = 48  # The most event names that have inputs of their own.
MAX_PAGES = 1000
ERAS = 8  # How many spans of the past a fit can tell from the present.

_PAGES_SEEN = 100  # Only so many of a session's pages are inputs, which bounds a crawl's.
_WATCH = 4 * HOUR
_LOG1P = np.log1p(np.arange(4096))
_LENGTHS = np.array([1, 2, 3, 4, 6, 9, 14, 22, 35, 55, 90])  # Views, at which a band begins.
_BAND = np.searchsorted(_LENGTHS, np.arange(_LENGTHS[-1] + 1), side="right")

# The columns of the inputs, in groups. A group for events or pages has a column for each.
OF_EVENTS = "event_count", "event_had", "event_on_this_page"
OF_PAGES = "page_seen", "first_page", "last_page"
GROUPS = {
    "constant": 1,
    "era": ERAS,
    "device": len(DEVICES),
    "channel": len(CHANNELS),
    "time_of_day": DAY // _WATCH,
    "history": 4,
    "size": 5,
    "length": len(_LENGTHS) + 1,
    **dict.fromkeys(OF_EVENTS, MAX_EVENTS),
    **dict.fromkeys(OF_PAGES, MAX_PAGES),
}
(
    CONSTANT, _ERA, _DEVICE, _CHANNEL, _TIME_OF_DAY, _HISTORY, _SIZE, _LENGTH,
    _EVENT_COUNT, _EVENT_HAD, _EVENT_ON_THIS_PAGE, _PAGE_SEEN, _FIRST_PAGE, _LAST_PAGE, WIDTH,
) = np.cumsum([0, *GROUPS.values()]).tolist()  # fmt: skip
_MOST_IN_A_ROW = _PAGE_SEEN + _PAGES_SEEN + 2

MOMENT = np.dtype(
    [
        ("session", np.int32),
        ("events", np.int32),  # How many the session had had.
        ("views", np.int32),
        ("since_view", np.int32),  # How many moments ago the last view was.
        ("converts", np.bool_),  # Whether the outcome was still to come.
    ],
    align=True,
)


def moments_before_outcome(steps: Steps) -> Records:
    """Each `MOMENT` at which one of the sessions could have been asked about, in order.

    Events with the time of the outcome count as part of it.
    """
    moments = np.empty(len(steps.entries), MOMENT)
    return moments[: _find_moments(steps.offsets, steps.entries, moments)]


def last_moments(sessions: Sessions) -> Records:
    moments = np.zeros(len(sessions), MOMENT)
    moments["session"], moments["views"] = np.arange(len(sessions)), sessions.features[:, PAGES]
    moments["events"] = np.diff(sessions.steps.offsets)
    return moments


class Inputs(NamedTuple):
    """A sparse matrix with a row for each moment.

    Each column has two coefficients: one that lasts, and one that fades as the session goes on.
    Where a visitor came from says much on the first page and little on the tenth.
    """

    offsets: Ints
    columns: NDArray[np.uint16]
    values: NDArray[np.float32]
    fading: Floats  # For each row, what is left of the second coefficient.

    @staticmethod
    def of(
        sessions: Sessions, moments: Records, pages: Codes, events: Codes, eras: Ints | None = None
    ) -> Inputs:
        """`pages` and `events` number the sessions' names, and are negative for those left out.

        `eras` says for each session how many eras ago it was.
        """
        room = len(moments) * _MOST_IN_A_ROW  # Memory that is never written costs nothing.
        offsets, fading = np.zeros(len(moments) + 1, np.int64), 1 / np.maximum(moments["views"], 1)
        inputs = Inputs(offsets, np.empty(room, np.uint16), np.empty(room, np.float32), fading)
        eras = np.zeros(len(sessions), np.int64) if eras is None else eras
        counts, rows = sessions.counts, np.ascontiguousarray(sessions.rows)
        source = _Source(
            rows, eras, *sessions.steps, sessions.page_offsets, sessions.pages, pages,
            counts.offsets, counts.entries, events,
        )  # fmt: skip
        _fill(source, moments, inputs)
        return inputs

    def log_odds(self, coefficients: Floats) -> Floats:
        return _times(self, coefficients)

    def weighted_sums(self, weights: Floats, power: int = 1) -> Floats:
        """For each coefficient, the sum over the rows of a weight times a power of its input."""
        return _weighted_sums(self, weights, power == 2)


def chances_of(log_odds: Floats) -> Floats:
    chances: Floats = 1 / (1 + np.exp(-log_odds.clip(-50, 50)))
    return chances


class _Source(NamedTuple):
    rows: Records
    eras: Ints
    step_offsets: Ints
    steps: Records
    page_offsets: Ints
    pages: Codes
    page_numbers: Codes
    count_offsets: Ints
    counts: Records
    event_numbers: Codes


# A session, up to the step that has been read.
_WALK = np.dtype(
    [
        *[(name, np.int64) for name in ("session", "events", "views", "distinct", "seconds")],
        ("flags", np.int64),  # Of the last step.
        ("first_page", np.int64),  # This and the next are negative if the page has no inputs.
        ("last_page", np.int64),
        ("page_count", np.int64),
        ("pages", np.int64, (_PAGES_SEEN,)),
        ("name_count", np.int64),
        ("names", np.int64, (MAX_EVENTS,)),  # The events that it has had.
        ("counts", np.int64, (MAX_EVENTS,)),
        ("views_then", np.int64, (MAX_EVENTS,)),  # By event, `views` when it last came.
    ]
)


@kernel
def _find_moments(offsets: Ints, steps: Records, moments: Records) -> int:
    filled = 0
    for session in range(len(offsets) - 1):
        first, last, begun = offsets[session], offsets[session + 1], filled
        views = since_view = 0
        converts = False
        for index in range(first, last):
            if steps[index]["flags"] & IS_OUTCOME:
                converts = True
                break
            if steps[index]["flags"] & IS_VIEW:
                views, since_view = views + 1, 0
            if index + 1 == last or not steps[index + 1]["flags"] & IS_SIMULTANEOUS:
                moment = moments[filled]
                moment["session"], moment["events"] = session, index + 1 - first
                moment["views"], moment["since_view"] = views, since_view
                filled, since_view = filled + 1, since_view + 1
        for index in range(begun, filled):
            moments[index]["converts"] = converts
    return filled


@inlined
def _begin(walk: Any, session: int) -> None:
    for place in range(walk["name_count"]):
        walk["counts"][walk["names"][place]] = 0
    walk["session"], walk["first_page"], walk["last_page"] = session, -1, -1
    walk["events"] = walk["views"] = walk["distinct"] = walk["seconds"] = 0
    walk["flags"] = walk["page_count"] = walk["name_count"] = 0


@inlined
def _view(walk: Any, page: int, is_new: bool) -> None:
    if not walk["views"]:
        walk["first_page"] = page
    walk["last_page"] = page
    walk["views"] += 1
    walk["distinct"] += is_new
    if is_new and page >= 0 and walk["page_count"] < _PAGES_SEEN:
        walk["pages"][walk["page_count"]] = page
        walk["page_count"] += 1


@inlined
def _advance(walk: Any, source: _Source, last_viewer: Codes) -> None:
    """Read the session's next step. `last_viewer` has by page the last session to view it."""
    session = walk["session"]
    step = source.steps[source.step_offsets[session] + walk["events"]]
    walk["events"] += 1
    walk["seconds"] += step["pause"]
    walk["flags"] = step["flags"]
    if step["flags"] & IS_VIEW:
        code = source.pages[source.page_offsets[session] + walk["views"]]
        _view(walk, source.page_numbers[code], last_viewer[code] != session)
        last_viewer[code] = session
    if step["entry"] != UNNAMED:
        entry = source.counts[source.count_offsets[session] + step["entry"] - 1]
        event = source.event_numbers[entry["name"]]
        if event >= 0:
            if not walk["counts"][event]:
                walk["names"][walk["name_count"]] = event
                walk["name_count"] += 1
            walk["counts"][event] += 1
            walk["views_then"][event] = walk["views"]


@inlined
def _log1p(count: int) -> float:
    return float(_LOG1P[min(count, len(_LOG1P) - 1)])


@inlined
def _put(inputs: Inputs, at: int, column: int, value: float) -> int:
    """Write an input at the place `at`, and return the next free place."""
    inputs.columns[at], inputs.values[at] = column, value
    return at + (value != 0)


@inlined
def _put_visitor(inputs: Inputs, at: int, row: Any, flags: int) -> int:
    at = _put(inputs, at, _DEVICE + row["device"] * (flags & KNOWS_DEVICE != 0), 1.0)
    at = _put(inputs, at, _CHANNEL + row["channel"] * (flags & KNOWS_CHANNEL != 0), 1.0)
    at = _put(inputs, at, _TIME_OF_DAY + row["start"] % DAY // _WATCH, 1.0)
    if row["visits_before"]:
        at = _put(inputs, at, _HISTORY, 1.0)
        at = _put(inputs, at, _HISTORY + 1, _log1p(row["visits_before"]))
        at = _put(inputs, at, _HISTORY + 2, _log1p(row["conversions_before"]))
        at = _put(inputs, at, _HISTORY + 3, 1 / (1 + row["days_away"]))
    return at


@inlined
def _put_walk(inputs: Inputs, at: int, walk: Any) -> int:
    views = walk["views"]
    at = _put(inputs, at, _SIZE, _log1p(views))
    at = _put(inputs, at, _SIZE + 1, _log1p(walk["events"]))
    at = _put(inputs, at, _SIZE + 2, _log1p(walk["seconds"]) / 2)
    at = _put(inputs, at, _SIZE + 3, _log1p(walk["distinct"]))
    at = _put(inputs, at, _SIZE + 4, _log1p(views - walk["distinct"]))
    at = _put(inputs, at, _LENGTH + _BAND[min(views, len(_BAND) - 1)], 1.0)
    for place in range(walk["name_count"]):
        event = walk["names"][place]
        at = _put(inputs, at, _EVENT_COUNT + event, _log1p(walk["counts"][event]))
        at = _put(inputs, at, _EVENT_HAD + event, 1.0)
        at = _put(inputs, at, _EVENT_ON_THIS_PAGE + event, walk["views_then"][event] == views)
    for place in range(walk["page_count"]):
        at = _put(inputs, at, _PAGE_SEEN + walk["pages"][place], 1.0)
    at = _put(inputs, at, _FIRST_PAGE + walk["first_page"], walk["first_page"] >= 0)
    return _put(inputs, at, _LAST_PAGE + walk["last_page"], walk["last_page"] >= 0)


@kernel
def _fill(source: _Source, moments: Records, inputs: Inputs) -> None:
    walks, last_viewer = np.zeros(1, _WALK), np.full(len(source.page_numbers), -1, np.int32)
    for row, moment in enumerate(moments):
        walk, session = walks[0], moment["session"]
        if not row or session != walk["session"]:
            _begin(walk, session)
        while walk["events"] < moment["events"]:
            _advance(walk, source, last_viewer)
        at = _put(inputs, inputs.offsets[row], CONSTANT, 1.0)
        for era in range(source.eras[session]):
            at = _put(inputs, at, _ERA + era, 1.0)
        at = _put_visitor(inputs, at, source.rows[session], walk["flags"])
        inputs.offsets[row + 1] = _put_walk(inputs, at, walk)


@kernel
def _times(inputs: Inputs, coefficients: Floats) -> Floats:
    offsets, columns, values, fading = inputs
    products = np.empty(len(fading))
    for row in range(len(fading)):
        lasting = early = 0.0
        for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            lasting += values[at] * coefficients[columns[at], 0]
            early += values[at] * coefficients[columns[at], 1]
        products[row] = lasting + early * fading[row]
    return products


@kernel
def _weighted_sums(inputs: Inputs, weights: Floats, of_squares: bool) -> Floats:
    offsets, columns, values, fading = inputs
    sums = np.zeros((WIDTH, 2))
    for row, weight in enumerate(weights):
        faded = weight * (fading[row] ** 2 if of_squares else fading[row])
        for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            value = values[at] ** 2 if of_squares else values[at]
            sums[columns[at], 0] += value * weight
            sums[columns[at], 1] += value * faded
    return sums
