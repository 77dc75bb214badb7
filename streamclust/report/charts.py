"""What the page's charts show. `static/charts.js` draws them, and takes all its words from here."""

import itertools
import math
import random
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from streamclust.report.wording import amount, count, day, moment, sentence

type Json = Mapping[str, Any]

COLOURS = 12  # The classes `c0` to `c11` of the style sheet.
_TIME_LABELS = 4
_DAY_SECONDS = 86_400
_STEP_NAMES = {60: "minute", 3600: "hour", _DAY_SECONDS: "day"}
_ROUND_VALUES = {
    "s": (0, 10, 60, 300, 1800, 7200, 86_400),
    "%": (0, 0.25, 0.5, 0.75, 1),
    "": (0, 1, 2, 5, 10, 20, 50, 100, 1000, 10_000, 100_000),
}


class Sizes(NamedTuple):
    """The visits of each segment in each step of time."""

    axes: Json
    segments: list[int | None]
    steps: list[tuple[str, list[str]]]  # When each begins, and its counts.


class Dots(NamedTuple):
    """One segment's visits on the map. Positions are from 0 to 100."""

    segment: int | None
    points: list[tuple[float, float]]
    middle: tuple[float, float]
    medians: tuple[str, str]


class Map(NamedTuple):
    axes: Json
    series: list[Dots]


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


def sizes_over_time(timeline: Json) -> Sizes | None:
    sizes = {it["id"]: it["sessions"] for it in timeline["segments"] if any(it["sessions"])}
    if not sizes:
        return None
    most, seconds = max(map(max, sizes.values())), timeline["step_seconds"]
    rung = _round_up(most / 5)
    top = rung * math.ceil(most / rung)
    times = [*map(moment if seconds < _DAY_SECONDS else day, timeline["start"])]
    step = _STEP_NAMES.get(seconds) or amount(seconds, "s")
    labelled = [*enumerate(times)][:: math.ceil(len(times) / _TIME_LABELS)]
    axes = {
        "x": _axis("Time (UTC)", max(len(times) - 1, 1), labelled),
        "y": _axis(f"Visits per {step}", top, [(n, count(n)) for n in range(0, top + 1, rung)]),
    }
    counts = ([*map(count, each)] for each in zip(*sizes.values(), strict=True))
    return Sizes(axes, [*sizes], [*zip(times, counts, strict=True)])


def scatter(sample: Json, features: Sequence[Json]) -> Map | None:
    """A dot for each session, on the two features that tell the segments apart best."""
    described = {it["feature"]: (it["feature"], it["label"], it["unit"]) for it in features}
    columns = zip(sample["features"], zip(*sample["points"], strict=True), strict=False)
    varying = tuple((*described[name], values) for name, values in columns if len(set(values)) > 1)
    return _map(varying, tuple(sample["segments"])) if len(varying) > 1 else None


@lru_cache(1)  # Choosing the axes is slow, and the sample changes only with the Model.
def _map(
    columns: tuple[tuple[str, str, str, tuple[float, ...]], ...], segments: tuple[int | None, ...]
) -> Map:
    rows = defaultdict(list)
    for row, segment in enumerate(segments):
        rows[segment].append(row)
    across, up = _most_telling([_Axis(*column) for column in columns], list(rows.values()))
    series = []
    for segment, members in rows.items():
        xs, ys = ([round(axis.positions[row], 1) for row in members] for axis in (across, up))
        middle = statistics.median_low(xs), statistics.median_low(ys)
        medians = across.median(members), up.median(members)
        series.append(Dots(segment, [*zip(xs, ys, strict=True)], middle, medians))
    axes = {"x": _axis(across.title, 100, across.ticks), "y": _axis(up.title, 100, up.ticks)}
    return Map(axes, series)


def _axis(title: str, end: float, ticks: Sequence[tuple[float, str]]) -> Json:
    return {"title": title, "end": end, "ticks": ticks}


class _Axis:
    """One feature as an axis of the scatter plot. It is logarithmic, except for shares.

    Whole numbers are jittered a little, or their dots would pile up.
    """

    def __init__(self, feature: str, label: str, unit: str, values: Sequence[float]) -> None:
        self.title, self._unit, self._values = sentence(label), unit, values
        self.variety = len(set(values))
        blur = 0.3 if all(value == round(value) for value in values) and not self._unit else 0
        self.piled = 0 if blur else values.count(statistics.mode(values)) / len(values)
        noise = random.Random(feature)
        scaled = [self._scale(value + noise.uniform(-blur, blur)) for value in values]
        low, high = min(scaled), max(scaled)

        def place(value: float) -> float:
            return 4 + 92 * (value - low) / (high - low)

        self.positions = [place(value) for value in scaled]
        ticks = ((place(self._scale(value)), amount(value, unit)) for value in _ROUND_VALUES[unit])
        self.ticks = [(round(at, 1), text) for at, text in ticks if 0 <= at <= 100]

    def median(self, rows: Sequence[int]) -> str:
        return amount(statistics.median(self._values[row] for row in rows), self._unit)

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
