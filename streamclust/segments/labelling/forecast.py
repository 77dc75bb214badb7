"""Estimates the segment that an open session will end in, from how sessions like it ended."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamclust.cluster.cftree import CFTree
from streamclust.cluster.nearest import Nearest
from streamclust.columns.arrays import Floats, Ints, Records
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import MISSING, Vocabulary
from streamclust.segments.labelling.behaviour import Behaviour
from streamclust.sessions.batch import EARLY_EVENTS, Sessions
from streamclust.sessions.features import non_bounces
from streamclust.state.encoding import State

STAGES = np.array((1, *EARLY_EVENTS))  # A session's stage is the last such event count it reached.

_REGIONS = 32
_MAX_ENTRY_PAGES = 1000
_MIN_ENTRIES = 5
_STAGE_SAMPLE = 16_384
# Counts are smoothed towards a coarser estimate, which weighs as much as this many sessions.
_REGION_PRIOR = 10.0
_ENTRY_PRIOR = 30.0


@dataclass(frozen=True)
class Forecast:
    """The chance of each way to end: in each cluster of a `Behaviour`, or unassigned.

    Past sessions are counted in cells. A cell is a stage, the cluster that the session would get if
    it ended there, and a region of the space. The entry page then tilts a cell's chances, with less
    effect the more events the session has had.
    """

    regions: Floats  # Their centres.
    cells: Ints  # The cells that had any sessions, ascending. `_cells` numbers them.
    cell_chances: Floats
    coarse_chances: Floats  # By stage and by cluster now, for any other cell.
    entry_pages: Strings
    entry_tilts: Floats  # For each page, how many times likelier it makes each outcome.

    @staticmethod
    def fit(behaviour: Behaviour, sessions: Sessions, clusters: Ints) -> Forecast:
        """Learn from closed sessions, and the clusters that they ended in."""
        count = len(behaviour.ids) + 1
        members, stages = _stages_reached(sessions)
        features = behaviour.space.traits.with_action_columns(
            sessions.early[members, stages - 1],  # Unused at the first stage.
            sessions.counts.take(members),
            STAGES[stages],
        )
        placed, points = _points(behaviour, sessions.rows.take(members), features, stages)
        tree = CFTree(points.shape[1], max_leaves=_REGIONS)
        tree.insert(points[:: 1 + len(members) // 4096])
        regions = tree.leaves.means
        cells = _cells(behaviour, Nearest(regions), stages, placed, points)
        outcomes = clusters[members] % count
        seen = _tally(cells // _REGIONS, len(STAGES) * count, outcomes, count)
        coarse = _chances(seen, np.tile(np.eye(count), (len(STAGES), 1)), 1.0)
        cells, places = np.unique(cells, return_inverse=True)
        seen = _tally(places, len(cells), outcomes, count)
        fine = _chances(seen, coarse[cells // _REGIONS], _REGION_PRIOR)
        return Forecast(regions, cells, fine, coarse, *_entry_tilts(sessions, clusters, count))

    @cached_property
    def _nearest(self) -> Nearest:
        return Nearest(self.regions)

    @cached_property
    def _entries(self) -> Vocabulary:
        return Vocabulary(self.entry_pages)

    def predict(self, behaviour: Behaviour, sessions: Sessions) -> tuple[Ints, Floats]:
        """The likeliest cluster of each open session, and its chance."""
        stages = np.searchsorted(STAGES, sessions.rows["events"], side="right") - 1
        features = behaviour.space.traits.features_of(sessions)
        placed, points = _points(behaviour, sessions.rows, features, stages)
        cells = _cells(behaviour, self._nearest, stages, placed, points)
        places = np.searchsorted(self.cells[:-1], cells)
        seen = self.cells[places] == cells
        chances = self.coarse_chances[cells // _REGIONS]
        chances[seen] = self.cell_chances[places[seen]]

        viewers = np.flatnonzero(np.diff(sessions.page_offsets))
        first_pages = sessions.page_names.take(sessions.pages[sessions.page_offsets[viewers]])
        entries = self._entries.find(first_pages)
        viewers, entries = viewers[entries != MISSING], entries[entries != MISSING]
        chances[viewers] *= self.entry_tilts[entries] ** (1 / STAGES[stages[viewers], None])
        best = chances.argmax(axis=1)
        confidence = chances.max(axis=1) / chances.sum(axis=1)
        return np.where(best == len(behaviour.ids), -1, best), confidence

    def limited_to(self, pages: Vocabulary) -> Forecast:
        known = pages.find(self.entry_pages) != MISSING
        entry_pages = self.entry_pages.take(known).compact()
        return replace(self, entry_pages=entry_pages, entry_tilts=self.entry_tilts[known])

    def to_state(self) -> State:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


def _points(
    behaviour: Behaviour, rows: Records, features: NDArray[Any], stages: Ints
) -> tuple[Ints, Floats]:
    """Which sessions are past the first stage and no bounces so far, and their points."""
    placed = non_bounces(features)
    placed = placed[stages[placed] > 0]
    return placed, behaviour.space.points(rows, features, placed)


def _stages_reached(sessions: Sessions) -> tuple[Ints, Ints]:
    """Pairs of a session and a stage that it reached, with the newest sessions of each stage."""
    reached = [np.flatnonzero(sessions.rows["events"] >= events) for events in STAGES]
    reached = [rows[-_STAGE_SAMPLE:] for rows in reached]
    return np.concatenate(reached), np.repeat(np.arange(len(STAGES)), list(map(len, reached)))


def _cells(
    behaviour: Behaviour, regions: Nearest, stages: Ints, placed: Ints, points: Floats
) -> Ints:
    """For each session, one number that combines its stage, its cluster now and its region.

    Only the `placed` sessions have `points`. The others count as bounces in the first region.
    """
    count = len(behaviour.ids) + 1
    cells = (stages * count + behaviour.bounce) * _REGIONS
    coarse = stages[placed] * count + behaviour.clusters(points) % count
    cells[placed] = coarse * _REGIONS + regions.find(points).clip(0)
    return cells


def _entry_tilts(sessions: Sessions, clusters: Ints, count: int) -> tuple[Strings, Floats]:
    """The common entry pages, and how many times likelier each makes each way to end."""
    viewers = np.flatnonzero(np.diff(sessions.page_offsets))
    entries = sessions.pages[sessions.page_offsets[viewers]]
    pages, places, sizes = np.unique(entries, return_inverse=True, return_counts=True)
    seen = _tally(places, len(pages), clusters[viewers] % count, count)
    common = np.argsort(-sizes, kind="stable")[:_MAX_ENTRY_PAGES]
    common = common[sizes[common] >= _MIN_ENTRIES]
    overall = (seen.sum(axis=0) + 0.01) / (len(viewers) + 0.01 * count)
    tilts = _chances(seen[common], overall, _ENTRY_PRIOR) / overall
    return sessions.page_names.take(pages[common]).compact(), tilts


def _tally(groups: Ints, group_count: int, outcomes: Ints, count: int) -> Ints:
    return np.bincount(groups * count + outcomes, minlength=group_count * count).reshape(-1, count)


def _chances(seen: Ints, expected: Floats, belief: float) -> Floats:
    """Each row of counts as shares, smoothed with `belief` sessions' worth of `expected`."""
    chances: Floats = (seen + belief * expected) / (seen.sum(axis=1, keepdims=True) + belief)
    return chances
