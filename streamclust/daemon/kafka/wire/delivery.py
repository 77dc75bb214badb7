"""The records that one step takes from the input topic, decoded."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from consumers.kafka.client import Fetched
from consumers.kafka.cursor import join
from streamclust.columns.arrays import Codes, Ints
from streamclust.engine.inputs import Arrivals
from streamclust.formats.values import ValueDecoder


class InputBatch(NamedTuple):
    """The records of one step. Recovery gets the same `arrivals` from the same arguments."""

    arrivals: Arrivals
    # Each event's Kafka timestamp, in microseconds. The producer's clock may be wrong, so only
    # metrics use it.
    sent_at: Ints
    # This and `offsets` have an entry for each record. `Events.record` indexes them.
    partitions: Codes
    offsets: Ints

    @staticmethod
    def of(taken: Mapping[int, Fetched], received: int, decoder: ValueDecoder) -> InputBatch:
        numbers = sorted(taken)
        records = join([taken[number] for number in numbers])
        partitions = np.repeat(np.array(numbers, np.int32), [len(taken[n].values) for n in numbers])
        events = decoder.decode(records.values)
        stamped = 1000 * records.timestamps_ms[events.record].clip(max=received // 1000)
        arrivals = Arrivals(events, partitions[events.record], received)
        sent_at = np.where(stamped > 0, stamped, received)
        return InputBatch(arrivals, sent_at, partitions, records.offsets)
