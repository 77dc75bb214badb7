"""Tables of visitors or sessions with their current labels, for campaigns and warehouses."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, Protocol

import polars as pl

from streamclust.columns.strings import Strings
from streamclust.engine.roles import Engine
from streamclust.engine.shard import label_open
from streamclust.errors import UserError
from streamclust.output.schema import assignment_frame, labelled_frame
from streamclust.output.sinks import SESSIONS
from streamclust.segments.commands import KINDS
from streamclust.segments.labelling.labels import Labelled, Labels
from streamclust.segments.model import Model
from streamclust.sessions.open_sessions import OpenSessions

type ExportKind = Literal["visitors", "sessions"]


class Control(NamedTuple):
    """A share of the visitors to leave out of a campaign, chosen by their id alone."""

    share: float
    experiment: str = ""

    def holds(self, visitor_ids: pl.Series) -> pl.Series:
        seed = int(Strings.of([f"control:{self.experiment}"]).hashes()[0])
        return pl.Series(Strings.from_series(visitor_ids).hashes(seed) < self.share * 2.0**64)


class ClosedSessions(Protocol):
    """The closed sessions of one moment, with the Model that labels them."""

    @property
    def model(self) -> Model: ...
    def batches(self) -> Iterator[Labelled]: ...


class Export:
    """One export. Only the constructor reads the engine, so `frames` needs no lock."""

    def __init__(
        self, engine: Engine, closed: ClosedSessions, table: ExportKind, control: Control | None
    ) -> None:
        """The open sessions are the engine's, and are labelled by the Model of `closed`."""
        self._table, self._control = table, control
        self._feature_names = engine.shard.features.names
        self._closed = closed
        slots = engine.shard.sessions.sessionizer.open_slots()[: None if table == "visitors" else 0]
        self._open = label_open(engine.shard.sessions, self._closed.model, slots)

    def frames(self, open_elsewhere: Iterable[pl.DataFrame] = ()) -> Iterator[pl.DataFrame]:
        """The table, as one or more frames with the same columns.

        In the role "learner" the open sessions are with the workers: pass each one's `open_frame`.
        """
        is_sessions = self._table == "sessions"
        for frame in self._sessions() if is_sessions else [self._visitors(open_elsewhere)]:
            if self._control is not None:
                frame = frame.with_columns(control=self._control.holds(frame["visitor_id"]))
            yield _named(frame, self._closed.model)

    def _sessions(self) -> Iterator[pl.DataFrame]:
        yield labelled_frame(self._open, self._feature_names)  # No rows: it gives the columns.
        for batch in self._closed.batches():
            yield labelled_frame(batch, self._feature_names)

    def _visitors(self, open_elsewhere: Iterable[pl.DataFrame]) -> pl.DataFrame:
        """Each visitor's latest labels, as a look-up gives them, and the mix of their sessions."""
        here = map(assignment_frame, [*self._closed.batches(), self._open])
        sessions = pl.concat([*here, *open_elsewhere])
        closed = sessions.filter(~pl.col("provisional"))
        visitors = sessions.sort("last_event", "provisional").unique("visitor_id", keep="last")
        for mix in _mix(closed, self._closed.model):
            visitors = visitors.join(mix, on="visitor_id", how="left")
        return visitors.with_columns(pl.col("sessions").fill_null(0)).sort("visitor_id")


def open_frame(shard: OpenSessions, model: Model) -> pl.DataFrame:
    return assignment_frame(label_open(shard, model, shard.sessionizer.open_slots()))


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


def _mix(closed: pl.DataFrame, model: Model) -> Iterator[pl.DataFrame]:
    """Frames to join on the visitor. A main label is the commonest, or in a tie the latest."""
    yield closed.group_by("visitor_id").len("sessions")
    for kind in KINDS:
        counts = closed.group_by("visitor_id", kind).agg(pl.len(), pl.col("last_event").max())
        share = (pl.col("len") / pl.col("len").sum().over("visitor_id")).round(3)
        yield (
            counts.with_columns(share=share)
            .drop_nulls(kind)
            .sort("len", "last_event")
            .unique("visitor_id", keep="last")
            .select(
                "visitor_id",
                pl.col(kind).name.prefix("main_"),
                pl.col("share").alias(f"main_{kind}_share"),
            )
        )
    yield closed.group_by("visitor_id").agg(
        pl.col("segment").eq_missing(segment).mean().round(3).alias(f"segment_{segment}_share")
        for segment in sorted(model.names("segment"))
    )


def _named(frame: pl.DataFrame, model: Model) -> pl.DataFrame:
    """Put a name after each column of ids."""
    for kind in KINDS:
        for column in {kind, f"main_{kind}"}.intersection(frame.columns):
            names = frame[column].replace_strict(
                model.names(kind), default=None, return_dtype=pl.String
            )
            frame.insert_column(frame.get_column_index(column) + 1, names.alias(f"{column}_name"))
    return frame
