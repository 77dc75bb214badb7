"""Interests that are sections of the site: folders of its pages, or of its categories."""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamclust.cluster.mixture.multinomials import MAX_LENGTH, WEIGHT_BY_LENGTH
from streamclust.cluster.sets import as_sequences
from streamclust.columns.arrays import Codes, Floats, Hashes, Ints, first_at_least, offsets_of
from streamclust.columns.jit import kernel
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import by_first_use
from streamclust.segments.labelling.folders import Folders
from streamclust.sessions.counts import CATEGORY
from streamclust.sessions.recount import Measured
from streamclust.state.encoding import State

NO_SECTION = -1


class Views(NamedTuple):
    """The pages or the categories of each session. Here, both are called pages."""

    offsets: Ints
    pages: Codes  # Rows of `names`.
    names: Strings  # Only those in use, in order of first use.

    @staticmethod
    def of(sessions: Measured, *, are_categories: bool = False) -> Views:
        offsets, pages, names = sessions.page_offsets, sessions.pages, sessions.page_names
        if are_categories:
            offsets, entries, names = sessions.counts
            is_category = entries["kind"] == CATEGORY
            offsets = offsets_of(is_category.view(np.int8))[offsets]
            pages = entries["name"][is_category]
        offsets, pages = as_sequences(offsets, pages)
        pages, used = by_first_use(pages, names.size)
        return Views(offsets, pages, names.take(used))


class Places(NamedTuple):
    """What `Sections` makes of each of some pages."""

    sections: Codes  # The one that it lies in, or `NO_SECTION`.
    rows: Codes  # Of `Sections.log_shares`, or -1 if it is neither known nor in a section.


class Reading(NamedTuple):
    """What `Sections.read` found."""

    sections: Codes  # Of each session, or `NO_SECTION`.
    probabilities: Floats
    counts: Floats  # As `Sections.log_shares`: the views that fell to each section, if wanted.
    sizes: Floats  # The sessions that fell to each section, weighted as their views are.


@dataclass(frozen=True, eq=False)
class Sections:
    """A mixture of multinomials in which a session can only be of a section that it visited.

    So an interest always means what its name says. All the session's pages, in any section or in
    none, help to decide among those. Pages are held as hashes, so the only text is the titles.
    """

    are_categories: bool
    titles: list[str]  # Of each section. One that an erasure left without pages has an empty one.
    keys: Hashes  # Sorted keys of `Folders`. A page is in the deepest of these that it lies under.
    key_sections: Codes  # The section of each key. Folders of the same name may share one.
    pages: Hashes  # Sorted: the pages with a row of their own in `log_shares`.
    page_sections: Codes  # The section that each of those lies in, or `NO_SECTION`.
    # [page, section]: the page's share of the views of that section's sessions. The rows of
    # `pages` are followed by one for each section, which stands for all its other pages.
    log_shares: NDArray[np.float32]
    log_priors: Floats

    @property
    def count(self) -> int:
        return len(self.titles)

    def assign(self, sessions: Measured) -> tuple[Codes, Floats]:
        """The likeliest section of each session and its probability."""
        views = Views.of(sessions, are_categories=self.are_categories)
        return self.read(views, self.places(views.names), with_counts=False)[:2]

    def places(self, names: Strings) -> Places:
        """Where these pages are. Only the names that it doesn't know have to be taken apart."""
        places = _known_places(self.pages, self.page_sections, names.hashes())
        unknown = np.flatnonzero(places.rows < 0)
        if len(unknown):
            folders = Folders.of(names.take(unknown), are_categories=self.are_categories)
            homes = places.sections[unknown] = self.sections_of(folders)
            places.rows[unknown] = np.where(homes == NO_SECTION, -1, len(self.pages) + homes)
        return places

    def read(self, views: Views, places: Places, *, with_counts: bool) -> Reading:
        """Label sessions. `places` are those of `views.names`."""
        count, shape = len(views.offsets) - 1, self.log_shares.shape if with_counts else (0, 0)
        reading = Reading(
            np.full(count, NO_SECTION, np.int32),
            np.zeros(count),
            np.zeros(shape),
            np.zeros(self.count),
        )
        _read(views, places, self.log_shares, self.log_priors, reading)
        return reading

    def sections_of(self, folders: Folders) -> Codes:
        """The section that each page lies in, or `NO_SECTION`."""
        return _deepest(folders.keys, self.keys, self.key_sections)

    def limited_to(self, names: Strings) -> Self:
        """The same sections, knowing only these pages, and without the titles of empty ones."""
        folders = Folders.of(names, are_categories=self.are_categories)
        left = set(self.key_sections[np.isin(self.keys, folders.keys)].tolist())
        is_kept = np.isin(self.pages, names.hashes())
        return replace(
            self,
            titles=[title if at in left else "" for at, title in enumerate(self.titles)],
            pages=self.pages[is_kept],
            page_sections=self.page_sections[is_kept],
            log_shares=self.log_shares[np.append(is_kept, np.ones(self.count, np.bool_))],
        )

    def to_state(self) -> State:
        return {field.name: getattr(self, field.name) for field in fields(self)}


@kernel
def _deepest(paths: Hashes, keys: Hashes, key_sections: Codes) -> Codes:
    found = np.full(len(paths), NO_SECTION, np.int32)
    for row in range(len(paths)):
        for key in paths[row]:
            at = first_at_least(keys, key) if key else len(keys)
            if at < len(keys) and keys[at] == key:
                found[row] = key_sections[at]
    return found


@kernel
def _known_places(known: Hashes, sections: Codes, pages: Hashes) -> Places:
    places = Places(np.full(len(pages), NO_SECTION, np.int32), np.full(len(pages), -1, np.int32))
    for page in range(len(pages)):
        at = first_at_least(known, pages[page])
        if at < len(known) and known[at] == pages[page]:
            places.sections[page], places.rows[page] = sections[at], at
    return places


@kernel
def _read(
    views: Views,
    places: Places,
    log_shares: NDArray[np.float32],
    log_priors: Floats,
    reading: Reading,
) -> None:
    """Fill `reading`, from the first distinct pages of each session."""
    homes, rows = places
    page_seen_in, section_seen_in = np.full(len(rows), -1), np.full(len(log_priors), -1)
    seen, visited = np.empty(MAX_LENGTH, np.int32), np.empty(MAX_LENGTH, np.int32)
    odds = np.empty(MAX_LENGTH)
    for session in range(len(reading.sections)):
        length = choices = 0
        for at in range(views.offsets[session], views.offsets[session + 1]):
            page = views.pages[at]
            if rows[page] < 0 or page_seen_in[page] == session or length == MAX_LENGTH:
                continue
            page_seen_in[page], seen[length], length = session, rows[page], length + 1
            if homes[page] != NO_SECTION and section_seen_in[homes[page]] != session:
                section_seen_in[homes[page]], visited[choices] = session, homes[page]
                choices += 1
        if not choices:
            continue
        best, total = 0, 0.0
        for choice in range(choices):
            odds[choice] = log_priors[visited[choice]]  # As a logarithm, until all are known.
            for at in range(length):
                odds[choice] += log_shares[seen[at], visited[choice]]
            best = choice if odds[choice] > odds[best] else best
        highest = odds[best]
        for choice in range(choices):
            odds[choice] = np.exp(odds[choice] - highest)
            total += odds[choice]
        reading.sections[session], reading.probabilities[session] = visited[best], 1 / total
        for choice in range(choices if len(reading.counts) else 0):
            weight = odds[choice] / total * WEIGHT_BY_LENGTH[length]
            reading.sizes[visited[choice]] += weight
            for at in range(length):
                reading.counts[seen[at], visited[choice]] += weight
