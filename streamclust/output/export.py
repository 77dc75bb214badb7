"""Tables of visitors or sessions with their current labels, for campaigns and warehouses."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from streamclust.columns.arrays import Bools, offsets_of
from streamclust.columns.arrow import lists, to_arrow
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import Vocabulary
from streamclust.engine.shard import Shard
from streamclust.errors import UserError
from streamclust.output.schema import labelled_frame
from streamclust.output.sinks import SESSIONS
from streamclust.segments.commands import KINDS
from streamclust.segments.labelling.labels import Labelled, Labels
from streamclust.segments.model import Model
from streamclust.segments.retained import Retained
from streamclust.sessions.batch import slices
from streamclust.visitors.control import Control
from streamclust.visitors.profiles import OF_THE_MIX, PUBLISHED, Profiles
from streamclust.visitors.rules import Rule
from streamclust.visitors.selection import Selection

type ExportKind = Literal["visitors", "sessions"]

_ROWS_AT_ONCE = 1 << 16
# Programs may read these by position, so the columns that have come since stand after them.
_FIRST_COLUMNS = (
    *("visitor_id", "user_id", "session_id", "provisional", "last_event", "events"),
    *("segment", "confidence", "reason", "interest", "interest_probability", "model_version"),
    *OF_THE_MIX,
)
_LATER_COLUMNS = tuple(name for name in PUBLISHED if name not in _FIRST_COLUMNS)


class VisitorBatch(NamedTuple):
    """Some of a shard's visitors. It holds copies, so it may be read while the shard goes on."""

    profiles: Profiles
    audiences: list[str]
    standings: dict[str, Bools]  # As from `Roster.standings`.
    selection: Selection
    rule: Rule | None

    def chosen(self) -> Bools:
        """Which of the visitors are in the selection."""
        profiles, chosen = self.profiles, self.profiles.is_known
        if (audience := self.selection.audience) is not None:
            chosen &= self.standings["audiences"][:, self.audiences.index(audience)]
        for kind in KINDS:
            if (label := getattr(self.selection, kind)) is not None:
                chosen &= profiles.column(kind) == label
        if self.rule:
            chosen &= profiles.meet({"where": self.rule})["where"]
        return chosen

    def frame(self) -> pl.DataFrame:
        """The rows of those chosen, as yet without components and names."""
        profiles, added = self.profiles, {}
        labels, shares = profiles.mix("segment")
        has_closed = np.asarray(profiles.column("sessions")) > 0
        for segment in sorted(profiles.model.names("segment")):
            share = np.where(has_closed, (shares * (labels == segment)).sum(axis=1), np.nan)
            added[f"segment_{segment}_share"] = pl.Series(to_arrow(share))
        added |= profiles.frame(_LATER_COLUMNS).to_dict()
        names = profiles.feature_names
        added["features"] = pl.DataFrame({n: profiles.feature(n) for n in names}).to_struct()
        for field, is_in in self.standings.items():
            listed = Strings.of(self.audiences).take(np.nonzero(is_in)[1]).to_arrow()
            added[field] = pl.Series(lists(offsets_of(is_in.sum(axis=1)), listed))
        first = profiles.frame(_FIRST_COLUMNS).cast({"sessions": pl.UInt32})
        return first.with_columns(**added).filter(pl.Series(self.chosen()))


def check_selection(shard: Shard, model: Model, selection: Selection) -> None:
    """Raise a `UserError` if the selection has a bad rule, or names what does not exist."""
    check_known("audience", selection.audience, shard.roster.audiences)
    for kind in KINDS:
        check_known(kind, getattr(selection, kind), model.names(kind))
    if selection.where is not None:
        shard.roster.parse(selection.where)


def check_known(kind: str, wanted: str | int | None, known: Collection[str | int]) -> None:
    if wanted is not None and wanted not in known:
        listed = ", ".join(map(str, sorted(known))) or "none"
        raise UserError(f"there is no {kind} {wanted!r}; there are: {listed}")


def visitor_batches(
    shard: Shard, model: Model, selection: Selection, ids: Strings | None = None
) -> Iterator[VisitorBatch]:
    """These visitors, or all who are known at first. The shard may go on between the batches."""
    roster = shard.roster
    rule = None if selection.where is None else roster.parse(selection.where)
    fields = rule.names if rule else ()
    if ids is None:
        batches = shard.all_profiles(model, fields)
    else:
        batches = (
            shard.profiles(Vocabulary(ids.take(it)), model, fields) for it in _parts(ids.size)
        )
    for profiles in batches:
        check_known("audience", selection.audience, roster.audiences)
        standings = roster.standings(profiles.codes)
        yield VisitorBatch(profiles, list(roster.audiences), standings, selection, rule)


def sorted_ids(batches: Iterable[VisitorBatch]) -> Strings:
    """The ids of those chosen. With them, a table can be made in order without holding it all."""
    ids = pl.concat(batch.profiles.ids.take(batch.chosen()).to_series() for batch in batches)
    return Strings.from_series(ids.sort())


def merged(parts: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The rows of several shards' tables in order of id, as at least one frame."""
    # For a moment, workers may have Models with other segments, or settings with other features.
    visitors = pl.concat(parts, how="diagonal_relaxed")
    order = visitors["visitor_id"].arg_sort()
    # A column at a time, so that the table is never held twice.
    visitors = pl.DataFrame([visitors.drop_in_place(name)[order] for name in visitors.columns])
    return (visitors[part] for part in _parts(len(order)))


def _parts(rows: int) -> Iterator[slice]:
    """Even a table with no rows has one, which gives its columns."""
    return slices(max(rows, 1), _ROWS_AT_ONCE)


def with_components(visitors: pl.DataFrame, retained: Retained) -> pl.DataFrame:
    """Add to a `VisitorBatch.frame` what only the learner knows."""
    ids = map(Strings.from_series, visitors.select("visitor_id", "session_id"))
    components = pl.Series("component", to_arrow(retained.components(*ids)))
    return visitors.insert_column(visitors.get_column_index("model_version"), components)


def session_frames(
    shard: Shard, closed: Iterable[Labelled], model: Model, control: Control | None
) -> Iterator[pl.DataFrame]:
    """The table of some closed sessions. The first frame has no rows, and gives the columns."""
    for batch in chain([shard.no_sessions()], closed):
        yield finished(labelled_frame(batch, shard.features.names), model, control)


def finished(frame: pl.DataFrame, model: Model, control: Control | None) -> pl.DataFrame:
    """Add the names of the labels, and the column of any control group."""
    if control is not None:
        is_held_out = control.holds(Strings.from_series(frame["visitor_id"]))
        frame = frame.with_columns(control=pl.Series(is_held_out))
    for kind in KINDS:
        for column in {kind, f"main_{kind}"}.intersection(frame.columns):
            names = frame[column].replace_strict(
                model.names(kind), default=None, return_dtype=pl.String
            )
            frame.insert_column(frame.get_column_index(column) + 1, names.alias(f"{column}_name"))
    return frame


def with_current_labels(rows: pl.DataFrame, sessions: pl.DataFrame) -> pl.DataFrame:
    """`rows` with the labels and names that they have in an export of `sessions`, or else nulls."""
    if "session_id" not in rows.columns:
        raise UserError(
            "label takes rows of sessions, with their session_id; for events, use frozen().process"
        )
    keys = [name for name in SESSIONS.identity if name in rows.columns]
    labels = [name for name in sessions.columns if name in Labels.__annotations__]
    current = sessions.select(*keys, *labels).unique(keys, keep="last")
    found = rows.select(keys).cast(current.select(keys).schema)
    return rows.with_columns(found.join(current, keys, "left", maintain_order="left").drop(keys))
