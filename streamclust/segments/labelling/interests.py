"""The part of a Model that gives a session its interest."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from streamclust.cluster.mixture.fit import Mixture
from streamclust.columns.arrays import Codes, Floats, Ints, Records
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import MISSING, Vocabulary, by_first_use
from streamclust.segments.labelling.folders import Folders
from streamclust.segments.labelling.labels import UNASSIGNED
from streamclust.segments.labelling.sections import Sections, Views
from streamclust.sessions.recount import Measured
from streamclust.state.encoding import State

MIN_PROBABILITY = 0.25  # A weaker guess is no label.

# What an interest is known by when it comes back: the hash of its folder, or of a page of its own.
MARK = np.dtype([("id", np.int64), ("hash", np.uint64)])


@dataclass(frozen=True, eq=False)
class PageGroups:
    """Interests that are pages viewed together, for a site that has no sections.

    It holds the pages' names, so it can be used in any process.
    """

    pages: Strings
    mixture: Mixture  # Its items are the rows of `pages`.

    @staticmethod
    def of(mixture: Mixture, page_names: Strings) -> PageGroups:
        pages = page_names.take(mixture.items).compact()
        return PageGroups(pages, mixture.with_items(np.arange(pages.size, dtype=np.int32)))

    @property
    def count(self) -> int:
        return self.mixture.count

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.pages)

    def assign(self, sessions: Measured) -> tuple[Codes, Floats]:
        """The likeliest group of each session and its probability."""
        offsets, pages, names = Views.of(sessions)
        return self.mixture.assign(offsets, self._vocabulary.find(names)[pages])

    def coded(self, vocabulary: Vocabulary) -> Mixture:
        """The mixture with the codes of `vocabulary`, and without the pages that it lacks."""
        return self.mixture.with_items(vocabulary.find(self.pages))

    def to_state(self) -> State:
        return {"pages": self.pages, "mixture": self.mixture.to_state()}


@dataclass(frozen=True, eq=False)
class Interests:
    """Clusters of either kind, with their lasting ids."""

    ids: Ints  # Of each cluster, or `UNASSIGNED` for one that is no interest.
    clusters: Sections | PageGroups
    marks: Records  # Of `MARK`, for these ids and then for some that have ended, newest first.

    @property
    def titles(self) -> dict[int, str]:
        """The name of each section by its id. Groups of pages are named when they are described."""
        if isinstance(self.clusters, PageGroups):
            return {}
        return dict(zip(self.ids.tolist(), self.clusters.titles, strict=True))

    @property
    def page_count(self) -> int:
        """How many pages it knows."""
        return self.clusters.pages.size

    @cached_property
    def _ids_or_none(self) -> Ints:
        return np.append(self.ids, UNASSIGNED)

    def clusters_with(self, ids: Ints) -> Ints:
        """The cluster that has each of these ids, or -1 for `UNASSIGNED`."""
        by_id = np.empty(self.ids.max(initial=0) + 2, np.int64)
        by_id[self.ids] = np.arange(len(self.ids))
        by_id[UNASSIGNED] = -1
        return by_id[ids]

    def assign(self, sessions: Measured) -> tuple[Ints, Floats]:
        """Each session's interest and its probability."""
        found, probabilities = self.clusters.assign(sessions)
        is_sure = (probabilities >= MIN_PROBABILITY) & (self._ids_or_none[found] != UNASSIGNED)
        return np.where(is_sure, self._ids_or_none[found], UNASSIGNED), probabilities * is_sure

    def online(self, pages: Vocabulary) -> Mixture | None:
        """The mixture to go on learning from, if any. Sections place a new page by its folder."""
        return self.clusters.coded(pages) if isinstance(self.clusters, PageGroups) else None

    def with_mixture(self, mixture: Mixture, page_names: Strings) -> Self:
        return replace(self, clusters=PageGroups.of(mixture, page_names))

    def limited_to(self, pages: Vocabulary, categories: Strings) -> Self:
        """The same interests, with no mention of any other page or category."""
        if isinstance(self.clusters, PageGroups):
            return self.with_mixture(self.clusters.coded(pages), pages.names)
        names = categories if self.clusters.are_categories else pages.names
        return replace(self, clusters=self.clusters.limited_to(names))

    def uncached(self) -> Self:
        """A copy without the tables that labelling has cached, which are several times its size."""
        if isinstance(self.clusters, Sections):
            return self
        return replace(
            self, clusters=replace(self.clusters, mixture=replace(self.clusters.mixture))
        )

    def to_state(self) -> State:
        return {"ids": self.ids, "marks": self.marks, **self.clusters.to_state()}

    @staticmethod
    def from_state(state: State) -> Interests:
        rest = {key: value for key, value in state.items() if key not in ("ids", "marks")}
        if "mixture" in rest:
            groups = PageGroups(rest["pages"], Mixture.from_state(rest["mixture"]))
            return Interests(state["ids"], groups, state["marks"])
        return Interests(state["ids"], Sections(**rest), state["marks"])


def without_common(pages: Codes, names: Strings) -> Codes:
    """The codes, with `MISSING` in place of the pages that everyone passes."""
    renumbered, used = by_first_use(pages, names.size)
    is_common = Folders.of(names.take(used)).is_common
    return np.where(is_common[renumbered], np.int32(MISSING), pages)
