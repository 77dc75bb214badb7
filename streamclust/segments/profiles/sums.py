"""Reads `Totals`: the sums of each segment and interest over all their days, or day by day."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Floats, Ints
from streamclust.columns.durations import DAY
from streamclust.segments.profiles.cells import Cells, add_rows
from streamclust.segments.profiles.totals import (
    CONVERTED,
    CROSSTAB,
    GROUPINGS,
    SESSIONS,
    STEP,
    TIMELINES,
    VALUE,
    VALUE_SQUARED,
    Day,
    Layout,
    Totals,
    fitting_interval,
)
from streamclust.settings.features import Step

_ROUNDING_ERROR = 1e-4


class Group(NamedTuple):
    """The sums of some sessions. The older of them may lack a trait, or the funnel's steps."""

    sums: Floats  # The columns before `STEP`.
    funnel: Floats  # How many sessions it covers, and then how many reached each step.
    traits: Floats
    measured: Floats  # For each trait, how many sessions its sum is of.

    @property
    def sessions(self) -> int:
        return int(self.sums[SESSIONS])

    @property
    def means(self) -> list[float]:
        means: list[float] = (self.traits.clip(0) / np.maximum(self.measured, 1)).tolist()
        return means


class Sums:
    """Several `Totals` as one, with the means of `traits`, and the funnel over `steps`.

    Unless they are given, the steps are the latest. For days that hardly have those, they are the
    steps that most of the sessions were measured by.
    """

    def __init__(
        self, parts: Sequence[Totals], traits: Sequence[str], steps: tuple[Step, ...] | None = None
    ) -> None:
        self._parts, self.traits = [part for part in parts if part.days], list(traits)
        self.days = held_days(parts)
        self.steps = self._best_steps(parts[-1].steps) if steps is None else steps
        self._groups = {name: self._summed(name) for name in GROUPINGS}
        self._nobody = self._group(np.zeros(self._width))
        bounces = [self.of("bounce", label) for label in (0, 1)]
        self.site, self.typical = Group._make(map(np.add, *bounces, strict=True)), bounces[0]

    def of(self, grouping: str, label: int) -> Group:
        """All zeros if no session had this label."""
        return self._groups[grouping].get(label, self._nobody)

    def labels(self, grouping: str) -> list[int]:
        """Those that some session had."""
        return list(self._groups[grouping])

    def by_day(self, grouping: str, labels: Sequence[int]) -> Floats:
        """For each of `labels` and of `days`, a `Group`'s `sums` and then its `funnel`."""
        days, known = np.array([*self.days], np.int64), np.array(labels, np.int64)
        order, width = np.argsort(known), STEP + 1 + len(self.steps)
        found = np.zeros((len(labels) * len(days), width))
        for layout, cells in self._by_layout(grouping):
            times, own = cells.keys[:, 0], cells.keys[:, 1]
            wanted = np.flatnonzero(np.isin(own, known) & np.isin(times // DAY, days))
            rows = order[np.searchsorted(known[order], own[wanted])] * len(days)
            rows += np.searchsorted(days, times[wanted] // DAY)
            add_rows(found, rows.astype(np.int32), self._aligned(cells.sums[wanted], layout, width))
        return found.reshape(len(labels), len(days), width)

    def by_time(self) -> ByTime:
        tables = {
            kind: _joined([part.tables[name] for part in self._parts], 2)
            for kind, name in TIMELINES.items()
        }
        tables = {kind: it.where(it.sums[:, SESSIONS] > 0) for kind, it in tables.items()}
        ends = tables["segment"].keys[:, 0]
        interval = fitting_interval(ends, max((it.interval for it in self._parts), default=0))
        times = np.unique(ends // interval) * interval
        counts = {}
        for kind, cells in tables.items():
            labels, rows = np.unique(cells.keys[:, 1], return_inverse=True)
            places = rows * len(times) + np.searchsorted(times, cells.keys[:, 0], "right") - 1
            flat = np.bincount(places, cells.sums[:, SESSIONS], len(labels) * len(times))
            table = flat.astype(np.int64).reshape(len(labels), len(times))
            counts[kind] = dict(zip(labels.tolist(), table, strict=True))
        return ByTime(interval, times, counts)

    def crosstab(self, segments: Sequence[int], interests: Sequence[int]) -> list[list[int]]:
        """The sessions with each of these segments and each of these interests."""
        width = len(interests) + 1  # A last row and column take all other labels.
        counts = np.zeros((len(segments) + 1) * width)
        for cells in (part.tables[CROSSTAB] for part in self._parts):
            rows = _places(segments, cells.keys[:, 1])
            columns = _places(interests, cells.keys[:, 2])
            counts += np.bincount(rows * width + columns, cells.sums[:, SESSIONS], len(counts))
        table: list[list[int]] = counts.astype(np.int64).reshape(-1, width)[:-1, :-1].tolist()
        return table

    @property
    def _width(self) -> int:
        return STEP + 1 + len(self.steps) + 2 * len(self.traits)

    def _best_steps(self, latest: tuple[Step, ...]) -> tuple[Step, ...]:
        covered = Counter[tuple[Step, ...]]()
        for layout, cells in self._by_layout("bounce"):
            covered[layout.steps] += int(cells.sums[:, SESSIONS].sum())
        # A few late sessions bring the latest steps to an old day.
        if covered[latest] >= covered.total() / max(len(self.days), 1) / 10:
            return latest
        return max(covered, key=lambda steps: covered[steps] * bool(steps))

    def _by_layout(self, grouping: str) -> Iterator[tuple[Layout, Cells]]:
        for part in self._parts:
            cells = part.tables[grouping]
            for number, layout in part.layouts.items():
                yield layout, cells.where(cells.keys[:, 2] == number)

    def _summed(self, grouping: str) -> dict[int, Group]:
        rows: dict[int, Floats] = {}
        for layout, cells in self._by_layout(grouping):
            labels, places = np.unique(cells.keys[:, 1], return_inverse=True)
            sums = np.zeros((len(labels), cells.sums.shape[1]))
            add_rows(sums, places.astype(np.int32), cells.sums)
            aligned = self._aligned(sums, layout, self._width)
            for label, row in zip(labels.tolist(), aligned, strict=True):
                rows[label] = rows.get(label, 0) + row
        return {label: self._group(row) for label, row in rows.items() if row[SESSIONS]}

    def _aligned(self, sums: Floats, layout: Layout, width: int) -> Floats:
        """Rows of `layout`, as the first `width` columns of a `Group`'s arrays end to end."""
        steps, first_trait = range(STEP, STEP + len(layout.steps)), STEP + len(layout.steps)
        known = {name: column for column, name in enumerate(layout.traits, first_trait)}
        sources = [
            *range(STEP),
            *([SESSIONS, *steps] if layout.steps == self.steps else [-1] * (1 + len(self.steps))),
            *(known.get(name, -1) for name in self.traits),
            *(SESSIONS if name in known else -1 for name in self.traits),
        ][:width]
        aligned = sums.take(sources, axis=1) * (np.array(sources) >= 0)
        # Taking erased sessions back can leave a rounding error where there should be no value.
        is_residue = (aligned[:, CONVERTED] == 0) & (abs(aligned[:, VALUE]) < _ROUNDING_ERROR)
        aligned[is_residue, VALUE : VALUE_SQUARED + 1] = 0
        return np.asarray(aligned)

    def _group(self, row: Floats) -> Group:
        traits = STEP + 1 + len(self.steps)
        measured = traits + len(self.traits)
        return Group(row[:STEP], row[STEP:traits], row[traits:measured], row[measured:])


class ByTime(NamedTuple):
    """How many sessions ended in each interval that has any."""

    interval: int
    times: Ints  # Where each begins, in order.
    counts: dict[str, dict[int, Ints]]  # By "segment" or "interest", and then by label.

    def of(self, kind: str, label: int) -> Ints:
        return self.counts[kind].get(label, np.zeros(len(self.times), np.int64))

    @property
    def site(self) -> Ints:
        return reduce(np.add, self.counts["segment"].values(), np.zeros(len(self.times), np.int64))


def sessions_by_day(parts: Sequence[Totals]) -> dict[int, int]:
    """For each day that has any, in order."""
    cells = _joined([part.tables["bounce"] for part in parts], 3)
    days, places = np.unique(cells.keys[:, 0] // DAY, return_inverse=True)
    counts = np.bincount(places, cells.sums[:, SESSIONS]).astype(np.int64)
    return {day: n for day, n in zip(days.tolist(), counts.tolist(), strict=True) if n}


def held_days(parts: Sequence[Totals]) -> dict[int, Day]:
    """The days that have sessions, in order."""
    return {
        day: reduce(Day.joined, [part.days[day] for part in parts if day in part.days])
        for day in sessions_by_day(parts)
    }


def _joined(tables: list[Cells], key_width: int) -> Cells:
    """The rows of all these tables with only their counts of sessions. A key may come twice."""
    tables = [Cells.empty(key_width), *tables]
    keys, counts = [it.keys for it in tables], [it.sums[:, : SESSIONS + 1] for it in tables]
    return Cells(np.concatenate(keys), np.concatenate(counts))


def _places(listed: Sequence[int], labels: Ints) -> Ints:
    """Where each of `labels` is in `listed`, or else the length of that."""
    # The last place of the look-up table is that of `UNASSIGNED`.
    places = np.full(max([*listed, int(labels.max(initial=0))]) + 2, len(listed))
    places[list(listed)] = np.arange(len(listed))
    return places[labels]
