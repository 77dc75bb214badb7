"""Clicks: the events that passed the filters, reduced to what sessions are made of."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Codes, Ints, Records, as_bytes
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import Vocabulary, by_first_use
from streamclust.state.encoding import Deferred

DEVICES = ("unknown", "desktop", "mobile", "tablet")
CHANNELS = ("direct", "search", "social", "email", "paid", "referral")

NO_NAME = 0  # The code of the empty string, in every batch.
_PART = 1 << 16  # How many clicks `select_later` copies at a time.

CLICK = np.dtype(
    [
        ("time", np.int64),
        ("event_id", np.uint64),  # A hash of it, or 0 for none.
        ("value", np.float64),
        ("visitor", np.int32),  # This and the next five are codes of `Clicks.names`.
        ("page", np.int32),
        ("event", np.int32),  # `NO_NAME` for a view of a page, however the format spells that.
        ("user", np.int32),
        ("campaign", np.int32),
        ("category", np.int32),
        ("order", np.uint32),  # A hash of the order id, or 0 for none.
        ("sequence", np.int32),
        # How late it came by the time of its own partition, until it has joined a session.
        ("seconds_late", np.int32),
        ("kind", np.int8),  # A `Kind`.
        ("device", np.int8),  # An index of `DEVICES`.
        ("channel", np.int8),  # An index of `CHANNELS`.
        ("is_user_only", np.bool_),  # Whether `visitor` is a user's id, for want of a device's.
    ]
)


def new_vocabulary() -> Vocabulary:
    """A vocabulary for the names of clicks, in which the empty string is `NO_NAME`."""
    return Vocabulary(Strings.blank(1))


@dataclass(frozen=True, slots=True)
class Clicks:
    """A batch that carries its own names, so it can be stored or sent as it is."""

    rows: Records  # Of `CLICK`.
    names: Strings  # Distinct, and empty at `NO_NAME`.

    def __len__(self) -> int:
        return len(self.rows)

    @staticmethod
    def empty() -> Clicks:
        return Clicks(np.empty(0, CLICK), Strings.blank(1))

    @staticmethod
    def concat(batches: Sequence[Clicks]) -> Clicks:
        rows = np.empty(sum(map(len, batches)), CLICK)
        vocabulary = new_vocabulary()
        filled = 0
        for batch in batches:
            batch.copy_into(rows[filled : filled + len(batch)], vocabulary)
            filled += len(batch)
        return Clicks(rows, vocabulary.names)

    def take(self, rows: NDArray[Any] | slice) -> Clicks:
        """The chosen rows, with all the names."""
        if isinstance(rows, slice):
            return Clicks(self.rows[rows], self.names)
        # Indexing with brackets copies a structured array field by field, several times slower.
        chosen = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows
        return Clicks(self.rows.take(chosen), self.names)

    def select(self, indexes: Ints) -> Clicks:
        """A copy of some rows, with only the names that they use."""
        rows = self.rows.take(indexes)
        return Clicks(rows, self.names.take(renumber_by_use(rows, self.names.size)).compact())

    def select_later(self, indexes: Ints) -> tuple[Deferred, Strings]:
        """Like `select`, but the rows are only copied, in parts, when they are written out.

        The rows must not be changed until then.
        """
        runs, count = np.array_split(indexes, 1 + len(indexes) // _PART), self.names.size
        of_runs = [renumber_by_use(self.rows.take(run), count).copy() for run in runs]
        _, used = by_first_use(np.concatenate(of_runs), count)
        new_code = np.empty(count, np.int32)
        new_code[used] = np.arange(len(used))

        def parts() -> Iterator[Records]:
            for rows in map(self.rows.take, runs):
                _recode(rows, new_code)
                yield rows

        return Deferred(CLICK, indexes.shape, parts), self.names.take(used)

    def compact(self) -> Clicks:
        """A copy with only the names in use."""
        return self.select(np.arange(len(self)))

    def copy_into(self, rows: Records, vocabulary: Vocabulary) -> None:
        """Copy the clicks to `rows`, with the codes of `vocabulary`, which gains their names."""
        as_bytes(rows)[:] = as_bytes(self.rows)
        used = renumber_by_use(rows, self.names.size)
        _recode(rows, vocabulary.add(self.names.take(used)))


@inlined
def _code_by_use(code: int, new_code: Codes, used: Codes, count: Codes) -> int:
    if code != NO_NAME and new_code[code] == NO_NAME:
        new_code[code] = count[0]
        used[count[0]] = code
        count[0] += 1
    return int(new_code[code])


@kernel
def renumber_by_use(rows: Records, name_count: int) -> Codes:
    """Number the names in `rows` in order of use. Returns the old code of each new one."""
    new_code = np.zeros(name_count, np.int32)
    used = np.empty(min(name_count, 6 * len(rows) + 1), np.int32)
    used[0] = NO_NAME
    count = np.ones(1, np.int32)
    for click in rows:
        click["visitor"] = _code_by_use(click["visitor"], new_code, used, count)
        click["page"] = _code_by_use(click["page"], new_code, used, count)
        click["event"] = _code_by_use(click["event"], new_code, used, count)
        click["user"] = _code_by_use(click["user"], new_code, used, count)
        click["campaign"] = _code_by_use(click["campaign"], new_code, used, count)
        click["category"] = _code_by_use(click["category"], new_code, used, count)
    return used[: count[0]]


@kernel
def _recode(rows: Records, new_code: Codes) -> None:
    for click in rows:
        click["visitor"] = new_code[click["visitor"]]
        click["page"] = new_code[click["page"]]
        click["event"] = new_code[click["event"]]
        click["user"] = new_code[click["user"]]
        click["campaign"] = new_code[click["campaign"]]
        click["category"] = new_code[click["category"]]


def in_time_order(clicks: Clicks) -> Clicks:
    times = clicks.rows["time"]
    has_disorder = (times[1:] < times[:-1]).any()
    return clicks.take(np.argsort(times, kind="stable")) if has_disorder else clicks
