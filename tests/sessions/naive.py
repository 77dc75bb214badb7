"""The rules of sessions, one event at a time and as plainly as they can be put."""

from typing import NamedTuple

import numpy as np

from streamclust.columns.strings import Strings
from streamclust.formats.catalog.usual import Kind
from streamclust.sessions.clicks import CLICK, Clicks, new_vocabulary


class Hit(NamedTuple):
    time: int
    visitor: str
    page: str = "/"
    event: str = ""
    user: str = ""
    event_id: int = 0
    value: float = 0.0
    kind: Kind = Kind.VIEW
    order: int = 0


def clicks_of(hits):
    vocabulary = new_vocabulary()
    rows = np.zeros(len(hits), CLICK)
    for field in ("time", "event_id", "value", "kind", "order"):
        rows[field] = [getattr(hit, field) for hit in hits]
    for field in ("visitor", "page", "event", "user"):
        rows[field] = vocabulary.add(Strings.of(getattr(hit, field) for hit in hits))
    return Clicks(rows, vocabulary.names)


def split(hits, gap, max_duration):
    """The sessions of a set of hits, each a list in order."""
    sessions = {}
    for hit in sorted(hits):
        own = sessions.setdefault(hit.visitor, [])
        if own and hit.time <= deadline(own[-1], gap, max_duration):
            own[-1].append(hit)
        else:
            own.append([hit])
    return [session for own in sessions.values() for session in own]


def deadline(session, gap, max_duration):
    return min(session[-1].time + gap, session[0].time + max_duration)


def stream(arrivals, partitions, gap, lateness, max_duration):
    """The sessions of `(partition, hit)` pairs in order of arrival.

    A run is a visitor's open hits with no pause over the gap, and how late its last one came.
    """
    newest, runs, closed = [-np.inf] * partitions, [], []
    for partition, hit in arrivals:
        near = [
            run
            for run in runs
            if any(it.visitor == hit.visitor and abs(it.time - hit.time) <= gap for it in run[0])
        ]
        hits = sorted([hit, *(it for run in near for it in run[0])])
        delay = max(min(newest) - lateness - hits[-1].time, 0)
        newest[partition] = max(newest[partition], hit.time)
        pending, runs = [*(run for run in runs if run not in near), (hits, delay)], []
        for hits, delay in pending:
            sessions = split(hits, gap, max_duration)
            now = min(newest) - lateness - delay
            over = [session for session in sessions if deadline(session, gap, max_duration) < now]
            closed += over
            if rest := [it for session in sessions[len(over) :] for it in session]:
                runs.append((rest, delay))
    return closed + [session for hits, _ in runs for session in split(hits, gap, max_duration)]


def outline(session):
    return session[0].visitor, session[0].time, session[-1].time, [hit.page for hit in session]


def outlines(sessions):
    """`outline` of each row of a `Sessions` batch."""
    pages = sessions.page_names.take(sessions.pages).to_list()
    bounds = zip(sessions.page_offsets[:-1], sessions.page_offsets[1:], strict=True)
    return [
        (visitor, int(row["start"]), int(row["end"]), pages[first:last])
        for visitor, row, (first, last) in zip(
            sessions.visitors.to_list(), sessions.rows, bounds, strict=True
        )
    ]
