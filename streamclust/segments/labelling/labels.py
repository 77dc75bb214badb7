"""The labels that a session is given, declared once for every output.

To add one, give it a line in `Labels` and fill it in `Model.label` and `Model.label_open`. The
look-ups, the OpenAPI document, the topics, the files and the exports are all made from `Labels`.
"""

from collections.abc import Sequence
from typing import Annotated, NamedTuple, TypedDict

import numpy as np

from streamclust.columns.arrays import Codes, Ints, Records
from streamclust.columns.arrow import Column
from streamclust.columns.strings import Strings
from streamclust.sessions.batch import Sessions

UNASSIGNED = -1
REASONS = ("no_model", "bounce", "nearest_leaf", "fits_nothing", "forecast")


class Label(NamedTuple):
    """How a label is held in an array, and where it is published."""

    dtype: type[np.generic]  # A float is published with three decimals.
    in_sessions: bool = True  # Whether a closed session's row has it. An assignment always does.
    words: Strings | None = None  # If the number is an index, the words that it stands for.


class Labels(TypedDict):
    """Every label, in the order and with the type in which it is published.

    The two names are not labels of their own: look-ups and exports take them from the Model.
    """

    segment: Annotated[int | None, Label(np.int32)]
    segment_name: str | None
    # The chance that `segment` is the one that the session ends with.
    confidence: Annotated[float, Label(np.float32, in_sessions=False)]
    reason: Annotated[str, Label(np.int32, in_sessions=False, words=Strings.of(REASONS))]
    interest: Annotated[int | None, Label(np.int32)]
    interest_name: str | None
    interest_probability: Annotated[float, Label(np.float32, in_sessions=False)]
    # The chance that an open session ends with the outcome.
    conversion_chance: Annotated[float | None, Label(np.float32, in_sessions=False)]
    component: Annotated[int | None, Label(np.int64)]
    model_version: Annotated[int, Label(np.int64)]


LABELS: dict[str, Label] = {
    name: label
    for name, annotation in Labels.__annotations__.items()
    for label in getattr(annotation, "__metadata__", ())
}
# What a Model says of one session. The component comes from the learner's graph instead.
LABEL = np.dtype([(name, label.dtype) for name, label in LABELS.items() if name != "component"])


class Labelled(NamedTuple):
    """A batch of sessions with their labels."""

    sessions: Sessions
    labels: Records  # Of `LABEL`.
    components: Ints  # `UNASSIGNED` for an open session, or one with no pages.

    @staticmethod
    def without_components(sessions: Sessions, labels: Records) -> Labelled:
        return Labelled(sessions, labels, np.full(len(sessions), UNASSIGNED))

    @staticmethod
    def concat(batches: Sequence[Labelled]) -> Labelled:
        if len(batches) == 1:
            return batches[0]
        sessions, *arrays = zip(*batches, strict=True)
        return Labelled(Sessions.concat(sessions), *map(np.concatenate, arrays))

    def take(self, rows: Ints | slice) -> Labelled:
        return Labelled(self.sessions.take(rows), self.labels[rows], self.components[rows])

    def column(self, name: str) -> Column:
        """The published values of one of `LABELS`."""
        return self.components if name == "component" else label_column(self.labels, name)


class Relabelled(NamedTuple):
    """New labels for closed sessions, to be noted in their visitors' records."""

    visitors: Strings
    starts: Ints
    before: Codes  # As from `lasting_ids`.
    labels: Records  # Of `LABEL`.

    @staticmethod
    def first(sessions: Sessions, labels: Records) -> Relabelled:
        """For sessions that had none."""
        starts, none = (
            sessions.rows["start"].copy(),
            np.full((len(labels), 2), UNASSIGNED, np.int32),
        )
        return Relabelled(sessions.visitors, starts, none, labels)

    def take(self, rows: Ints) -> Relabelled:
        visitors, starts, before, labels = self
        return Relabelled(visitors.take(rows), starts[rows], before[rows], labels.take(rows))


def lasting_ids(labels: Records) -> Codes:
    """A row for each of `labels`, with its segment and its interest."""
    return np.column_stack([labels["segment"], labels["interest"]])


def label_column(labels: Records, name: str) -> Column:
    values = labels[name]
    if words := LABELS[name].words:
        return words.take(values)
    return values.astype(np.float64).round(3) if values.dtype.kind == "f" else values
