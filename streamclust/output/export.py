"""Tables of visitors or sessions with their current labels, for campaigns and warehouses."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from streamclust.columns.arrays import Bools, offsets_of
from streamclust.columns.arrow import lists, to_arrow
from streamclust.columns.strings import Strings
from streamclust.engine.shard import Shard
from streamclust.errors import UserError
from streamclust.output.schema import labelled_frame
from streamclust.output.sinks import SESSIONS
from streamclust.segments.commands import KINDS
from streamclust.segments.labelling.labels import Labelled, Labels
from streamclust.segments.model import Model
from streamclust.segments.retained import Retained
from streamclust.visitors.control import Control
from streamclust.visitors.profiles import OF_THE_MIX, PUBLISHED, Profiles

type ExportKind = Literal["visitors", "sessions"]


class Selection(NamedTuple):
    """Which visitors to export. They must meet all that is given."""

    audience: str | None = None  # Its members, and not those who are held out.
    segment: int | None = None  # That of their latest session.
    where: str | None = None  # A condition, written like an audience's rule.


class ShardExport:
    """One shard's visitors. Only the constructor reads the shard, so `frame` needs no lock."""

    def __init__(self, shard: Shard, model: Model, selection: Selection) -> None:
        roster, self._selection = shard.roster, selection
        self._audiences = list(roster.audiences)
        if selection.audience is not None and selection.audience not in self._audiences:
            known = ", ".join(self._audiences) or "none"
            raise UserError(f"there is no audience {selection.audience}; there are: {known}")
        if selection.segment is not None and selection.segment not in model.names("segment"):
            known = ", ".join(map(str, model.names("segment"))) or "none"
            raise UserError(f"there is no segment {selection.segment}; there are: {known}")
        self._rule = None if selection.where is None else roster.parse(selection.where)
        everyone = shard.all_profiles(model, self._rule.names if self._rule else ())
        self._parts = [(profiles, roster.standings(profiles.codes)) for profiles in everyone]

    def frame(self) -> pl.DataFrame:
        """The table, as yet without components, names and order."""
        return pl.concat(
            self._frame(profiles, standings).filter(pl.Series(self._chosen(profiles, standings)))
            for profiles, standings in self._parts
        )

    def count(self) -> int:
        return sum(int(self._chosen(*part).sum()) for part in self._parts)

    def _chosen(self, profiles: Profiles, standings: dict[str, Bools]) -> Bools:
        (audience, segment, _), chosen = self._selection, profiles.is_known
        if audience is not None:
            chosen &= standings["audiences"][:, self._audiences.index(audience)]
        if segment is not None:
            chosen &= profiles.column("segment") == segment
        if self._rule:
            chosen &= profiles.meet({"where": self._rule})["where"]
        return chosen

    def _frame(self, profiles: Profiles, standings: dict[str, Bools]) -> pl.DataFrame:
        added = {}
        labels, shares = profiles.mix("segment")
        has_closed = np.asarray(profiles.column("sessions")) > 0
        for segment in sorted(profiles.model.names("segment")):
            share = np.where(has_closed, (shares * (labels == segment)).sum(axis=1), np.nan)
            added[f"segment_{segment}_share"] = pl.Series(to_arrow(share))
        names = profiles.feature_names
        added["features"] = pl.DataFrame({n: profiles.feature(n) for n in names}).to_struct()
        for field, is_in in standings.items():
            listed = Strings.of(self._audiences).take(np.nonzero(is_in)[1]).to_arrow()
            added[field] = pl.Series(lists(offsets_of(is_in.sum(axis=1)), listed))
        return profiles.frame((*PUBLISHED, *OF_THE_MIX)).with_columns(**added)


def with_components(visitors: pl.DataFrame, retained: Retained) -> pl.DataFrame:
    """Add to a `ShardExport.frame` what only the learner knows."""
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
