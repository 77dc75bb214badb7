"""Works out the figures of a description from `Totals`, so that all are of the same sessions."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from streamclust.columns.arrays import Ints
from streamclust.columns.durations import DAY, HOUR, MINUTE, SECOND
from streamclust.columns.rfc3339 import format_times
from streamclust.segments.labelling.labels import UNASSIGNED
from streamclust.segments.profiles.totals import (
    CONVERTED,
    DEVICE,
    SESSIONS,
    TRAIT,
    VALUE,
    VALUE_SQUARED,
    VIEWS,
    Groups,
    Totals,
    regrouped,
)
from streamclust.sessions.clicks import DEVICES

type Json = dict[str, Any]

_Z = 1.96  # Intervals are 95%.
_COLUMN_WIDTHS = (*(n * MINUTE for n in (1, 5, 15, 30)), *(n * HOUR for n in (1, 2, 4, 6, 12)))
_MAX_COLUMNS = 60


def with_figures(description: Json, totals: Totals) -> Json:
    """A copy of a description, with every size, rate, mean, trend and date taken from `totals`.

    The rest stays the Model's: names, pages, paths, effects, relevance and the scatter.
    """
    figures = _Figures(totals, description)
    segments = figures.listed(description["segments"], totals.segments)
    interests = figures.listed(description["interests"], totals.interests)
    ended = figures.ended(segments, totals.segments)
    for segment in segments:
        segment["defining"] = figures.defining(segment)
    return description | {
        "sessions": totals.sessions,
        "period": figures.period(),
        "totals": figures.site_totals(),
        "has_outcome": figures.has_outcome,
        "site": description["site"] | figures.of(figures.site),
        "unassigned": description["unassigned"] | figures.of(totals.segments.of(UNASSIGNED)),
        "segments": segments,
        "interests": interests,
        "ended_segments": ended,
        "ended_interests": figures.ended(interests, totals.interests),
        "timeline": _timeline(totals, [*_ids(segments + ended), UNASSIGNED]),
        "crosstab": _crosstab(totals.crosstab, _ids(segments), _ids(interests)),
    }


def time_text(time: int) -> str:
    """RFC 3339, in whole seconds."""
    return format_times(np.array([time // SECOND * SECOND])).text(0)


class _Figures:
    """The figures of any group of sessions, as JSON values. Many are relative to the site's."""

    def __init__(self, totals: Totals, description: Json) -> None:
        self._totals, self.site = totals, totals.bounces.together()
        self._traits = [feature["feature"] for feature in description["features"]]
        self.has_outcome = bool(description["has_outcome"] or self.site.sums[CONVERTED])
        # The newer half begins with the step of time that divides the sessions most evenly.
        before = np.cumsum(self.site.by_time)[:-1]
        self._middle = int(abs(2 * before - totals.sessions).argmin()) + 1 if len(before) else None

    def period(self) -> Json | None:
        totals, middle = self._totals, self._middle
        if not totals.sessions:
            return None
        return {
            "start": time_text(totals.first_start),
            "middle": middle and time_text(int(totals.times[middle])),
            "end": time_text(totals.last_end),
        }

    def site_totals(self) -> Json:
        sums = self.site.sums
        return {
            "views": int(sums[VIEWS]),
            "bounces": int(self._totals.bounces.of(1).sums[SESSIONS]),
            "converted": int(sums[CONVERTED]),
            "value": round(float(sums[VALUE]), 2),
            "devices": dict(zip(DEVICES, map(int, sums[DEVICE:TRAIT]), strict=True)),
        }

    def listed(self, entries: Iterable[Json], groups: Groups) -> list[Json]:
        """The entries with their figures, largest first."""
        filled = (entry | self.of(groups.of(entry["id"])) for entry in entries)
        return sorted(filled, key=lambda entry: (-entry["sessions"], entry["id"]))

    def ended(self, living: list[Json], groups: Groups) -> list[Json]:
        """Entries for the ids that sessions were given, and that the Model no longer has."""
        ids = set(groups.labels()) - {UNASSIGNED, *_ids(living)}
        return self.listed(({"id": label} for label in ids), groups)

    def of(self, group: Groups) -> Json:
        count = int(group.sums[SESSIONS])
        has_rate, has_value = self.has_outcome and count, self.site.sums[VALUE_SQUARED] and count
        return {
            "sessions": count,
            "share": _rounded(count / max(self._totals.sessions, 1)),
            "trend": _rounded(self._trend(group.by_time)),
            "means": self._means(group),
            "conversion": _conversion(group.sums[CONVERTED], count) if has_rate else None,
            "value": _value(group, count) if has_value else None,
        }

    def defining(self, segment: Json) -> list[Json]:
        """Each trait that defines a segment, with its mean and that of all but the bounces."""
        typical = self._means(self._totals.bounces.of(0))
        return [
            trait | {"value": segment["means"][trait["feature"]], "site": typical[trait["feature"]]}
            for trait in segment["defining"]
        ]

    def _means(self, group: Groups) -> dict[str, float]:
        means = self._totals.means(group)
        return {name: _rounded(means.get(name, 0)) for name in self._traits}

    def _trend(self, by_time: Ints) -> float:
        if self._middle is None:
            return 0
        halves = slice(self._middle, None), slice(self._middle)
        newer, older = (by_time[half].sum() / self.site.by_time[half].sum() for half in halves)
        return float(newer - older)


def _ids(entries: list[Json]) -> list[int]:
    return [entry["id"] for entry in entries]


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")


def _conversion(converted: float, count: int) -> dict[str, float]:
    """With Wilson's interval, which holds for rates near 0 too."""
    middle = (converted + _Z**2 / 2) / (count + _Z**2)
    margin = _Z * np.sqrt(converted * (count - converted) / count + _Z**2 / 4) / (count + _Z**2)
    low, high = middle - margin if converted else 0, min(middle + margin, 1)
    return {"rate": _rounded(converted / count), "low": _rounded(low), "high": _rounded(high)}


def _value(group: Groups, count: int) -> dict[str, float]:
    mean = group.sums[VALUE] / count
    margin = _Z * np.sqrt(max(group.sums[VALUE_SQUARED] / count - mean**2, 0) / max(count - 1, 1))
    low = max(mean - margin, 0) if mean >= 0 else mean - margin
    return {"mean": _rounded(mean), "low": _rounded(low), "high": _rounded(mean + margin)}


def _crosstab(counts: Ints, segments: list[int], interests: list[int]) -> Json:
    cells = {
        (int(s) + UNASSIGNED, int(i) + UNASSIGNED): int(counts[s, i])
        for s, i in np.argwhere(counts)
    }
    return {
        "segments": segments,
        "interests": interests,
        "sessions": [[cells.get((s, i), 0) for i in interests] for s in segments],
    }


def _timeline(totals: Totals, segments: list[int]) -> Json:
    if not totals.sessions:
        return {"start": [], "step_seconds": HOUR // SECOND, "segments": []}
    times = _without_strays(totals.times, totals.bounces.together().by_time)
    least, days = int(times[-1] - times[0]) // _MAX_COLUMNS, max(totals.step, DAY)
    fitting = (width for width in _COLUMN_WIDTHS if width > least and not width % totals.step)
    width = next(fitting, (least // days + 1) * days)
    first, last = times[[0, -1]] // width
    by_time = np.array([totals.segments.of(segment).by_time for segment in segments])
    counts = regrouped(by_time, times // width - first, last - first + 1).tolist()
    return {
        "start": [time_text(column * width) for column in range(first, last + 1)],
        "step_seconds": width // SECOND,
        "segments": [
            {"id": None if segment == UNASSIGNED else segment, "sessions": sessions}
            for segment, sessions in zip(segments, counts, strict=True)
        ],
    }


def _without_strays(times: Ints, sessions: Ints) -> Ints:
    """The times, with the few that lie far from the rest moved to the rest's first or last.

    One wrong clock would otherwise squeeze all the other sessions into a single column.

    >>> times, sessions = np.array([0, 900, 901, 902]) * DAY, np.array([1, 50, 50, 1])
    >>> (_without_strays(times, sessions) // DAY).tolist()
    [900, 900, 901, 902]
    """
    so_far, count = np.cumsum(sessions), int(sessions.sum())
    strays = min(max(10, count // 100), count // 10)
    low, high = times[np.searchsorted(so_far, [strays + 1, count - strays])]
    reach = max(high - low, DAY)
    near = times[(times >= low - reach) & (times <= high + reach)]
    return times.clip(near[0], near[-1])
