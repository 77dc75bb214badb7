"""The record that sums up a visitor's closed sessions, and outlasts them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Codes, Floats, Ints, Records, as_bytes, grown
from streamclust.columns.durations import DAY
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import Vocabulary, by_first_use
from streamclust.segments.labelling.labels import REASONS, UNASSIGNED, Relabelled
from streamclust.sessions.batch import Sessions
from streamclust.settings.features import BUILT_IN
from streamclust.state.encoding import State
from streamclust.visitors.daily_counts import DailyCounts
from streamclust.visitors.mix import MIX, move

NOBODY = 0  # The code of the empty name. Its record stays blank, and stands for any unknown one.
NO_MODEL = REASONS.index("no_model")

RECORD = np.dtype(
    [
        ("first_seen", np.int64),
        ("total_value", np.float64),
        ("visits", np.int32),
        ("conversions", np.int32),  # Visits with the outcome.
        ("user", np.int32),  # The last that they logged in as: a code of `VisitorRecords.users`.
        # The rest is of the session that ended last, as in `SESSION` and `LABEL`.
        ("events", np.int32),
        ("start", np.int64),
        ("end", np.int64),
        ("value", np.float64),
        ("device", np.int8),
        ("channel", np.int8),
        ("converted", np.bool_),
        ("reason", np.int8),
        ("segment", np.int32),
        ("interest", np.int32),
        ("interest_probability", np.float32),
    ]
)


class VisitorRecords:
    """Columns by the code of a visitor. They have room to grow, so they are longer than `size`.

    Records are only ever added. To drop some, build new ones with `only`.
    """

    def __init__(self, width: int) -> None:
        """`width` is the number of features that sessions have."""
        self.visitors, self.users = Vocabulary(Strings.blank(1)), Vocabulary(Strings.blank(1))
        self.rows = np.zeros(1, RECORD)
        self.mixes = np.zeros(1, MIX)
        self.features = np.zeros((1, width), np.float32)  # Of the session that ended last.
        self.daily = DailyCounts()
        self._visitor_of_user = np.zeros(1, np.int32)
        # Look-ups read while a step runs, so they must be told of codes before those records or
        # their standings are written.
        self.announce: Callable[[Codes], object] = lambda codes: None

    @property
    def size(self) -> int:
        """The number of codes, which includes `NOBODY`."""
        return self.visitors.size

    def find(self, visitors: Strings) -> Codes:
        return np.maximum(self.visitors.find(visitors), NOBODY)

    def find_users(self, users: Strings) -> Codes:
        """For each user, the visitor who was last seen and is logged in as that user."""
        codes = np.maximum(self.users.find(users), NOBODY)
        visitors = self._visitor_of_user[codes]
        # It is rare that a device passes to another user, so the one before is only mended here.
        for user in np.unique(codes[(visitors != NOBODY) & (self.rows["user"][visitors] != codes)]):
            self._visitor_of_user[user] = NOBODY
            self._note_logins(np.flatnonzero(self.rows["user"] == user).astype(np.int32))
        return self._visitor_of_user[codes]

    def enrol(self, visitors: Strings) -> Codes:
        """Their codes. Those who have no record get a blank one."""
        codes = self.visitors.add(visitors)
        self.rows, self.mixes = grown(self.rows, self.size), grown(self.mixes, self.size)
        self.features = grown(self.features, self.size)
        return codes

    def add(self, sessions: Sessions) -> None:
        """Count closed sessions, and write into each one's row the history that it began with."""
        codes, users = self.enrol(sessions.visitors), self.users.add(sessions.users)
        self.announce(codes)
        add_visits(self.rows, self.features, codes, users, sessions.rows, sessions.features)
        self._note_logins(codes[users != NOBODY])
        counters = sessions.features[:, len(BUILT_IN) :]
        self.daily.add_sessions(codes, sessions.rows["end"] // DAY, counters)

    def log_in(self, codes: Codes, users: Strings) -> None:
        """Note the users that these visitors' open sessions have logged in as."""
        if len(codes):
            self.rows["user"][codes] = self.users.add(users)
            self._note_logins(codes)

    def write_history(self, sessions: Sessions) -> None:
        """Write into each open session's row the history that it began with."""
        _write_histories(self.rows, self.find(sessions.visitors), sessions.rows)

    def relabel(self, relabelled: Relabelled) -> None:
        visitors, starts, before, labels = relabelled
        self.announce(codes := self.find(visitors))
        _relabel(self.rows, self.mixes, codes, starts, before, labels)

    def recount(self, sessions: Sessions, counters: Sequence[int]) -> None:
        """Fill in some new counters from sessions that were added without them."""
        codes, columns = self.find(sessions.visitors), len(BUILT_IN) + np.array(counters)
        is_counted = (codes != NOBODY) & (sessions.rows["start"] >= self.rows["first_seen"][codes])
        values = np.zeros_like(sessions.features)
        values[:, columns] = sessions.features[:, columns] * is_counted[:, None]
        self.daily.add_sessions(codes, sessions.rows["end"] // DAY, values[:, len(BUILT_IN) :])
        last = np.flatnonzero(is_counted & (sessions.rows["start"] == self.rows["start"][codes]))
        self.features[codes[last]] += values[last]

    def only(self, kept: Ints, first_day: int) -> State:
        """The state of the `kept` codes, which begin with `NOBODY`, with counts since a day."""
        rows, new_codes = self.rows.take(kept), np.zeros(self.size, np.int32)
        rows["user"], users = by_first_use(np.ascontiguousarray(rows["user"]), self.users.size)
        new_codes[kept] = np.arange(len(kept))
        daily = self.daily.entries
        daily = daily.compress(
            (new_codes[daily["visitor"]] != NOBODY) & (daily["day"] >= first_day)
        )
        daily["visitor"] = new_codes[daily["visitor"]]
        return {
            "visitors": self.visitors.names.take(kept),
            "users": self.users.names.take(users),
            "records": rows,
            "mixes": self.mixes.take(kept),
            "last_features": self.features.take(kept, axis=0),
            "daily": daily,
        }

    def absorb(self, state: State) -> Codes:
        """Add the records from `only`, of visitors who have none here. Returns their codes."""
        first = self.size
        codes, added = self.enrol(state["visitors"]), slice(first, self.size)
        as_bytes(self.rows[added])[:] = as_bytes(state["records"][1:])
        as_bytes(self.mixes[added])[:] = as_bytes(state["mixes"][1:])
        self.features[added] = state["last_features"][1:]
        self.rows["user"][added] = self.users.add(state["users"])[state["records"]["user"][1:]]
        self._note_logins(codes[state["records"]["user"] != NOBODY])
        daily = state["daily"].copy()
        daily["visitor"] = codes[daily["visitor"]]
        self.daily.add(daily)
        return codes

    def _note_logins(self, codes: Codes) -> None:
        if len(codes):
            self._visitor_of_user = grown(self._visitor_of_user, self.users.size)
            _note_logins(self.rows, codes, self._visitor_of_user)


@inlined
def _write_history(record: Any, session: Any) -> None:
    """A late session, which began before the last one ended, has all the others as its history.

    Unless it is the very first, the record cannot tell which of those came before it.
    """
    visits, conversions, value = record["visits"], record["conversions"], record["total_value"]
    seen = record["end"]
    if session["start"] < seen:
        visits, conversions = visits - 1, conversions - record["converted"]
        value, seen = value - record["value"], record["first_seen"]
    is_known = visits > 0 and seen <= session["start"]
    session["visits_before"] = visits if is_known else 0
    session["conversions_before"] = conversions if is_known else 0
    session["value_before"] = value if is_known else 0
    session["days_away"] = (session["start"] - seen) / DAY if is_known else 0


@kernel
def _write_histories(records: Records, codes: Codes, sessions: Records) -> None:
    for row, code in enumerate(codes):
        _write_history(records[code], sessions[row])


@kernel
def add_visits(
    records: Records,
    last_features: NDArray[np.float32],
    codes: Codes,
    users: Codes,
    sessions: Records,
    features: Floats,
) -> None:
    """Add each session to the record at its code, in any order, and write its history into it."""
    for row, code in enumerate(codes):
        record, session = records[code], sessions[row]
        _write_history(record, session)
        is_first = record["visits"] == 0
        is_last = is_first or session["end"] >= record["end"]
        if is_first or session["start"] < record["first_seen"]:
            record["first_seen"] = session["start"]
        record["visits"] += 1
        record["conversions"] += session["converted"]
        record["total_value"] += session["value"]
        if users[row] != NOBODY and (is_last or record["user"] == NOBODY):
            record["user"] = users[row]
        if is_last:
            record["start"], record["end"] = session["start"], session["end"]
            record["events"], record["value"] = session["events"], session["value"]
            record["device"], record["channel"] = session["device"], session["channel"]
            record["converted"], record["reason"] = session["converted"], NO_MODEL
            record["segment"] = record["interest"] = UNASSIGNED
            record["interest_probability"] = 0
            for feature in range(features.shape[1]):
                last_features[code, feature] = features[row, feature]
        elif session["end"] >= record["start"]:  # Such as an order that was reported late.
            record["converted"] |= session["converted"]
            record["value"] += session["value"]


@kernel
def _relabel(
    records: Records, mixes: Records, codes: Codes, starts: Ints, before: Codes, labels: Records
) -> None:
    for row, code in enumerate(codes):
        record, label = records[code], labels[row]
        # The visitor may have been forgotten since that session, and may even have come back.
        if record["visits"] == 0 or starts[row] < record["first_seen"]:
            continue
        move(mixes[code]["segments"], before[row, 0], label["segment"], record["visits"])
        move(mixes[code]["interests"], before[row, 1], label["interest"], record["visits"])
        if starts[row] == record["start"]:
            record["segment"], record["reason"] = label["segment"], label["reason"]
            record["interest"] = label["interest"]
            record["interest_probability"] = label["interest_probability"]


@kernel
def _note_logins(records: Records, codes: Codes, visitor_of_user: Codes) -> None:
    for code in codes:
        user = records[code]["user"]
        other = records[visitor_of_user[user]]
        if other["user"] != user or other["end"] <= records[code]["end"]:
            visitor_of_user[user] = code
