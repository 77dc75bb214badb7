"""The retained sessions: compact columns that only grow, with their graph and their visitors."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamclust.cluster.graph.jaccard import JaccardGraph, Nodes
from streamclust.cluster.graph.unionfind import find
from streamclust.columns.arrays import (
    Bools,
    Bytes,
    Codes,
    Ints,
    Records,
    as_bytes,
    grown,
    offsets_of,
    ranges,
)
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.scan import i64
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import MISSING, Frozen, Vocabulary, by_first_use, code_of
from streamclust.segments.labelling.labels import UNASSIGNED, Relabelled, lasting_ids
from streamclust.sessions.batch import EARLY_EVENTS, SESSION, Sessions, session_ids
from streamclust.sessions.counts import Counts
from streamclust.sessions.erasures import Erasures
from streamclust.sessions.features import widened
from streamclust.sessions.steps import Steps
from streamclust.state.encoding import State

EARLY_SESSIONS = 32_768  # Only this many of the last sessions keep their early features.
# A page that fewer visitors saw could identify them. Two may be one person's phone and laptop.
MIN_VISITORS = 3
NEWER = -2  # In place of a component: the visitor's last session is newer than what is being read.

type LastSessions = tuple[Frozen, Codes, Records, Codes, Codes, Ints]


class SessionTable(NamedTuple):
    """The retained sessions at one moment. Nothing here ever changes.

    Rows are in the order in which they were learnt, so a late session follows newer ones.
    """

    rows: Records  # Of `SESSION`.
    features: NDArray[np.float32]
    serials: Ints  # How many sessions were learnt before each.
    visitors: Codes
    users: Codes
    nodes: Codes  # Each session's node in the similarity graph.
    erased: Bools  # Erased sessions are hidden until the next reconcile removes them.
    page_offsets: Ints
    pages: Codes
    early: NDArray[np.float32]  # As `Sessions.early`, but only for the last rows.
    visitor_names: Strings
    user_names: Strings
    page_names: Strings
    count_offsets: Ints  # This and the next two are `counts`.
    count_entries: Records
    count_names: Strings
    step_offsets: Ints  # This and the next are `steps`.
    step_entries: Records

    @property
    def counts(self) -> Counts:
        return Counts(self.count_offsets, self.count_entries, self.count_names)

    @property
    def steps(self) -> Steps:
        return Steps(self.step_offsets, self.step_entries)

    @property
    def size(self) -> int:
        return len(self.rows)

    @staticmethod
    def empty(width: int) -> SessionTable:
        codes, names = np.empty(0, np.int32), Strings.blank(0)
        return SessionTable(
            np.empty(0, SESSION),
            np.empty((0, width), np.float32),
            np.empty(0, np.int64),
            *(codes, codes, codes),
            np.empty(0, np.bool_),
            np.zeros(1, np.int64),
            codes,
            np.empty((0, len(EARLY_EVENTS), width), np.float32),
            *(names, names, names),
            *Counts.empty(),
            *Steps.unknown(),
        )

    def sessions(self, chosen: Ints, *, early: bool = False) -> Sessions:
        """Unless `early` is set, they are as from `Sessions.without_early`."""
        rows, (offsets, pages) = self.rows.take(chosen), self._pages_of(chosen)
        return Sessions(
            rows=rows,
            visitors=self.visitor_names.take(self.visitors[chosen]),
            users=self.user_names.take(self.users[chosen]),
            features=widened(self.features.take(chosen, axis=0), rows),
            early=self._early_of(chosen) if early else np.empty((len(rows), 0, 0), np.float32),
            page_offsets=offsets,
            pages=pages,
            page_names=self.page_names,
            counts=self.counts.take(chosen),
            steps=self.steps.take(chosen) if early else Steps.unknown(len(rows)),
        )

    def public_pages(self) -> Bools:
        """For each of `page_names`, whether enough visitors saw it for a summary to name it."""
        sessions = self.visitors, self.erased, self.page_offsets, self.pages
        return _seen_by_several(*sessions, self.page_names.size)

    def first(self, count: int) -> SessionTable:
        """The table as it was with `count` rows, except for `erased`, `early` and unused names."""
        columns = {name: getattr(self, name)[:count] for name in _PER_SESSION}
        return self._replace(
            **columns,
            page_offsets=self.page_offsets[: count + 1],
            pages=self.pages[: self.page_offsets[count]],
            count_offsets=self.count_offsets[: count + 1],
            count_entries=self.count_entries[: self.count_offsets[count]],
            step_offsets=self.step_offsets[: count + 1],
            step_entries=self.step_entries[: self.step_offsets[count]],
        )

    def only(self, kept: Ints, nodes: Nodes) -> tuple[SessionTable, Nodes]:
        """The table and the graph of the `kept` rows, without the names that no longer occur."""
        offsets, pages = self._pages_of(kept)
        pages, used_pages = by_first_use(pages, self.page_names.size)
        visitors, used_visitors = by_first_use(self.visitors[kept], self.visitor_names.size)
        users, used_users = by_first_use(self.users[kept], self.user_names.size)
        nodes, session_nodes = nodes.retain(self.nodes[kept])
        new_codes = np.empty(self.page_names.size, np.int32)
        new_codes[used_pages] = np.arange(len(used_pages))
        counts, steps = self.counts.take(kept).compact(), self.steps.take(kept)
        table = SessionTable(
            rows=_taken(self.rows, kept),
            features=_taken(self.features, kept),
            serials=_taken(self.serials, kept),
            visitors=visitors,
            users=users,
            nodes=session_nodes,
            erased=np.zeros(len(kept), np.bool_),
            page_offsets=offsets,
            pages=pages,
            early=self._early_of(kept),
            visitor_names=self.visitor_names.take(used_visitors),
            user_names=self.user_names.take(used_users),
            page_names=self.page_names.take(used_pages),
            count_offsets=counts.offsets,
            count_entries=counts.entries,
            count_names=counts.names,
            step_offsets=steps.offsets,
            step_entries=steps.entries,
        )
        return table, nodes.renumbered(new_codes)

    def _pages_of(self, chosen: Ints) -> tuple[Ints, Codes]:
        starts, ends = self.page_offsets[chosen], self.page_offsets[chosen + 1]
        if _is_run(chosen):
            return np.append(starts, ends[-1]) - starts[0], self.pages[starts[0] : ends[-1]]
        return offsets_of(ends - starts), self.pages[ranges(starts, ends)]

    def _early_of(self, chosen: Ints) -> NDArray[np.float32]:
        """The early features of those chosen rows that still have them: the table's last."""
        places = chosen - (self.size - len(self.early))
        return self.early.take(places[places >= 0], axis=0)


def newest(ends: Ints, count: int) -> Bools:
    """Which are the `count` latest of these times. Of equal ones, the later rows are taken.

    >>> newest(np.array([5, 9, 5, 1]), 2).tolist()
    [False, True, True, False]
    """
    if not 0 < count < len(ends):
        return np.full(len(ends), count > 0)
    ends = np.ascontiguousarray(ends)
    cutoff = np.partition(ends, -count)[-count]
    chosen: Bools = ends > cutoff
    chosen[np.flatnonzero(ends == cutoff)[np.count_nonzero(chosen) - count :]] = True
    return chosen


def _is_run(rows: Ints) -> bool:
    return bool(len(rows) and (np.diff(rows) == 1).all())


def _taken(column: NDArray[Any], rows: Ints) -> NDArray[Any]:
    """Some rows of a column: a view if possible, so that a reconcile does not hold it twice."""
    return column[rows[0] : rows[-1] + 1] if _is_run(rows) else column.take(rows, axis=0)


_PER_SESSION = SessionTable._fields[: SessionTable._fields.index("page_offsets")]
_RAGGED = "page_offsets", "pages", "count_offsets", "count_entries", "step_offsets", "step_entries"


class Retained:
    """The learner's sessions, with their graph and the labels that they were last given.

    Sessions are only ever added. To remove some, a reconcile builds a new `Retained`.
    """

    def __init__(self, table: SessionTable, graph: JaccardGraph) -> None:
        self.graph = graph
        self.pages = Vocabulary(table.page_names)
        self._count_names = Vocabulary(table.count_names)
        self._visitors = Vocabulary(table.visitor_names)
        self._users = Vocabulary(table.user_names)
        self._buffers: dict[str, NDArray[Any]] = {}  # The table's columns, with room to grow.
        self.table = self._with_names(table)
        self._labels = np.full((table.size, 2), UNASSIGNED, np.int32)
        self._last_row = np.empty(0, np.int32)  # By visitor, the session that ended last.
        self._index(0)

    def __len__(self) -> int:
        return self.table.size

    @property
    def labels(self) -> Codes:
        """The `lasting_ids` that the visitors' records have for the sessions. It may be written."""
        self._labels = grown(self._labels, len(self), UNASSIGNED)
        return self._labels[: len(self)]

    def add(self, sessions: Sessions, serials: Ints, *, join: bool = True) -> Ints:
        """Append sessions, and return their components."""
        table, first = self.table, len(self)
        pages = sessions.coded_pages(self.pages.add)
        nodes, components = self.graph.add(sessions.page_offsets, pages, serials, join=join)
        added = {
            "rows": sessions.rows,
            "features": sessions.features,
            "serials": serials,
            "visitors": self._visitors.add(sessions.visitors),
            "users": self._users.add(sessions.users),
            "nodes": nodes,
            "erased": np.zeros(len(sessions), np.bool_),
            "page_offsets": sessions.page_offsets[1:] + len(table.pages),
            "pages": pages,
            "count_offsets": sessions.counts.offsets[1:] + len(table.count_entries),
            "count_entries": sessions.counts.coded(self._count_names.add),
            "step_offsets": sessions.steps.offsets[1:] + len(table.step_entries),
            "step_entries": sessions.steps.entries,
            "early": sessions.early[-EARLY_SESSIONS:],
        }
        table = table._replace(**{name: self._extend(name, new) for name, new in added.items()})
        self.table = self._with_names(table)
        self._index(first)
        return components

    def relabel(self, labels: Records, first: int = 0) -> Relabelled:
        """Give the sessions from the row `first` on new labels. Returns those that differ."""
        table, before, after = self.table, self.labels[first:][: len(labels)], lasting_ids(labels)
        differs = before.view(np.int64).ravel() != after.view(np.int64).ravel()
        differs |= after[:, 0] == UNASSIGNED  # Its reason may have changed, from having no Model.
        rows = np.flatnonzero(differs & ~table.erased[first:][: len(labels)])
        visitors = table.visitor_names.take(table.visitors[first + rows])
        starts = table.rows["start"][first + rows]
        changed = Relabelled(visitors, starts, before.take(rows, axis=0), labels.take(rows))
        before[:] = after
        return changed

    def components(self, visitors: Strings, ids: Strings) -> Ints:
        """The component of each visitor's last retained session, if that has this session id."""
        starts, found = _last_of_each(self.last_sessions(), visitors)
        return np.where(session_ids(visitors, starts).hashes() == ids.hashes(), found, UNASSIGNED)

    def last_sessions(self, *, frozen: bool = False) -> LastSessions:
        """For `last_session`. If `frozen`, components that merge later do not show in it."""
        table, (parents, ids) = self.table, self.graph.links
        parents = parents.copy() if frozen else parents
        return self._visitors.frozen, self._last_row, table.rows, table.nodes, parents, ids

    def make_room(self) -> None:
        """Grow the buffers now, so that the next `add` does not copy them while look-ups wait."""
        for name in (*_PER_SESSION, *_RAGGED):
            length = len(getattr(self.table, name))
            self.table = self.table._replace(**{name: self._buffer(name, length + 1)[:length]})
        self.graph.make_room()

    def _buffer(self, name: str, length: int) -> Any:
        """An array of at least `length` rows that begins with the column."""
        column = getattr(self.table, name)
        if len(self._buffers.setdefault(name, column)) < length:
            buffer = self._buffers[name] = np.empty((2 * length, *column.shape[1:]), column.dtype)
            as_bytes(buffer[: len(column)])[:] = as_bytes(column)
        return self._buffers[name]

    def _extend(self, name: str, added: NDArray[Any]) -> Any:
        column = getattr(self.table, name)
        length = len(column) + len(added)
        buffer = self._buffer(name, length)
        if added.dtype.names:
            as_bytes(buffer[len(column) : length])[:] = as_bytes(added)
        else:
            buffer[len(column) : length] = added
        dropped = max(length - EARLY_SESSIONS, 0) if name == "early" else 0
        self._buffers[name] = buffer[dropped:]
        return buffer[dropped:length]

    def _index(self, first: int) -> None:
        self._last_row = grown(self._last_row, self._visitors.size, -1)
        _note_last_rows(self.table.rows, self.table.visitors, first, self._last_row)

    def _with_names(self, table: SessionTable) -> SessionTable:
        return table._replace(
            visitor_names=self._visitors.names,
            user_names=self._users.names,
            page_names=self.pages.names,
            count_names=self._count_names.names,
        )

    def erase(self, erasures: Erasures) -> None:
        """Hide the erased sessions. Erasing a user also erases the visitors who logged in as it."""
        table = self.table
        starts = table.rows["start"]
        cutoffs = erasures.cutoffs(table.visitor_names)
        of_users = erasures.cutoffs(table.user_names)[table.users]
        logins = np.flatnonzero(starts <= of_users)
        np.maximum.at(cutoffs, table.visitors[logins], of_users[logins])
        self.hide(np.flatnonzero(starts <= cutoffs[table.visitors]))

    def hide(self, rows: Ints) -> None:
        if self.table.erased[rows].all():
            return
        erased = self.table.erased.copy()
        erased[rows] = True
        self._buffers.pop("erased", None)
        self.table = self.table._replace(erased=erased)

    def to_state(self) -> State:
        labels = self.labels.copy()
        return {"table": self.table._asdict(), "graph": self.graph.to_state(), "labels": labels}

    @staticmethod
    def from_state(state: State, threshold: float) -> Retained:
        graph = state["graph"]
        if graph["threshold"] != threshold:
            graph = {**graph, "threshold": threshold, "roots": np.full_like(graph["roots"], -1)}
        retained = Retained(SessionTable(**state["table"]), JaccardGraph.from_state(graph))
        retained.labels[:] = state["labels"]
        return retained


@kernel
def _note_last_rows(rows: Records, visitors: Codes, first: int, last_row: Codes) -> None:
    for row in range(first, len(rows)):
        last = last_row[visitors[row]]
        if last < 0 or rows[last]["end"] <= rows[row]["end"]:
            last_row[visitors[row]] = row


@kernel
def _seen_by_several(
    visitors: Codes, erased: Bools, offsets: Ints, pages: Codes, page_count: int
) -> Bools:
    seen_by = np.full((page_count, MIN_VISITORS), -1, np.int32)  # Each page's first visitors.
    for row in range(len(visitors)):
        for at in range(offsets[row], offsets[row] if erased[row] else offsets[row + 1]):
            page, place = pages[at], 0
            if seen_by[page, -1] < 0:
                while seen_by[page, place] >= 0 and seen_by[page, place] != visitors[row]:
                    place += 1
                seen_by[page, place] = visitors[row]
    return seen_by[:, -1] >= 0


@inlined
def last_session(sessions: LastSessions, names: Bytes, first: int, last: int) -> tuple[int, int]:
    """The start and the component of the last session of the visitor `names[first:last]`."""
    visitors, last_row, rows, nodes, parents, ids = sessions
    code = code_of(visitors, names, first, last)
    if code == MISSING:
        return 0, UNASSIGNED
    row = last_row[code]
    if row >= len(rows):
        return 0, NEWER
    return rows[row]["start"], UNASSIGNED if nodes[row] < 0 else ids[find(parents, i64(nodes[row]))]


@kernel
def _last_of_each(sessions: LastSessions, visitors: Strings) -> tuple[Ints, Ints]:
    names, first, last = visitors
    starts, components = np.empty(len(first), np.int64), np.empty(len(first), np.int64)
    for row in range(len(first)):
        starts[row], components[row] = last_session(sessions, names, first[row], last[row])
    return starts, components
