"""The records that one step takes from the input topic, decoded."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from consumers.kafka.client import Fetched
from consumers.kafka.cursor import join
from streamclust.columns.arrays import Codes, Ints
from streamclust.engine.inputs import Arrivals
from streamclust.formats.values import ValueDecoder


class Delivery(NamedTuple):
    """The records of one step. The same records and `received` give the same `arrivals`."""

    arrivals: Arrivals
    # When each event reached Kafka, if its producer's clock is right. Only metrics rely on that.
    sent_at: Ints
    partitions: Codes  # This and `offsets` place each record, by `Events.record`.
    offsets: Ints

    @staticmethod
    def of(taken: Mapping[int, Fetched], received: int, decoder: ValueDecoder) -> Delivery:
        numbers = sorted(taken)
        records = join([taken[number] for number in numbers])
        partitions = np.repeat(np.array(numbers, np.int32), [len(taken[n].values) for n in numbers])
        events = decoder.decode(records.values)
        stamped = 1000 * records.timestamps_ms[events.record].clip(max=received // 1000)
        arrivals = Arrivals(events, partitions[events.record], received)
        return Delivery(
            arrivals, np.where(stamped > 0, stamped, received), partitions, records.offsets
        )
