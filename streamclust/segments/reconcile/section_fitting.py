"""Chooses a site's sections, and learns which pages the visits to each one view."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Ints
from streamclust.columns.vocabulary import Vocabulary
from streamclust.segments.labelling.folders import Folders
from streamclust.segments.labelling.sections import NO_SECTION, Sections, Views
from streamclust.segments.profiles.interest_names import section_titles
from streamclust.segments.reconcile.folder_tree import (
    STAYING,
    Node,
    Viewers,
    candidates,
    grow_tree,
)
from streamclust.segments.retained import MIN_VISITORS
from streamclust.sessions.batch import Sessions

MAX_SECTIONS = 40
_MAX_PAGES = 4000  # The rest count as any other page of their section.
_ROUNDS = 2  # Of EM. More predict no better, and let a section drift from its own pages.
_SMOOTHING, _SMOOTHING_SHARE = 5.0, 0.001  # Extra views for each section, spread as the site's are.

# The share of the labelled sessions that a new section must win.
_MIN_FOLDER_SHARE, _MIN_PAGE_SHARE = 0.002, 0.005
# The share of the sessions that folders or categories must cover: at first, and to stay in use.
_FOLDER_COVERAGE, _CATEGORY_COVERAGE = (0.5, 0.3), (0.25, 0.1)
_COVERAGE_KEPT = 0.8  # A set number of sections must label this much of what all of them would.

type _Section = list[Node]  # The first gives it its name.


class _Sample(NamedTuple):
    views: Views
    folders: Folders
    known: Ints  # The pages that get a row of their own, in the order of their hashes.
    are_categories: bool


def fit_sections(
    sessions: Sessions,
    current: Mapping[int, str],
    named: Collection[int],
    count: int | None,
    *,
    are_categories: bool,
) -> Sections | None:
    """The sections of the sessions' pages or categories, or `None` if those make no useful ones.

    `current` has the title of each key that is a section now, and `named` the keys to which a user
    has given a name. If `count` is set, there must be so many.
    """
    views = Views.of(sessions, are_categories=are_categories)
    if not len(views.pages):
        return None
    folders = Folders.of(views.names, are_categories=are_categories)
    viewers = Viewers.of(views, Vocabulary().add(sessions.visitors))
    root = grow_tree(viewers, folders, named)
    nodes = candidates(root, current, named)
    sample = _Sample(views, folders, _known_pages(views, folders, viewers), are_categories)
    if not _are_useful(sample, nodes, are_in_use=bool(current)):
        return None

    def need(section: _Section) -> float:
        keys = [node.key for node in section]
        if any(key in named for key in keys):
            return 1e-9
        is_folder = are_categories or any(node.is_folder for node in section)
        share = _MIN_FOLDER_SHARE if is_folder else _MIN_PAGE_SHARE
        return share * (STAYING if any(key in current for key in keys) else 1)

    sections = _with_namesakes(nodes)
    fitted, sizes = _fitted(sample, sections)
    labelled = sizes.sum()
    while True:  # What a dropped section held goes to others, and so changes every size.
        merit = sizes / sizes.sum() / np.array([*map(need, sections)])
        best = np.argsort(-merit, kind="stable")[: np.count_nonzero(merit >= 1)]
        kept = best[: count or MAX_SECTIONS]
        if len(kept) < (count or 2):
            return None
        if len(kept) == len(sections):
            break
        sections = [sections[at] for at in kept[np.argsort(-sizes[kept], kind="stable")]]
        fitted, sizes = _fitted(sample, sections)
    if count and sizes.sum() < _COVERAGE_KEPT * labelled:
        return None
    before = [next((current[n.key] for n in it if n.key in current), "") for it in sections]
    return replace(fitted, titles=section_titles([_trail(it[0]) for it in sections], before))


def _known_pages(views: Views, folders: Folders, viewers: Viewers) -> Ints:
    seen_by = viewers.by_place(np.arange(views.names.size), views.names.size) * ~folders.is_common
    popular = np.argsort(-seen_by, kind="stable")[:_MAX_PAGES]
    known = popular[seen_by[popular] >= MIN_VISITORS]
    return known[np.argsort(views.names.take(known).hashes())]


def _are_useful(sample: _Sample, nodes: list[Node], *, are_in_use: bool) -> bool:
    """Whether enough sessions fall in folders. Single pages as sections would group nothing."""
    views, folders, _, are_categories = sample
    keys = [node.key for node in nodes if node.is_folder or are_categories]
    sessions = np.repeat(np.arange(len(views.offsets) - 1), np.diff(views.offsets))
    is_inside = np.isin(folders.keys, np.array(keys, np.uint64)).any(axis=1)
    inside, topical = (
        np.count_nonzero(np.bincount(sessions[pages[views.pages]]))
        for pages in (is_inside, ~folders.is_common)
    )
    if are_categories:
        enough = _CATEGORY_COVERAGE[are_in_use] * (len(views.offsets) - 1)
    else:
        enough = _FOLDER_COVERAGE[are_in_use] * float(topical)
    return len(keys) >= 2 and bool(inside >= enough)


def _with_namesakes(nodes: list[Node]) -> list[_Section]:
    """A section for each node, except that "/gifts/mugs" joins a "/mugs" at the top of the site."""
    sections = {node: [node] for node in nodes}
    tops = {node.word: node for node in nodes if node.is_top}
    for node in nodes:
        if not node.is_top and node.parent and node.parent.is_top and node.word in tops:
            sections[tops[node.word]] += sections.pop(node)
    return [*sections.values()]


def _trail(node: Node) -> list[str]:
    """The spellings of the folders from the top of the site down to a node."""
    above = [] if node.parent is None or node.is_top else _trail(node.parent)
    return [*above, node.spelling]


def _fitted(sample: _Sample, sections: list[_Section]) -> tuple[Sections, Ints]:
    """The sections without titles, and how many sessions each labels.

    EM starts from a vote in which each page doubles the odds of its section.
    """
    views, folders, known, are_categories = sample
    owners = sorted((node.key, at) for at, section in enumerate(sections) for node in section)
    keys, key_sections = zip(*owners, strict=True)
    count = len(sections)
    votes = np.log(2) * np.eye(count + 1, count, dtype=np.float32)
    fitted = Sections(
        are_categories=are_categories,
        titles=[""] * count,
        keys=np.array(keys, np.uint64),
        key_sections=np.array(key_sections, np.int32),
        pages=views.names.take(known).hashes(),
        page_sections=np.empty(0, np.int32),
        log_shares=votes,
        log_priors=np.zeros(count),
    )
    fitted = replace(fitted, page_sections=fitted.sections_of(folders)[known])
    homes = np.append(fitted.page_sections, np.arange(count))
    fitted = replace(fitted, log_shares=votes[homes].astype(np.float32))
    places = fitted.places(views.names)
    for _ in range(_ROUNDS):
        _, _, counts, sizes = fitted.read(views, places, with_counts=True)
        site = counts.sum(axis=1, keepdims=True) + 0.01
        counts += site / site.sum() * (_SMOOTHING + _SMOOTHING_SHARE * site.sum())
        # A section's unseen pages are likeliest in its own visits, even if it has had none so far.
        counts[len(known) :] += np.eye(count)
        log_shares = np.log(counts / counts.sum(axis=0)).astype(np.float32)
        fitted = replace(fitted, log_shares=log_shares, log_priors=np.log(sizes + 1))
    found = fitted.read(views, places, with_counts=False).sections
    return fitted, np.bincount(found[found != NO_SECTION], minlength=count)
