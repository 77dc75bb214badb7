"""The page's description for any period of days, beside the period before it."""

from calendar import monthrange
from collections.abc import Sequence
from datetime import date, timedelta
from functools import cached_property
from typing import NamedTuple
from urllib.parse import urlencode

import numpy as np

from streamclust.columns.arrays import Ints
from streamclust.columns.durations import DAY, HOUR
from streamclust.errors import UserError
from streamclust.report.comparison import comparison_text
from streamclust.report.wording import day as day_text
from streamclust.segments.commands import KINDS
from streamclust.segments.model import Model
from streamclust.segments.profiles.changes import changes
from streamclust.segments.profiles.figures import (
    Json,
    brief_figures,
    rounded,
    sums_for,
    with_figures,
    without_strays,
)
from streamclust.segments.profiles.sums import Sums, held_days, sessions_by_day
from streamclust.segments.profiles.totals import Totals

_EPOCH = date(1970, 1, 1).toordinal()
# If ids that began or ended have more of the visits than this, they have moved the others' too.
_MOST_REDRAWN = 0.02


class _Days(NamedTuple):
    """From one day to another, both included, as numbers of days since 1970."""

    first: int
    last: int

    @property
    def length(self) -> int:
        return self.last - self.first + 1

    def described(self) -> Json:
        return {
            "from": str(np.datetime64(self.first, "D")),
            "to": str(np.datetime64(self.last, "D")),
        }


class Periods:
    """Describes a Model with the figures of some totals, which are all the `parts` together.

    `about` has further keys for every description, such as the currency.
    """

    def __init__(self, model: Model, parts: Sequence[Totals], about: Json) -> None:
        self._parts, self._held = parts, held_days(parts)
        own = model.describe()
        # The Model's own figures are of the sessions that it retained, which may be others.
        profiled = {"profiled_sessions": own["sessions"], "profiled_period": own.get("period")}
        self._description = own | profiled | about

    def describe(self, first: date | None = None, last: date | None = None) -> Json:
        """The description for these UTC days, both included, or by default for all of them."""
        days = self._chosen(first, last)
        return self._describe(days) | {"periods": [entry for entry, _ in self._offered]}

    def latest(self, length: int) -> Json:
        """The description for so many days, up to the last that has visits."""
        if not self._usual_days.size:
            return self.describe()
        last = date.fromordinal(_EPOCH + int(self._usual_days[-1]))
        return self.describe(last - timedelta(days=length - 1), last)

    def saved(self) -> list[Json]:
        """The descriptions for all the `periods` but the whole, for a page with no server."""
        return [self._describe(days) | {"query": it["query"]} for it, days in self._offered[1:]]

    def _chosen(self, first: date | None, last: date | None) -> _Days | None:
        if first and last and first > last:
            raise UserError(f"the period ends on {last}, before it begins on {first}")
        given = [_number(it) for it in (first, last) if it]
        if not (known := [*given, *self._held]):
            return None
        return _Days(given[0] if first else min(known), given[-1] if last else max(known))

    def _describe(self, days: _Days | None) -> Json:
        sums = sums_for(self._description, self._between(days) if days else self._parts)
        described = with_figures(self._description, sums)
        described |= {"range": days and self._range(days), "previous": None, "changes": []}
        if days and sums.days:
            earlier = _Days(days.first - days.length, days.first - 1)
            if any(earlier.first <= day <= earlier.last for day in self._held):
                return self._compared(described, sums, earlier)
        return described | {"comparison": comparison_text(described)}

    def _compared(self, described: Json, now: Sums, earlier: _Days) -> Json:
        before = Sums(self._between(earlier), [], now.steps)
        previous = {"range": self._range(earlier)} | brief_figures(described, before)
        ids: dict[str, set[int]] = {kind: self._comparable(kind, now, before) for kind in KINDS}
        redrawn = [kind for kind in KINDS if described[f"{kind}s"] and not ids[kind]]
        # The share of the bounces is the site's bounce rate, which is compared already.
        ids["segment"] -= {it["id"] for it in described["segments"] if not it["relevance"]}
        are_whole = described["range"]["is_whole"] and previous["range"]["is_whole"]
        found = [
            it._asdict() | {"before": rounded(it.before), "now": rounded(it.now)}
            for it in changes(now, before, ids, are_whole=are_whole)
        ]
        described = described | {"previous": previous, "changes": found}
        return described | {"comparison": comparison_text(described, redrawn)}

    def _between(self, days: _Days) -> list[Totals]:
        return [part.between(*days) for part in self._parts]

    def _range(self, days: _Days) -> Json:
        is_whole = days.length <= len(self._held) and all(
            map(self._is_whole, range(days.first, days.last + 1))
        )
        return days.described() | {"days": days.length, "is_whole": is_whole}

    def _is_whole(self, day: int) -> bool:
        """Whether there are visits from before it, or its first hour, to after it, or its last."""
        held = self._held
        return (
            day in held
            and (day - 1 in held or held[day].first_start < day * DAY + HOUR)
            and (day + 1 in held or held[day].last_end >= (day + 1) * DAY - HOUR)
        )

    def _comparable(self, kind: str, *periods: Sums) -> set[int]:
        """The ids that mean the same in both periods. Expired sessions keep their old labels."""
        oldest = min(day.oldest_version for sums in periods for day in sums.days.values())
        redrawn = {
            label
            for event in self._description["lineage"]
            if event["kind"] == kind and event["event"] != "continued" and event["version"] > oldest
            for label in (event["id"], *event["related"])
        }
        for sums in periods:
            moved = sum(sums.of(kind, label).sessions for label in redrawn)
            if moved > _MOST_REDRAWN * sums.site.sessions:
                return set()
        return {entry["id"] for entry in self._description[f"{kind}s"]} - redrawn

    @cached_property
    def _usual_days(self) -> Ints:
        """The days that have visits. A stray date must not decide which are the last."""
        if not (counts := sessions_by_day(self._parts)):
            return np.zeros(0, np.int64)
        numbers, sessions = np.array([*counts]), np.array([*counts.values()])
        return np.unique(without_strays(numbers * DAY, sessions) // DAY)

    @cached_property
    def _offered(self) -> list[tuple[Json, _Days]]:
        """The periods that a reader is offered: all, the latest days, and the calendar's."""
        if not (usual := self._usual_days).size:
            return []
        first, last = usual[[0, -1]].tolist()
        offered = [("all", "All", _Days(min(self._held), max(self._held)))]
        offered += [
            ("last", f"Last {length} days", _Days(last - length + 1, last))
            for length in (7, 28)
            if last - first >= length
        ]
        for kind, (around, most) in _CALENDAR.items():
            found, left = list[tuple[str, str, _Days]](), usual
            while len(left) and len(found) < most:
                label, days = around(date.fromordinal(_EPOCH + int(left[-1])))
                found.append((kind, label, days))
                left = left[left < days.first]
            offered += found if len(found) > 1 else []
        return [
            ({"kind": kind, "label": label, "query": _query(kind, it)} | it.described(), it)
            for kind, label, it in offered
        ]


def _query(kind: str, days: _Days) -> str:
    """What asks the page for a period. The latest days move on as the stream does."""
    return {"all": "", "last": f"last={days.length}"}.get(kind, urlencode(days.described()))


def _number(day: date) -> int:
    return day.toordinal() - _EPOCH


def _day_of(day: date) -> tuple[str, _Days]:
    return day_text(str(day)), _Days(_number(day), _number(day))


def _week_of(day: date) -> tuple[str, _Days]:
    monday = day - timedelta(days=day.weekday())
    return f"Week of {day_text(str(monday))}", _Days(_number(monday), _number(monday) + 6)


def _month_of(day: date) -> tuple[str, _Days]:
    first, length = day.replace(day=1), monthrange(day.year, day.month)[1]
    return day_text(str(first)).removeprefix("1 "), _Days(
        _number(first), _number(first) + length - 1
    )


# With how many of each are offered. A saved report grows by some 10 kB for each period.
_CALENDAR = {"month": (_month_of, 12), "week": (_week_of, 8), "day": (_day_of, 14)}
