"""Works out the figures of a description from `Sums`, so that all are of the same sessions."""

from collections.abc import Iterable, Sequence
from math import sqrt
from typing import Any

import numpy as np

from streamclust.columns.arrays import Ints
from streamclust.columns.durations import DAY, HOUR, MINUTE, SECOND
from streamclust.columns.rfc3339 import format_times
from streamclust.columns.strings import Strings
from streamclust.segments.labelling.labels import UNASSIGNED
from streamclust.segments.profiles.funnel import step_labels
from streamclust.segments.profiles.sums import ByTime, Group, Sums
from streamclust.segments.profiles.totals import (
    BOUNCES,
    CONVERTED,
    DEVICE,
    VALUE,
    VALUE_SQUARED,
    VIEWS,
    Totals,
)
from streamclust.sessions.clicks import DEVICES

type Json = dict[str, Any]

_Z = 1.96  # Intervals are 95%.
_COLUMN_WIDTHS = (*(n * MINUTE for n in (1, 5, 15, 30)), *(n * HOUR for n in (1, 2, 4, 6, 12)))
_MAX_COLUMNS = 60


def sums_for(description: Json, parts: Sequence[Totals]) -> Sums:
    """The sums of these totals, with the traits that a description shows."""
    return Sums(parts, [feature["feature"] for feature in description["features"]])


def with_figures(description: Json, sums: Sums) -> Json:
    """A copy of a description, with every size, rate, mean, trend and date taken from `sums`.

    The rest stays the Model's: names, pages, paths, effects, relevance and the scatter.
    """
    figures = _Figures(sums, description["has_outcome"])
    segments = figures.listed("segment", description["segments"])
    interests = figures.listed("interest", description["interests"])
    ended = figures.ended("segment", segments)
    for segment in segments:
        segment["defining"] = figures.defining(segment)
    return description | {
        "sessions": sums.site.sessions,
        "period": figures.period(),
        "totals": _site_totals(sums.site),
        "has_outcome": figures.has_outcome,
        "site": description["site"] | figures.of(sums.site),
        "unassigned": description["unassigned"] | figures.labelled("segment", UNASSIGNED),
        "segments": segments,
        "interests": interests,
        "ended_segments": ended,
        "ended_interests": figures.ended("interest", interests),
        "funnel": _funnel(sums),
        "timeline": _timeline(figures.by_time, [*_ids(segments + ended), UNASSIGNED]),
        "crosstab": {
            "segments": _ids(segments),
            "interests": _ids(interests),
            "sessions": sums.crosstab(_ids(segments), _ids(interests)),
        },
    }


def brief_figures(description: Json, sums: Sums) -> Json:
    """Of the keys of `with_figures`, the sizes, rates and values, for the description's ids."""

    def listed(kind: str) -> list[Json]:
        ids = _ids(description[f"{kind}s"])
        return [{"id": label} | rates(sums.of(kind, label)) for label in ids]

    def rates(group: Group) -> Json:
        return _rates(group, sums, description["has_outcome"])

    return {
        "sessions": sums.site.sessions,
        "totals": _site_totals(sums.site),
        "site": rates(sums.site),
        "unassigned": rates(sums.of("segment", UNASSIGNED)),
        "segments": listed("segment"),
        "interests": listed("interest"),
        "funnel": _funnel(sums),
    }


def time_text(time: int) -> str:
    """RFC 3339, in whole seconds."""
    return _time_texts(np.array([time])).text(0)


def _time_texts(times: Ints) -> Strings:
    return format_times(times // SECOND * SECOND)


class _Figures:
    """The figures of any group of sessions, as JSON values. Many are relative to the site's."""

    def __init__(self, sums: Sums, has_outcome: bool) -> None:
        self._sums, self.by_time = sums, sums.by_time()
        self.has_outcome = bool(has_outcome or sums.site.sums[CONVERTED])
        # The newer half begins with the interval that divides the sessions most evenly.
        before, count = np.cumsum(self.by_time.site)[:-1], sums.site.sessions
        self._middle = int(abs(2 * before - count).argmin()) + 1 if len(before) else None
        self._older = int(before[self._middle - 1]) if self._middle else 0

    def period(self) -> Json | None:
        days, middle = self._sums.days.values(), self._middle
        if not days:
            return None
        return {
            "start": time_text(min(day.first_start for day in days)),
            "middle": middle and time_text(int(self.by_time.times[middle])),
            "end": time_text(max(day.last_end for day in days)),
        }

    def listed(self, kind: str, entries: Iterable[Json]) -> list[Json]:
        """The entries with their figures, largest first."""
        filled = (entry | self.labelled(kind, entry["id"]) for entry in entries)
        return sorted(filled, key=lambda entry: (-entry["sessions"], entry["id"]))

    def ended(self, kind: str, living: list[Json]) -> list[Json]:
        """Entries for the ids that sessions were given, and that the Model no longer has."""
        ids = set(self._sums.labels(kind)) - {UNASSIGNED, *_ids(living)}
        return self.listed(kind, ({"id": label} for label in ids))

    def labelled(self, kind: str, label: int) -> Json:
        group = self._sums.of(kind, label)
        return self.of(group, self._trend(group, self.by_time.of(kind, label)))

    def of(self, group: Group, trend: float = 0) -> Json:
        rates = _rates(group, self._sums, self.has_outcome)
        return rates | {"trend": rounded(trend), "means": self._means(group)}

    def defining(self, segment: Json) -> list[Json]:
        """Each trait that defines a segment, with its mean and that of all but the bounces."""
        typical = self._means(self._sums.typical)
        return [
            trait | {"value": segment["means"][trait["feature"]], "site": typical[trait["feature"]]}
            for trait in segment["defining"]
        ]

    def _means(self, group: Group) -> dict[str, float]:
        return dict(zip(self._sums.traits, map(rounded, group.means), strict=True))

    def _trend(self, group: Group, by_time: Ints) -> float:
        if self._middle is None:
            return 0
        older, newer_of_site = (
            int(by_time[: self._middle].sum()),
            self._sums.site.sessions - self._older,
        )
        return (group.sessions - older) / newer_of_site - older / self._older


def _site_totals(site: Group) -> Json:
    return {
        "views": int(site.sums[VIEWS]),
        "bounces": int(site.sums[BOUNCES]),
        "converted": int(site.sums[CONVERTED]),
        "value": round(float(site.sums[VALUE]), 2),
        "devices": dict(zip(DEVICES, map(int, site.sums[DEVICE:]), strict=True)),
    }


def _rates(group: Group, sums: Sums, has_outcome: bool) -> Json:
    count, converted = group.sessions, int(group.sums[CONVERTED])
    covered, *reached = map(int, group.funnel)
    return {
        "sessions": count,
        "share": rounded(count / max(sums.site.sessions, 1)),
        "totals": {
            "views": int(group.sums[VIEWS]),
            "bounces": int(group.sums[BOUNCES]),
            "converted": converted,
            "value": round(float(group.sums[VALUE]), 2),
        },
        "conversion": _rate(converted, count) if has_outcome and count else None,
        "value": _value(group) if sums.site.sums[VALUE_SQUARED] and count else None,
        "funnel": {"sessions": covered, "reached": reached} if reached else None,
    }


def _funnel(sums: Sums) -> Json | None:
    covered, *reached = map(int, sums.site.funnel)
    if not (covered and reached):
        return None
    steps = zip(sums.steps, step_labels(sums.steps), [covered, *reached], reached, strict=False)
    return {
        "sessions": covered,
        "steps": [
            step._asdict()
            | {
                "label": label,
                "sessions": count,
                "share": rounded(count / covered),
                "continued": _rate(count, before) if before else None,
            }
            for step, label, before, count in steps
        ],
    }


def _ids(entries: list[Json]) -> list[int]:
    return [entry["id"] for entry in entries]


def rounded(value: float) -> float:
    return float(f"{value:.5g}")


def _rate(hits: int, count: int) -> dict[str, float]:
    """With Wilson's interval, which holds for rates near 0 too."""
    middle = (hits + _Z**2 / 2) / (count + _Z**2)
    margin = _Z * sqrt(hits * (count - hits) / count + _Z**2 / 4) / (count + _Z**2)
    low, high = middle - margin if hits else 0, min(middle + margin, 1)
    return {"rate": rounded(hits / count), "low": rounded(low), "high": rounded(high)}


def _value(group: Group) -> dict[str, float]:
    count = group.sessions
    mean, mean_square = float(group.sums[VALUE]) / count, float(group.sums[VALUE_SQUARED]) / count
    margin = _Z * sqrt(max(mean_square - mean**2, 0) / max(count - 1, 1))
    low = max(mean - margin, 0) if mean >= 0 else mean - margin
    return {"mean": rounded(mean), "low": rounded(low), "high": rounded(mean + margin)}


def _timeline(by_time: ByTime, segments: list[int]) -> Json:
    if not len(by_time.times):
        return {"start": [], "step_seconds": HOUR // SECOND, "segments": []}
    times = without_strays(by_time.times, by_time.site)
    least = int(times[-1] - times[0]) // _MAX_COLUMNS
    fitting = (width for width in _COLUMN_WIDTHS if width > least and not width % by_time.interval)
    width = next(fitting, (least // DAY + 1) * DAY)
    first, last = times[[0, -1]] // width

    def columns(segment: int) -> Ints:
        return np.bincount(times // width - first, by_time.of("segment", segment)).astype(np.int64)

    return {
        "start": _time_texts(np.arange(first, last + 1) * width).to_list(),
        "step_seconds": width // SECOND,
        "segments": [
            {"id": None if it == UNASSIGNED else it, "sessions": columns(it).tolist()}
            for it in segments
        ],
    }


def without_strays(times: Ints, sessions: Ints) -> Ints:
    """The times, with the few that lie far from the rest moved to the rest's first or last.

    One wrong clock would otherwise squeeze all the other sessions into a single column.

    >>> times, sessions = np.array([0, 900, 901, 902]) * DAY, np.array([1, 50, 50, 1])
    >>> (without_strays(times, sessions) // DAY).tolist()
    [900, 900, 901, 902]
    """
    so_far, count = np.cumsum(sessions), int(sessions.sum())
    strays = min(max(10, count // 100), count // 10)
    low, high = times[np.searchsorted(so_far, [strays + 1, count - strays])]
    reach = max(high - low, DAY)
    near = times[(times >= low - reach) & (times <= high + reach)]
    return times.clip(near[0], near[-1])
