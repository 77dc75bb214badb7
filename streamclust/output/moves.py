"""Entries into audiences and exits, as a plain table and as Segment's `track` calls."""

import json
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from streamclust.columns.arrays import Ints
from streamclust.columns.arrow import times, to_arrow
from streamclust.columns.rfc3339 import format_times
from streamclust.columns.strings import Strings
from streamclust.output.tables import JSON_LINE, as_frame
from streamclust.sessions.batch import PART, session_ids, slices
from streamclust.visitors.audiences import Moves

_EVENTS = Strings.of(["Audience Exited", "Audience Entered"])
_SERIALS = 1_000_003  # Keeps a later move at an earlier time from getting the same id.
_NOBODY = Strings.of([])
_NO_MOVES = Moves("", _NOBODY, _NOBODY, np.empty(0, np.bool_), np.empty(0, np.int64), 0)


class _Joined:
    """The columns of several `Moves`, end to end."""

    def __init__(self, batches: Sequence[Moves]) -> None:
        audiences, visitors, users, entered, when, serials = zip(*batches, strict=True)
        self.audiences = Strings.of(audiences)
        self.batch: Ints = np.repeat(np.arange(len(batches)), list(map(len, entered)))
        self.visitors, self.users = Strings.concat(visitors), Strings.concat(users)
        self.entered, self.times = np.concatenate(entered), np.concatenate(when)
        self.serials = np.array(serials)[self.batch]


def plain_moves(batches: Iterable[Moves]) -> pl.DataFrame:
    """A row for each entry or exit, in order."""
    moves = _Joined([_NO_MOVES, *batches])
    columns = {
        "audience": moves.audiences.take(moves.batch).to_arrow(),
        "visitor_id": moves.visitors.to_arrow(),
        "user_id": to_arrow(moves.users),
        "entered": to_arrow(moves.entered),
        "time": times(moves.times),
    }
    return as_frame(pa.table(columns))


def track_calls(batches: Iterable[Moves]) -> Iterator[pl.DataFrame]:
    """For each entry or exit, the call that an audience of Segment's Engage sends, and its key.

    A frame takes over a millisecond however short it is, so audiences share one.
    """
    waiting: list[Moves] = []
    count = 0
    for moves in (it.take(part) for it in batches for part in slices(len(it.entered))):
        waiting.append(moves)
        if (count := count + len(moves.entered)) >= PART:
            yield _track_calls(waiting)
            waiting, count = [], 0
    if waiting:
        yield _track_calls(waiting)


def _track_calls(batches: Sequence[Moves]) -> pl.DataFrame:
    moves = _Joined(batches)
    # Receivers drop a row whose id they have seen, so two jobs' audiences must never share one.
    salt = moves.audiences.hashes().view(np.int64)[moves.batch]
    ids = session_ids(moves.visitors, moves.times * _SERIALS + moves.serials + salt)
    fields = {
        "event": _EVENTS.take(moves.entered.view(np.int8)).to_arrow(),
        "messageId": ids.to_arrow(),
        "anonymousId": moves.visitors.to_arrow(),
        "userId": to_arrow(moves.users),
        "timestamp": format_times(moves.times).to_arrow(),
    }
    endings = Strings.of(_ending(it.audience, side) for it in batches for side in (False, True))
    ending = endings.take(2 * moves.batch + moves.entered).to_series()
    start = pl.struct(pl.lit("track").alias("type"), *fields).struct.json_encode().str.head(-1)
    return as_frame(pa.table(fields)).select("anonymousId", (start + ending).alias(JSON_LINE))


def _ending(audience: str, has_entered: bool) -> str:
    """The rest of a call's JSON. It is no column, as a field of it is named by the audience."""
    fields = {
        "properties": {audience: has_entered, "audience_key": audience},
        # Many of Segment's destinations for audiences refuse a call that lacks these two.
        "context": {"personas": {"computation_class": "audience", "computation_key": audience}},
    }
    return "," + json.dumps(fields, separators=(",", ":")).removeprefix("{")
