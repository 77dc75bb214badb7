"""The geometry of the page's charts, in percent of the plot, from its top left corner.

The marks are SVG that stretches to any width. Labels are HTML, so they keep their size.
"""

import itertools
import math
import random
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from streamclust.report.wording import amount, count, moment

type Json = Mapping[str, Any]

COLOURS = 12  # The classes `c0` to `c11` of the style sheet.
_TIME_LABELS = 4
_ROUND_VALUES = {
    "s": (0, 10, 60, 300, 1800, 7200, 86_400),
    "%": (0, 0.25, 0.5, 0.75, 1),
    "": (0, 1, 2, 5, 10, 20, 50, 100, 1000, 10_000, 100_000),
}


class AxisTick(NamedTuple):
    position: float
    label: str


class Series(NamedTuple):
    segment: int | None
    path: str
    middle: tuple[float, float] | None = None  # Where its label goes.


class Chart(NamedTuple):
    series: list[Series]
    x_ticks: list[AxisTick]
    y_ticks: list[AxisTick]
    x_title: str
    y_title: str


def colours(ids: Sequence[int]) -> dict[int, str]:
    """A colour for each id, which stays when others come and go.

    >>> colours([13, 1, 2])
    {1: 'c1', 2: 'c2', 13: 'c3'}
    """
    chosen: dict[int, str] = {}
    for segment in sorted(ids):
        choices = [f"c{(segment + step) % COLOURS}" for step in range(COLOURS)]
        chosen[segment] = next((c for c in choices if c not in chosen.values()), choices[0])
    return chosen


def sizes_over_time(timeline: Json) -> Chart | None:
    """Stacked columns, one for each step of time."""
    sizes = [segment["sessions"] for segment in timeline["segments"]]
    totals = [sum(step) for step in zip(*sizes, strict=True)]
    if not any(totals):
        return None
    rung = _round_up(max(totals) / 5)
    top = rung * math.ceil(max(totals) / rung)
    width = 100 / len(totals)
    floors = [100.0] * len(totals)
    series = []
    for segment in timeline["segments"]:
        boxes = []
        for step, sessions in enumerate(segment["sessions"]):
            if height := 100 * sessions / top:
                floors[step] -= height
                corner = f"M{(step + 0.06) * width:.2f} {floors[step]:.2f}"
                boxes.append(f"{corner}h{0.88 * width:.2f}v{height:.2f}h{-0.88 * width:.2f}z")
        series.append(Series(segment["id"], "".join(boxes)))
    labelled = range(0, len(totals), math.ceil(len(totals) / _TIME_LABELS))
    return Chart(
        series,
        [AxisTick(step * width, moment(timeline["start"][step])) for step in labelled],
        [AxisTick(100 - 100 * value / top, count(value)) for value in range(0, top + 1, rung)],
        x_title="Time (UTC)",
        y_title=f"Visits per {amount(timeline['step_seconds'], 's').removeprefix('1 ')}",
    )


def scatter(sample: Json, features: Sequence[Json]) -> Chart | None:
    """A dot for each session, on the two features that tell the segments apart best."""
    described = {feature["feature"]: feature for feature in features}
    columns = zip(sample["features"], zip(*sample["points"], strict=True), strict=False)
    axes = [_Axis(described[name], values) for name, values in columns if len(set(values)) > 1]
    if len(axes) < 2:
        return None
    rows = defaultdict(list)
    for row, segment in enumerate(sample["segments"]):
        rows[segment].append(row)
    across, up = _most_telling(axes, list(rows.values()))
    series = []
    for segment, members in rows.items():
        xs = [across.positions[row] for row in members]
        ys = [100 - up.positions[row] for row in members]
        dots = "".join(f"M{x:.1f} {y:.1f}h0" for x, y in zip(xs, ys, strict=True))
        series.append(Series(segment, dots, (statistics.median(xs), statistics.median(ys))))
    y_ticks = [AxisTick(100 - position, label) for position, label in up.ticks]
    return Chart(series, across.ticks, y_ticks, across.title, up.title)


class _Axis:
    """One feature as an axis of the scatter plot. It is logarithmic, except for shares.

    Whole numbers are jittered a little, or their dots would pile up.
    """

    def __init__(self, feature: Json, values: Sequence[float]) -> None:
        self.title, self._unit = feature["label"], feature["unit"]
        self.variety = len(set(values))
        blur = 0.3 if all(value == round(value) for value in values) and not self._unit else 0
        self.piled = 0 if blur else values.count(statistics.mode(values)) / len(values)
        noise = random.Random(feature["feature"])
        scaled = [self._scale(value + noise.uniform(-blur, blur)) for value in values]
        low, high = min(scaled), max(scaled)

        def place(value: float) -> float:
            return 4 + 92 * (value - low) / (high - low)

        self.positions = [place(value) for value in scaled]
        ticks = (
            AxisTick(place(self._scale(value)), amount(value, self._unit))
            for value in _ROUND_VALUES[self._unit]
        )
        self.ticks = [tick for tick in ticks if 0 <= tick.position <= 100]

    def _scale(self, value: float) -> float:
        return value if self._unit == "%" else math.asinh(value / (10 if self._unit else 1))


def _most_telling(axes: Sequence[_Axis], groups: Sequence[Sequence[int]]) -> tuple[_Axis, _Axis]:
    """The two axes that separate the groups of rows best, without saying the same thing."""

    def separation(axis: _Axis) -> float:
        """The share of the variance that lies between segments, less if values are often equal."""
        mean = statistics.fmean(axis.positions)
        between = sum(
            len(rows) * (statistics.fmean(axis.positions[row] for row in rows) - mean) ** 2
            for rows in groups
        )
        total = sum((position - mean) ** 2 for position in axis.positions)
        return between / total * (1 - axis.piled) * min(1, axis.variety / 20)

    separations = {axis: separation(axis) for axis in axes}

    def merit(pair: tuple[_Axis, _Axis]) -> float:
        overlap = statistics.correlation(pair[0].positions, pair[1].positions) ** 2
        return separations[pair[0]] * separations[pair[1]] * (1 - overlap)

    return max(itertools.combinations(axes, 2), key=merit)


def _round_up(value: float) -> int:
    """
    >>> _round_up(0.2), _round_up(130), _round_up(5001)
    (1, 200, 10000)
    """
    rounds = (first * 10**zeros for zeros in itertools.count() for first in (1, 2, 5))
    return int(next(number for number in rounds if number >= value))
