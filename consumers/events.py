"""The batch of events that every input format is decoded into."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumers.arrays import Floats, Ints
from consumers.strings import Strings


class Rejection(NamedTuple):
    """A record that could not be used."""

    record: int  # As in `Events.record`.
    reason: str  # One of a fixed few words, under which it is counted.
    detail: str  # The cause, for a person.


@dataclass(frozen=True, slots=True)
class Events:
    """Decoded records in arrival order, a column per field.

    Every record read is either a row here or one of `rejected`.
    """

    record: Ints  # The line or row number in a file; the index in a list of Kafka values.
    time: Ints  # Microseconds since 1970, UTC.
    visitor: Strings  # Never empty.
    url: Strings
    event: Strings
    event_id: Strings
    user_id: Strings
    user_agent: Strings
    referrer: Strings
    status: NDArray[np.int16]  # 0 if the record has none.
    value: Floats  # 0 if the record has none.
    rejected: list[Rejection]

    def __len__(self) -> int:
        return len(self.time)
