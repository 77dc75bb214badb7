"""The batch of events that every input format is decoded into."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Bools, Floats, Ints
from streamclust.columns.strings import Strings

REJECTION_REASONS = ("malformed", "empty", "too_large", "missing_field", "bad_time")
# The empty one stands for a record that has no method, or none that is listed.
METHODS = ("", "GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "CONNECT", "TRACE")


class Rejection(NamedTuple):
    """A record that could not be used."""

    record: int  # As in `Events.record`.
    reason: str  # One of a few fixed words, such as "malformed". Counts are kept by reason.
    detail: str  # The cause, for a person. It quotes no id or URL.


@dataclass(frozen=True, slots=True)
class Events:
    """Decoded records in arrival order, a column per field.

    Every record read is either a row here or one of `rejected`.
    """

    record: Ints  # The line or row number in a file; the index in a list of Kafka values.
    time: Ints  # Microseconds since 1970, UTC.
    visitor: Strings  # Never empty.
    url: Strings
    host: Strings  # For formats that have it apart from the URL.
    event: Strings
    event_id: Strings
    user_id: Strings
    user_agent: Strings
    referrer: Strings
    status: NDArray[np.int16]  # 0 if the record has none.
    value: Floats  # 0 if the record has none, and NaN if it has one that is no number.
    format: NDArray[np.int8]  # An index of `catalog.FORMATS`, which says what `event` means.
    method: NDArray[np.int8]  # An index of `METHODS`.
    is_prefetch: Bools  # Whether a browser asked for it ahead of any click.
    is_user_only: Bools  # Whether `visitor` is a user's id, for want of a device's.
    sequence: NDArray[np.int32]  # Orders a visitor's events of one time. 0 if there is none.
    order_id: Strings
    device: Strings  # This and the next three are as the format's own fields state them.
    medium: Strings
    source: Strings
    campaign: Strings
    category: Strings
    rejected: list[Rejection]

    def __len__(self) -> int:
        return len(self.time)

    def take(self, rows: NDArray[np.integer[Any]], rejected: list[Rejection]) -> Events:
        """The chosen rows, with `rejected` in place of the batch's own."""
        columns = {name: getattr(self, name).take(rows) for name in _COLUMNS}
        return Events(**columns, rejected=rejected)

    @staticmethod
    def merge(batches: Sequence[Events]) -> Events:
        """All the batches as one, in order of `record`."""
        columns: dict[str, Any] = {}
        for name in _COLUMNS:
            parts = [getattr(batch, name) for batch in batches]
            is_text = isinstance(parts[0], Strings)
            columns[name] = Strings.concat(parts) if is_text else np.concatenate(parts)
        rejected = sorted(rejection for batch in batches for rejection in batch.rejected)
        return Events(**columns, rejected=[]).take(columns["record"].argsort(), rejected)


_COLUMNS = [field.name for field in fields(Events) if field.name != "rejected"]
