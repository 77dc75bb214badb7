"""Fits the interests again, and gives each the id that it had before."""

from collections import defaultdict

import numpy as np

from streamclust.cluster.mixture.fit import fit_mixture
from streamclust.cluster.sets import distinct_sets
from streamclust.columns.arrays import Bools, Floats, Ints, Records
from streamclust.columns.vocabulary import MISSING, Vocabulary
from streamclust.segments.labelling.interests import MARK, Interests, PageGroups, without_common
from streamclust.segments.labelling.labels import UNASSIGNED
from streamclust.segments.labelling.sections import Sections
from streamclust.segments.model import Model
from streamclust.segments.reconcile.lineage import Matching, match, overlaps
from streamclust.segments.reconcile.section_fitting import fit_sections
from streamclust.segments.retained import SessionTable
from streamclust.sessions.batch import Sessions
from streamclust.settings.learner import LearnerSettings

MAX_MARKS = 2000
_SAMPLE = 50_000  # The most sessions that sections are fitted to, and that ids are matched by.
_MARKED_PAGES = 5


def refit_interests(
    table: SessionTable, is_learnt: Bools, model: Model, settings: LearnerSettings
) -> tuple[Interests, Matching]:
    """Interests from the rows that `is_learnt` marks.

    They are the site's folders, or else its categories, or else groups of pages viewed together.
    """
    rows, old = np.flatnonzero(is_learnt), model.interests
    sample = table.sessions(rows[:: max(-(-len(rows) // _SAMPLE), 1)])
    count = None if settings.interests.count == "auto" else settings.interests.count
    clusters = _sections(sample, model, count) or _page_groups(table, is_learnt, old, count)
    marks = _marks(clusters, table)

    after, _ = clusters.assign(sample)
    before = old.clusters.assign(sample)[0] if old else np.full_like(after, UNASSIGNED)
    old_ids, remembered = model.ids("interest"), old.marks if old else np.empty(0, MARK)
    shared = overlaps(before, after, np.ones(len(sample)), (len(old_ids), clusters.count))
    # A group of pages that too few visitors saw could not be described, so it gets no id.
    shared[:, np.flatnonzero([not own for own in marks])] = 0
    next_id = model.next_ids["interest"]
    if isinstance(clusters, Sections):
        recalled = _recall(marks, remembered, 0)
        matching = _matched(old_ids, shared, recalled, next_id)
    else:  # Shared sessions are better evidence than marks, which only place the ids left over.
        ids = match("interest", old_ids, shared, next_id).ids
        of_new = [own if label >= next_id else set() for own, label in zip(marks, ids, strict=True)]
        recalled = _recall(of_new, remembered[~np.isin(remembered["id"], ids)], 0.5)
        matching = _matched(old_ids, shared, recalled, next_id)
        # A group may have been blurred for a while before it ends, so it keeps some older marks.
        for own, label in zip(marks, matching.ids, strict=True):
            older = remembered["hash"][remembered["id"] == label].tolist()
            own.update([mark for mark in older if mark not in own][:_MARKED_PAGES])
    named = [label for kind, label in model.given_names if kind == "interest"]
    remembered = _remember(matching.ids, marks, remembered, named)
    return Interests(matching.ids, clusters, remembered), matching


def _sections(sample: Sessions, model: Model, count: int | None) -> Sections | None:
    """Sections of the kind in use, for as long as those serve, and else of the other."""
    old = model.interests
    current: dict[int, str] = {}
    named, were_categories = set(), False
    if old and isinstance(old.clusters, Sections):
        were_categories, keys = old.clusters.are_categories, old.clusters.keys.tolist()
        for key, section in zip(keys, old.clusters.key_sections.tolist(), strict=True):
            current[key] = old.clusters.titles[section]
            if ("interest", int(old.ids[section])) in model.given_names:
                named.add(key)
    same = fit_sections(sample, current, named, count, are_categories=were_categories)
    return same or fit_sections(sample, {}, (), count, are_categories=not were_categories)


def _page_groups(
    table: SessionTable, is_learnt: Bools, old: Interests | None, count: int | None
) -> PageGroups:
    pages = without_common(table.pages, table.page_names)
    pages[~np.repeat(is_learnt, np.diff(table.page_offsets))] = MISSING
    sets, _ = distinct_sets(table.page_offsets, pages)
    start = old.online(Vocabulary(table.page_names)) if old else None
    return PageGroups.of(fit_mixture(sets, count, start=start), table.page_names)


def _marks(clusters: Sections | PageGroups, table: SessionTable) -> list[set[int]]:
    """The hashes by which each cluster is known: of its folders, or of its most typical pages."""
    if isinstance(clusters, Sections):
        keys, sections = clusters.keys, clusters.key_sections
        return [set(keys[sections == at].tolist()) for at in range(clusters.count)]
    hashes, counts = clusters.pages.hashes(), clusters.mixture.counts
    is_public = np.isin(hashes, table.page_names.hashes()[table.public_pages()])
    scores = counts**2 * (is_public / np.maximum(counts.sum(axis=1), 1e-9))[:, None]
    marks = []
    for score in scores.T:
        best = np.argsort(-score, kind="stable")[:_MARKED_PAGES]
        marks.append(set(hashes[best[score[best] > score.max() / 10]].tolist()))
    return marks


def _recall(marks: list[set[int]], remembered: Records, least_share: float) -> dict[int, int]:
    """Pair remembered ids with clusters that share more than `least_share` of their marks."""
    known = defaultdict(set)
    for label, mark in remembered.tolist():
        known[label].add(mark)
    pairs = [
        (common, label, cluster)
        for label, theirs in known.items()
        for cluster, own in enumerate(marks)
        if (common := len(own & theirs)) > least_share * len(own)
    ]
    recalled: dict[int, int] = {}
    for _, label, cluster in sorted(pairs, key=lambda pair: -pair[0]):
        if label not in recalled and cluster not in recalled.values():
            recalled[label] = cluster
    return recalled


def _matched(old_ids: Ints, shared: Floats, recalled: dict[int, int], next_id: int) -> Matching:
    """`match`, with each recalled id given so large an overlap that it goes to its cluster."""
    returning = [label for label in recalled if label not in old_ids]
    ids = [*old_ids.tolist(), *returning]
    shared = np.insert(shared, [len(old_ids)] * len(returning), 0, axis=0)
    for label, cluster in recalled.items():
        row = ids.index(label)
        shared[row, cluster] += max(shared[row].sum(), shared[:, cluster].sum()) + 1
    matching = match("interest", np.array(ids, np.int64), shared, next_id)
    events = [it._replace(event="restored") if it.id in returning else it for it in matching.events]
    return matching._replace(events=events)


def _remember(ids: Ints, marks: list[set[int]], earlier: Records, named: list[int]) -> Records:
    """The marks of the living ids, then of those that have ended. Named ones are forgotten last."""
    pairs = zip(ids.tolist(), marks, strict=True)
    living = [(label, mark) for label, own in pairs if label != UNASSIGNED for mark in sorted(own)]
    ended = earlier[~np.isin(earlier["id"], ids)]
    ended = ended[np.argsort(~np.isin(ended["id"], named), kind="stable")]
    return np.concatenate([np.array(living, MARK), ended])[:MAX_MARKS]
