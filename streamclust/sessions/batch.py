"""A batch of sessions: what the sessionizer gives and the learner takes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import (
    Bytes,
    Codes,
    Floats,
    Ints,
    Records,
    offsets_of,
    ranges,
)
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.strings import Strings, hash_bytes, mix, u64
from streamclust.columns.vocabulary import Vocabulary, by_first_use
from streamclust.sessions.counts import Counts
from streamclust.sessions.steps import Steps
from streamclust.state.encoding import State

# A session keeps its features as they were after this many events, to learn early labels from.
EARLY_EVENTS = (2, 3, 4, 5, 8, 16)

# Why a session ended. One that has not is "open".
ENDINGS = ("open", "gap", "max_duration", "idle", "capacity", "end_of_input", "late")

PART = 20_000  # Sessions are handled at most this many at a time, to bound the working memory.

ID_WIDTH = 32

_COUNT_KEYS = ("count_offsets", "count_entries", "count_names")
_STEP_KEYS = ("step_offsets", "step_entries")
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)

SESSION = np.dtype(
    [
        ("start", np.int64),
        ("end", np.int64),
        ("value", np.float64),  # Summed over the outcome's events, once for each order.
        ("dwell", np.float64),  # That feature, which the retained sessions hold less exactly.
        ("events", np.int32),
        ("device", np.int8),  # An index of `DEVICES`.
        ("channel", np.int8),  # An index of `CHANNELS`, by the clicks up to the first view.
        ("ending", np.int8),  # An index of `ENDINGS`.
        ("converted", np.bool_),  # Whether the outcome happened.
        ("is_visit", np.bool_),  # Whether it has a view or an action. No other is published.
        # The visitor's history, which is zero until it is filled in from their record.
        ("visits_before", np.int32),
        ("conversions_before", np.int32),
        ("days_away", np.float32),  # Since the last of those visits.
        ("value_before", np.float32),
    ]
)


@dataclass(frozen=True, slots=True)
class Sessions:
    """Sessions as columns. The batch carries its own names, so it can be stored or sent."""

    rows: Records  # Of `SESSION`.
    visitors: Strings
    users: Strings  # The user id that the session last logged in with.
    features: Floats  # In plain units, a column for each of `Features.names`.
    early: NDArray[np.float32]  # Along axis 1, the features after each of `EARLY_EVENTS` reached.
    page_offsets: Ints  # Session `i` viewed `pages[page_offsets[i]:page_offsets[i + 1]]`.
    pages: Codes  # Codes of `page_names`, in order of viewing.
    page_names: Strings  # Distinct. Their order, and any unused ones, must not affect a result.
    counts: Counts
    steps: Steps

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def ids(self) -> Strings:
        return session_ids(self.visitors, self.rows["start"])

    def coded_pages(self, code: Callable[[Strings], Codes]) -> Codes:
        """`pages`, translated to the codes of another vocabulary.

        `code` looks names up there. It is given only the names in use, in order of first use.
        """
        pages, used = by_first_use(self.pages, self.page_names.size)
        return code(self.page_names.take(used))[pages]

    def take(self, rows: NDArray[Any] | slice) -> Sessions:
        """The chosen sessions, with all the page names."""
        starts, ends = self.page_offsets[:-1][rows], self.page_offsets[1:][rows]
        return Sessions(
            rows=self.rows[rows],
            visitors=self.visitors.take(rows),
            users=self.users.take(rows),
            features=self.features[rows],
            early=self.early[rows],
            page_offsets=offsets_of(ends - starts),
            pages=self.pages[ranges(starts, ends)],
            page_names=self.page_names,
            counts=self.counts.take(rows),
            steps=self.steps.take(rows),
        )

    def without_early(self) -> Sessions:
        """Drop `early` and `steps`, which only the learner needs. That halves the memory."""
        early = np.empty((len(self), 0, 0), np.float32)
        return replace(self, early=early, steps=Steps.unknown(len(self)))

    @staticmethod
    def concat(batches: Sequence[Sessions]) -> Sessions:
        if len(batches) == 1:
            return batches[0]
        vocabulary = Vocabulary()
        pages = [batch.coded_pages(vocabulary.add) for batch in batches]
        return Sessions(
            rows=np.concatenate([batch.rows for batch in batches]),
            visitors=Strings.concat([batch.visitors for batch in batches]),
            users=Strings.concat([batch.users for batch in batches]),
            features=np.concatenate([batch.features for batch in batches]),
            early=np.concatenate([batch.early for batch in batches]),
            page_offsets=offsets_of(np.concatenate([np.diff(b.page_offsets) for b in batches])),
            pages=np.concatenate(pages),
            page_names=vocabulary.names,
            counts=Counts.concat([batch.counts for batch in batches]),
            steps=Steps.concat([batch.steps for batch in batches]),
        )

    def to_state(self) -> State:
        """A column under each key, as a replay's scratch file needs."""
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        nested = *state.pop("counts"), *state.pop("steps")
        return dict(zip(_COUNT_KEYS + _STEP_KEYS, nested, strict=True)) | state

    @staticmethod
    def from_state(state: State) -> Sessions:
        others = dict(state)
        counts, steps = Counts(*map(others.pop, _COUNT_KEYS)), Steps(*map(others.pop, _STEP_KEYS))
        return Sessions(**others, counts=counts, steps=steps)


def session_ids(visitors: Strings, starts: Ints) -> Strings:
    """32 hex digits each, a function of the visitor and the start time alone."""
    digits = _spell_ids(visitors, np.ascontiguousarray(starts))
    return Strings.packed(digits, ID_WIDTH * np.arange(visitors.size + 1))


def slices(count: int, size: int | None = None) -> Iterator[slice]:
    """Cut `count` rows into slices of `size` rows, or by default of `PART`.

    >>> list(slices(5, size=3)), list(slices(0))
    ([slice(0, 3, None), slice(3, 6, None)], [])
    """
    size = size or PART
    return (slice(first, first + size) for first in range(0, count, size))


def parts(count: int) -> Iterator[slice]:
    """Like `slices`, for callers that need a batch even when there are no sessions."""
    return slices(count or 1)


@inlined
def write_id(digits: Bytes, at: int, names: Bytes, first: int, last: int, start: int) -> None:
    """Write from `at` the id of the session that the visitor `names[first:last]` began then."""
    for half in range(2):
        word = mix(hash_bytes(names, first, last, u64(half + 1)) ^ mix(u64(start)))
        for place in range(16):
            digits[at + 16 * half + place] = _HEX[(word >> u64(4 * place)) & u64(15)]


@kernel
def _spell_ids(visitors: Strings, starts: Ints) -> Bytes:
    digits, (names, first, last) = np.empty(ID_WIDTH * len(starts), np.uint8), visitors
    for row in range(len(starts)):
        write_id(digits, ID_WIDTH * row, names, first[row], last[row], starts[row])
    return digits
