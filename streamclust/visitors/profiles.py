"""What is known of visitors now: each one's record with their open sessions, as named fields.

Look-ups, exports and the rules of audiences all read these fields, so they always agree.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamclust.columns.arrays import Bools, Codes, Ints, Records
from streamclust.columns.arrow import Column, to_arrow
from streamclust.columns.durations import DAY
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import Vocabulary
from streamclust.segments.commands import KINDS, Kind
from streamclust.segments.labelling.labels import LABEL, UNASSIGNED, Labelled, label_column
from streamclust.segments.model import Model
from streamclust.sessions.batch import session_ids
from streamclust.sessions.clicks import CHANNELS, DEVICES
from streamclust.sessions.features import feature_column
from streamclust.settings.features import BUILT_IN
from streamclust.visitors.daily_counts import MAX_DAYS
from streamclust.visitors.mix import ranked
from streamclust.visitors.records import NO_MODEL, NOBODY, VisitorRecords, add_visits
from streamclust.visitors.rules import Rule, fields_read

# The fields of a look-up that are plain values, in the order in which an export has them.
PUBLISHED = (
    *("visitor_id", "user_id", "session_id", "provisional", "last_event", "events"),
    *LABEL.names,  # type: ignore[misc]
    *("converted", "value", "device", "channel"),
    *("first_seen", "last_seen", "visits", "conversions", "total_value"),
)
OF_THE_MIX = ("sessions", *(f"main_{kind}{end}" for kind in KINDS for end in ("", "_share")))
NAMES = tuple(f"{main}{kind}_name" for main in ("", "main_") for kind in KINDS)
BY_DATE = ("days_away", "days_known")  # Like the windows, these change at midnight.
FIELDS = (*PUBLISHED, *OF_THE_MIX, *NAMES, *BY_DATE)

_WORDS = {"device": Strings.of(DEVICES), "channel": Strings.of(CHANNELS)}


def windows(feature_names: Sequence[str]) -> dict[str, tuple[int, int]]:
    """The name of each counter's sum over the last days, with the counter's number and the days."""
    return {
        f"{name}_{days}d": (counter, days)
        for counter, name in enumerate(feature_names[len(BUILT_IN) :])
        for days in range(1, MAX_DAYS + 1)
    }


class Profiles:
    """The fields of some visitors. It holds copies, so it may be read while the shard goes on.

    Each record is as it would be if the visitor's open sessions closed now, except for the mix.
    """

    def __init__(
        self,
        ids: Vocabulary,
        records: VisitorRecords,
        still_open: Labelled,
        model: Model,
        feature_names: Sequence[str],
        today: int,
    ) -> None:
        """`still_open` must have every open session of these visitors, and no other."""
        self.ids, self.model, self.feature_names = ids.names, model, feature_names
        self.codes, self._today = records.find(self.ids), today
        self.rows = records.rows.take(self.codes)
        self.features = records.features.take(self.codes, axis=0)
        self._closed_visits = self.rows["visits"].copy()
        self._mixes, self._user_names = records.mixes.take(self.codes), records.users.names
        self._open, self._owners = still_open, ids.find(still_open.sessions.visitors)
        self._windows: dict[str, Ints] = {}
        sessions = still_open.sessions
        # An open session's user may have no code yet, so it goes by its row, from -1 down.
        users = ~np.arange(len(sessions), dtype=np.int32) * (sessions.users.lengths > 0)
        rows = sessions.rows.copy()
        add_visits(self.rows, self.features, self._owners, users, rows, sessions.features)
        self._latest_open = np.flatnonzero(rows["start"] == self.rows["start"][self._owners])

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_known(self) -> Bools:
        """Which of the visitors have had a session. The fields of the others mean nothing."""
        return np.asarray(self.rows["visits"] > 0)

    def add_windows(self, records: VisitorRecords, wanted: Iterable[tuple[str, int, int]]) -> None:
        """Work out counters' sums. Each is given as in `windows`, after its name."""
        sessions = self._open.sessions
        for name, counter, days in wanted:
            first_day = self._today - days + 1
            sums = records.daily.sums(self.codes, counter, first_day)
            counts = sessions.features[:, len(BUILT_IN) + counter].astype(np.int64)
            np.add.at(sums, self._owners, counts * (sessions.rows["end"] // DAY >= first_day))
            self._windows[name] = sums

    def frame(self, names: Collection[str]) -> pl.DataFrame:
        columns = [pl.Series(name, to_arrow(self.column(name))) for name in names]
        return pl.DataFrame(columns) if columns else pl.DataFrame(height=len(self))

    def meet(self, rules: Mapping[str, Rule]) -> dict[str, Bools]:
        """For each rule, which of the visitors meet it. Its windows must have been added."""
        fields = self.frame(fields_read(rules))
        # A space keeps a result from replacing a field, and a constant is given every row.
        met = fields.with_columns(**{f" {name}": rule.condition for name, rule in rules.items()})
        return {name: met[f" {name}"].to_numpy() & self.is_known for name in rules}

    def column(self, name: str) -> Column:
        """One of `FIELDS`, or else a feature or a window that was added."""
        if name in FIELDS:
            return self._field(name)
        if name in self.feature_names:
            values = self.feature(name)
            return values > 0 if name == "bounce" else values
        return self._windows[name]

    def feature(self, name: str) -> NDArray[Any]:
        """A feature of each visitor's latest session."""
        column = self.features[:, self.feature_names.index(name)]
        return feature_column(name, column.astype(np.float64).round(3))

    def mix(self, kind: Kind) -> tuple[Ints, NDArray[np.float64]]:
        """Each visitor's labels and the shares of their closed sessions, as `ranked` has them."""
        labels, counts = ranked(self._mixes, kind, self.model.names(kind))
        return labels, (counts / self._closed_visits.clip(min=1)[:, None]).round(3)

    def _field(self, name: str) -> Column:
        rows = self.rows
        match name:
            case "visitor_id":
                return self.ids
            case "user_id":
                return self.users
            case "session_id":
                return self.session_ids
            case "provisional":
                is_open = np.zeros(len(self), np.bool_)
                is_open[self._owners[self._latest_open]] = True
                return is_open
            case "first_seen" | "last_seen" | "last_event":
                return rows[name if name == "first_seen" else "end"].view("datetime64[us]")
            case "days_away" | "days_known":
                seen = rows["end" if name == "days_away" else "first_seen"]
                return np.asarray(np.maximum(self._today - seen // DAY, 0))
            case "device" | "channel":
                return _WORDS[name].take(rows[name])
            case "sessions":
                return self._closed_visits
        if name in NAMES:
            return self._names_of(name.removesuffix("_name"))
        if name in OF_THE_MIX:
            labels, shares = self.mix("segment" if "segment" in name else "interest")
            is_share = name.endswith("_share")
            return np.where(labels < 0, np.nan, shares)[:, 0] if is_share else labels[:, 0]
        return label_column(self.labels, name) if name in LABEL.fields else rows[name]  # type: ignore[operator]

    @cached_property
    def labels(self) -> NDArray[Any]:
        """The `LABEL` of each visitor's latest session."""
        labels = np.zeros(len(self), LABEL)
        _recall_labels(self.rows, self.model.version, labels)
        labels[self._owners[self._latest_open]] = self._open.labels.take(self._latest_open)
        return labels

    @cached_property
    def session_ids(self) -> Strings:
        return session_ids(self.ids, self.rows["start"])

    @cached_property
    def users(self) -> Strings:
        codes: Codes = self.rows["user"]
        recorded = self._user_names.take(np.maximum(codes, NOBODY))
        if not (codes < 0).any():
            return recorded
        both = Strings.concat([recorded, self._open.sessions.users])
        return both.take(np.where(codes < 0, len(self) + ~codes, np.arange(len(self))))

    def _names_of(self, field: str) -> Strings:
        names = self.model.names("segment" if "segment" in field else "interest")
        labels, places = np.unique(np.asarray(self._field(field)), return_inverse=True)
        texts = ("" if label == UNASSIGNED else names.get(label, "") for label in labels.tolist())
        return Strings.of(texts).take(places)


@inlined
def recall_label(record: Any, model_version: int, label: Any) -> None:
    """Fill in the `LABEL` of a visitor's last closed session, from what their record keeps."""
    label["segment"], label["reason"] = record["segment"], record["reason"]
    label["interest"] = record["interest"]
    label["interest_probability"] = record["interest_probability"]
    label["confidence"] = record["reason"] != NO_MODEL
    label["model_version"], label["conversion_chance"] = model_version, np.nan


@kernel
def _recall_labels(records: Records, model_version: int, labels: Records) -> None:
    for row in range(len(records)):
        recall_label(records[row], model_version, labels[row])
