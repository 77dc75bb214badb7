"""Sums over labelled sessions, from which every figure of a profile is worked out.

They take the same room however many sessions are added, so they can follow a whole sessions file
from night to night as well as the retained sessions.
"""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Floats, Ints, Records
from streamclust.columns.durations import DAY, HOUR, MINUTE
from streamclust.columns.jit import kernel
from streamclust.segments.labelling.labels import UNASSIGNED, Labelled
from streamclust.segments.labelling.traits import Traits
from streamclust.sessions.batch import slices
from streamclust.sessions.clicks import DEVICES
from streamclust.sessions.features import BOUNCE, PAGES
from streamclust.state.encoding import State

# The columns of `Groups.sums`. Those of the devices begin at `DEVICE`, and the traits' at `TRAIT`.
SESSIONS, VIEWS, CONVERTED, VALUE, VALUE_SQUARED, DEVICE = range(6)
TRAIT = DEVICE + len(DEVICES)

# Time is counted in the shortest step that leaves at most `MAX_STEPS` with a session in them. Each
# step is a multiple of the one before, so the counts can move on to it. After a day they double.
MAX_STEPS = 500
_STEPS = (MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 6 * HOUR, DAY)


class Groups(NamedTuple):
    """The sums for one way of dividing the sessions. Row `id - UNASSIGNED` is of the label `id`."""

    sums: Floats
    unmeasured: Floats  # For each trait, how many of the sessions came before it was chosen.
    by_time: Ints  # How many sessions ended in each of `Totals.times`.

    @staticmethod
    def empty() -> Groups:
        return Groups(np.zeros((1, TRAIT)), np.zeros((1, 0)), np.zeros((1, 0), int))

    def of(self, label: int) -> Groups:
        """The one row of a label, which is all zeros if no session had it."""
        return self.together(slice(label - UNASSIGNED, label - UNASSIGNED + 1))

    def together(self, rows: slice = slice(None)) -> Groups:
        """The sum of these rows, which are by default those of all the sessions."""
        return Groups._make(table[rows].sum(axis=0) for table in self)

    def labels(self) -> list[int]:
        """Those that some session had."""
        return [row + UNASSIGNED for row in np.flatnonzero(self.sums[:, SESSIONS]).tolist()]


@dataclass
class Totals:
    """Sessions are added one after another, so no sum depends on how they were cut into batches."""

    trait_names: list[str] = field(default_factory=list)
    first_start: int = np.iinfo(np.int64).max
    last_end: int = np.iinfo(np.int64).min
    step: int = _STEPS[0]
    times: Ints = field(default_factory=lambda: np.zeros(0, int))  # Where each step starts, sorted.
    segments: Groups = field(default_factory=Groups.empty)
    interests: Groups = field(default_factory=Groups.empty)
    bounces: Groups = field(default_factory=Groups.empty)  # A bounce has label 1, and the rest 0.
    crosstab: Ints = field(default_factory=lambda: np.zeros((1, 1), int))  # Segments by interests.

    @property
    def sessions(self) -> int:
        return int(self.bounces.sums[:, SESSIONS].sum())

    def add_labelled(self, labelled: Labelled, traits: Traits) -> None:
        sessions, labels, _ = labelled
        features = traits.features_of(sessions)
        self.add(sessions.rows, features, labels["segment"], labels["interest"], traits)

    def add(
        self, rows: Records, features: NDArray[Any], segments: Ints, interests: Ints, traits: Traits
    ) -> None:
        """Add sessions with these ids and `traits.features_of`. From now on the means are its."""
        if list(traits.weights) != self.trait_names:
            self._change_traits(list(traits.weights))
        for part in slices(len(rows)):
            plain = traits.plain(rows[part], features[part])
            labels = segments[part], interests[part], features[part, BOUNCE]
            places = [label.astype(np.int64) - UNASSIGNED for label in labels]
            self._add(np.require(rows[part], None, ["C", "W"]), features[part], plain, places)

    def _add(
        self, rows: Records, features: NDArray[Any], plain: Floats, places: list[Ints]
    ) -> None:
        self.first_start = min(self.first_start, int(rows["start"].min()))
        self.last_end = max(self.last_end, int(rows["end"].max()))
        steps, views = self._steps_of(rows["end"]), features[:, PAGES].astype(np.float64)
        self._groups = [
            Groups(*(_grown(table, int(own.max()) + 1, 0) for table in groups))
            for groups, own in zip(self._groups, places, strict=True)
        ]
        for groups, own in zip(self._groups, places, strict=True):
            _add_up(rows, views, plain, own, steps, groups.sums, groups.by_time)
        self.crosstab = _grown(self.crosstab, len(self.segments.sums), len(self.interests.sums))
        cells = np.ravel_multi_index(places[:2], self.crosstab.shape)
        self.crosstab += np.bincount(cells, minlength=self.crosstab.size).reshape(
            self.crosstab.shape
        )

    @property
    def _groups(self) -> list[Groups]:
        return [self.segments, self.interests, self.bounces]

    @_groups.setter
    def _groups(self, groups: list[Groups]) -> None:
        self.segments, self.interests, self.bounces = groups

    def _steps_of(self, ends: Ints) -> Ints:
        """Make room for these times, and give each one's place in `times`."""
        times = np.union1d(self.times, ends // self.step * self.step)
        if len(times) > len(self.times):
            while len(times) > MAX_STEPS:
                self.step = next((step for step in _STEPS if step > self.step), 2 * self.step)
                times = np.unique(times // self.step * self.step)
            moved = np.searchsorted(times, self.times, "right") - 1
            self.times = times
            self._groups = [
                groups._replace(by_time=regrouped(groups.by_time, moved, len(times)))
                for groups in self._groups
            ]
        return np.searchsorted(self.times, ends, "right") - 1

    def _change_traits(self, names: list[str]) -> None:
        """A new trait can't be measured in the sessions so far, so its mean will leave them out."""
        kept = [name for name in names if name in self.trait_names]
        old, new = (np.array([*map(it.index, kept)], int) for it in (self.trait_names, names))

        def changed(groups: Groups) -> Groups:
            sums = np.pad(groups.sums[:, :TRAIT], ((0, 0), (0, len(names))))
            unmeasured = np.repeat(groups.sums[:, [SESSIONS]], len(names), axis=1)
            sums[:, TRAIT + new] = groups.sums[:, TRAIT + old]
            unmeasured[:, new] = groups.unmeasured[:, old]
            return Groups(sums, unmeasured, groups.by_time)

        self.trait_names, self._groups = names, [*map(changed, self._groups)]

    def means(self, group: Groups) -> dict[str, float]:
        """The mean of each trait in one row of `Groups`."""
        means = group.sums[TRAIT:] / np.maximum(group.sums[SESSIONS] - group.unmeasured, 1)
        return dict(zip(self.trait_names, means.tolist(), strict=True))

    def to_state(self) -> State:
        return deepcopy(vars(self))

    @staticmethod
    def from_state(state: State) -> Totals:
        totals = Totals(**deepcopy(state))
        totals._groups = [Groups(*tables) for tables in totals._groups]
        return totals


def regrouped(by_time: Ints, columns: Ints, count: int) -> Ints:
    """A table of `count` columns, in which each of `by_time` is added to the one `columns` names.

    >>> regrouped(np.array([[1, 2, 4]]), np.array([0, 2, 2]), 3).tolist()
    [[1, 0, 6]]
    """
    table = np.zeros((len(by_time), count), np.int64)
    np.add.at(table.T, columns, by_time.T)
    return table


def _grown(table: NDArray[Any], rows: int, columns: int) -> NDArray[Any]:
    """The table, with zeros added if it has fewer rows or columns than these."""
    lacks = max(rows - table.shape[0], 0), max(columns - table.shape[1], 0)
    return np.pad(table, [(0, lack) for lack in lacks]) if any(lacks) else table


@kernel
def _add_up(
    rows: Records,
    views: Floats,
    plain: Floats,
    places: Ints,
    steps: Ints,
    sums: Floats,
    by_time: Ints,
) -> None:
    """Add each session to its row, `places[at]`, of `sums` and of `by_time`."""
    for at in range(len(rows)):
        place, value = places[at], min(max(rows[at]["value"], -1e15), 1e15)
        by_time[place, steps[at]] += 1
        sums[place, SESSIONS] += 1
        sums[place, VIEWS] += views[at]
        sums[place, CONVERTED] += rows[at]["converted"]
        sums[place, VALUE] += value
        sums[place, VALUE_SQUARED] += value * value
        sums[place, DEVICE + rows[at]["device"]] += 1
        for trait in range(plain.shape[1]):
            sums[place, TRAIT + trait] += plain[at, trait]
