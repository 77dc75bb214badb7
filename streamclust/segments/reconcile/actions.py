"""Chooses the events that segments are told apart by, with no settings.

They are those that many visits have and many lack, and that don't repeat each other. An event that
was chosen before stays for as long as it still occurs, so that the segments do.
"""

from collections.abc import Sequence

import numpy as np

from streamclust.columns.arrays import Bools, Codes, Ints
from streamclust.formats.catalog.usual import Kind
from streamclust.segments.labelling.wording import ACTION, UNRANKED, deed_of, rank_of
from streamclust.segments.retained import MIN_VISITORS
from streamclust.sessions.counts import ALL_EVENTS, CATEGORY, Counts
from streamclust.sessions.patterns import fits
from streamclust.settings import Settings

MAX_ACTIONS = 6
_SAMPLE = 30_000
_CANDIDATES = 48  # Only the commonest so many are compared with each other.
_MIN_SESSIONS = 15
# The least and the most of the visits that an event may be in, to be chosen and to stay.
_SHARES, _STAYING_SHARES = (0.015, 0.8), (0.004, 0.95)
# Two events repeat each other if this share of the visits that have either have both.
_OVERLAP, _STAYING_OVERLAP = 0.5, 0.8
_LONGEST_NAME = 80


def choose_actions(
    counts: Counts,
    visitors: Codes,
    converted: Bools,
    visits: Ints,
    before: Sequence[str],
    settings: Settings,
) -> list[str]:
    """The names of the events, judged by the rows `visits` of the first three arguments."""
    if settings.segments.actions != "auto":
        return list(settings.segments.actions)
    visits = visits[:: 1 + len(visits) // _SAMPLE]
    counts = counts.take(visits).compact()
    codes = _candidates(counts, before, settings)
    columns = np.full(counts.names.size, -1, np.int32)
    columns[codes] = np.arange(len(codes))
    happened = counts.of_events(columns, len(codes), np.full(len(visits), ALL_EVENTS)) > 0
    names, shares = counts.names.take(codes).to_list(), happened.sum(axis=0) / max(len(visits), 1)

    weights = settings.segments.features

    def precedence(at: int) -> tuple[bool, bool, int, float, str]:
        """An event that the user weighs comes first, even at 0, so that none repeats it."""
        is_new, evenness = names[at] not in before, shares[at] * (1 - shares[at])
        return ACTION + names[at] not in weights, is_new, rank_of(names[at]), -evenness, names[at]

    chosen: list[int] = []
    for at in sorted(range(len(codes)), key=precedence):
        stays, own = names[at] in before, happened[:, at]
        (least, most), overlap = (
            (_STAYING_SHARES, _STAYING_OVERLAP) if stays else (_SHARES, _OVERLAP)
        )
        is_telling = least <= shares[at] <= most and (stays or own.sum() >= _MIN_SESSIONS)
        is_repeat = any(
            deed_of(names[at]) == deed_of(names[other])
            or _overlap(own, happened[:, other]) > overlap
            for other in chosen
        )
        # An event such as "receipt viewed" is the outcome under another name.
        is_outcome = _overlap(own, converted[visits]) > 0.9
        if not is_telling or is_repeat or is_outcome:
            continue
        # As with a page, a name that so few visitors sent could identify them.
        if len(np.unique(visitors[visits[own]])) >= MIN_VISITORS:
            chosen.append(at)
    wanted = [names[at] for at in chosen if weights.get(ACTION + names[at]) != 0]
    return sorted(wanted[:MAX_ACTIONS], key=lambda name: (rank_of(name), name))


def _candidates(counts: Counts, before: Sequence[str], settings: Settings) -> Ints:
    """The codes of the commonest events that say what a visitor did and are not yet counted."""
    entries, names = counts.entries.compress(counts.entries["kind"] != CATEGORY), counts.names
    sessions = np.bincount(entries["name"], minlength=names.size)
    kinds = np.zeros(names.size, np.int8)
    kinds[entries["name"]] = entries["kind"]
    counted = tuple(name for rule in settings.features.counters.values() for name in rule.event)
    # An action stays beside a counter that came after it, since a segment may rest on it.
    is_counted = fits(names, counted) & ~fits(names, tuple(before))
    is_taken = is_counted | fits(names, settings.features.outcome.event)
    sessions[is_taken | (names.lengths > _LONGEST_NAME)] = 0
    found = []
    for code in np.argsort(-sessions, kind="stable")[: np.count_nonzero(sessions)].tolist():
        name = names.text(code)
        # A tracker sends `view_item` by itself, but it still says what the visitor looked at.
        is_deed = kinds[code] in (Kind.ACTION, Kind.REQUEST) or (
            kinds[code] == Kind.AUTOMATIC and rank_of(name) != UNRANKED
        )
        if is_deed:
            found.append(code)
        if len(found) == _CANDIDATES:
            break
    return np.array(found, np.int64)


def _overlap(one: Bools, other: Bools) -> float:
    return int((one & other).sum()) / max(int((one | other).sum()), 1)
