"""Reads the learner for look-ups, exports and metrics. Nothing here changes it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamclust.cluster.mixture.fit import MAX_PAGES
from streamclust.columns.arrays import Codes, Ints, ranges
from streamclust.segments.daily_totals import HeldTotals
from streamclust.segments.labelling.labels import UNASSIGNED, Labelled
from streamclust.segments.learner import Learner
from streamclust.segments.model import Model
from streamclust.segments.retained import SessionTable
from streamclust.sessions.batch import slices

_BATCH_SESSIONS = 1 << 16


class Component(NamedTuple):
    id: int  # Its current id, which may differ from the one that was asked for.
    sessions: int
    pages: list[str]  # Its commonest set of pages, less those that too few visitors saw.


class Stats(NamedTuple):
    retained: int
    leaves: int
    components: int
    largest_component: int
    reconciles: int
    failed_reconciles: int
    drifts: int
    agreement: float | None
    segment_sizes: dict[int, int]
    interest_sizes: dict[int, int]
    unassigned: int
    unsampled: int
    counted_sizes: Counter[int]  # By segment, of all the sessions in the daily totals.
    caps: dict[str, tuple[int, int]]  # How much of each is used, and its limit.


@dataclass(frozen=True)
class RetainedView:
    """The retained sessions at one moment. It may be read while the learner goes on."""

    model: Model
    table: SessionTable
    components: Ints
    labels: Codes  # Those that the daily totals and the visitors' records have, as `lasting_ids`.
    latest: Model  # The learner's, whose reconcile gave the `labels`.

    def batches(self) -> Iterator[Labelled]:
        shown = np.flatnonzero(~self.table.erased)
        for part in slices(len(shown), _BATCH_SESSIONS):
            sessions = self.table.sessions(shown[part])
            labels = self.model.label(sessions)
            # A Model that was learnt online would move a few sessions that all other figures have
            # elsewhere. But the Model of an earlier reconcile may not know the latest ids.
            if self.model.profile is self.latest.profile:
                labels["segment"], labels["interest"] = self.labels[shown[part]].T
            yield Labelled(sessions, labels, self.components[shown[part]])


def retained_view(learner: Learner) -> RetainedView:
    retained, model = learner.retained, learner.model
    components = retained.graph.components(retained.table.nodes)
    return RetainedView(model, retained.table, components, retained.labels.copy(), model)


def held_totals(learner: Learner) -> HeldTotals:
    return learner.daily.held(learner.retained)


def find_component(learner: Learner, component: int) -> Component | None:
    """An id from before a merge finds the component that it is now part of."""
    graph = learner.retained.graph
    (today,) = graph.resolve(np.array([min(max(component, -1), 2**62)]))
    if today == UNASSIGNED:
        return None
    sets, ids, roots = graph.nodes
    commonest = np.argmax(sets.weights * (ids[roots] == today), keepdims=True)
    pages = sets.items[ranges(sets.offsets[commonest], sets.offsets[commonest + 1])]
    table = learner.retained.table
    names = table.page_names.take(pages[table.public_pages()[pages]]).to_list()
    return Component(int(today), int(graph.sizes(np.array([today]))[0]), names)


def stats(learner: Learner) -> Stats:
    model, progress, settings = learner.model, learner.progress, learner.rules.settings
    graph, leaves = learner.retained.graph, len(learner.online.tree or ())
    return Stats(
        retained=len(learner.retained),
        leaves=leaves,
        components=graph.count,
        largest_component=graph.largest,
        reconciles=progress.reconciles,
        failed_reconciles=progress.failed_reconciles,
        drifts=progress.drifts,
        agreement=model.profile["agreement"],
        segment_sizes={n: progress.sizes["segment"][n] for n in model.names("segment")},
        interest_sizes={n: progress.sizes["interest"][n] for n in model.names("interest")},
        unassigned=progress.sizes["segment"][UNASSIGNED],
        unsampled=progress.unsampled,
        counted_sizes=learner.daily.segment_sizes(learner.retained),
        caps={
            "retained_sessions": (len(learner.retained), settings.retention.sessions),
            "leaves": (leaves, settings.segments.max_leaves),
            "interest_pages": (model.interests.page_count if model.interests else 0, MAX_PAGES),
        },
    )
