"""The part of a Model that gives a session its interest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamclust.cluster.mixture.fit import Mixture
from streamclust.columns.arrays import Floats, Ints
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import Vocabulary
from streamclust.segments.labelling.labels import UNASSIGNED
from streamclust.sessions.batch import Sessions
from streamclust.state.encoding import State


@dataclass(frozen=True)
class Interests:
    """A mixture model over pages. It holds their names, so it can be used in any process."""

    ids: Ints  # The lasting id of each of the mixture's interests.
    pages: Strings
    mixture: Mixture  # Its items are the rows of `pages`.

    @staticmethod
    def of(ids: Ints, mixture: Mixture, page_names: Strings) -> Interests:
        pages = page_names.take(mixture.items).compact()
        return Interests(ids, pages, mixture.with_items(np.arange(pages.size, dtype=np.int32)))

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.pages)

    def assign(self, sessions: Sessions) -> tuple[Ints, Floats]:
        """Each session's interest and its probability."""
        pages = sessions.coded_pages(self._vocabulary.find)
        found, probabilities = self.mixture.assign(sessions.page_offsets, pages)
        return np.append(self.ids, UNASSIGNED)[found], probabilities

    def coded(self, vocabulary: Vocabulary) -> Mixture:
        """The mixture with the codes of `vocabulary`, and without the pages that it lacks."""
        return self.mixture.with_items(vocabulary.find(self.pages))

    def to_state(self) -> State:
        return {"ids": self.ids, "pages": self.pages, "mixture": self.mixture.to_state()}

    @staticmethod
    def from_state(state: State) -> Interests:
        return Interests(state["ids"], state["pages"], Mixture.from_state(state["mixture"]))
