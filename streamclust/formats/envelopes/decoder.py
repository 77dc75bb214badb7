"""Decodes JSON records, any of which may be an envelope or a batch."""

from collections.abc import Sequence, Sized
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Ints, offsets_of
from streamclust.columns.strings import Strings
from streamclust.errors import UserError
from streamclust.formats.decoder import Decoder
from streamclust.formats.detect import named_reader
from streamclust.formats.envelopes.opening import Opened, find_envelopes
from streamclust.formats.events import Events, Rejection
from streamclust.formats.frames import AnyRecords
from streamclust.formats.readers.cells import Reader
from streamclust.formats.records import RawRecords
from streamclust.settings.input import InputSettings


class Contents(NamedTuple):
    """What some records hold, numbered from 0 in the order in which it came."""

    groups: list[tuple[Decoder, RawRecords]]  # One for each format.
    rejected: list[Rejection]
    origin: Ints  # By that number, the number of the record that held it.


class EnvelopeDecoder(Decoder):
    """A record gives at least one event or rejection, and all of them have its number.

    >>> click = b'{"visitor_id": "v1", "timestamp": 1767607200, "url": "/p/1"}'
    >>> records = RawRecords.of([click, b'{"batch": [%s, %s]}' % (click, click)])
    >>> named_decoder("json", InputSettings()).decode(records).record.tolist()
    [0, 1, 1]
    """

    def decode(self, records: AnyRecords) -> Events:
        # Either way gives the same events, since an envelope that isn't opened is rejected. The
        # first record only tells which way is likely to be faster.
        if _has_envelopes(records.take(slice(1)), self.settings):
            return _decode(self.contents(records))
        events = super().decode(records)
        if not events.rejected:
            return events
        suspects = records.take(np.isin(records.number, [each.record for each in events.rejected]))
        if not _has_envelopes(suspects, self.settings):
            return events
        events.rejected.clear()
        return merge_events([events, _decode(self.contents(suspects))])

    def describe(self, records: AnyRecords) -> tuple[list[str], dict[str, list[str]]]:
        if not _has_envelopes(records, self.settings):
            return super().describe(records)
        formats, fields = ["JSON envelopes or batches"], dict[str, list[str]]()
        for decoder, part in self.contents(records).groups:
            part_formats, part_fields = decoder.describe(part)
            formats += part_formats
            for role, names in part_fields.items():
                fields[role] = list(dict.fromkeys(fields.get(role, []) + names))
        return list(dict.fromkeys(formats)), fields

    def time_text(self, records: AnyRecords) -> Strings:
        """The time of each record's first event, as it is written."""
        if not _has_envelopes(records, self.settings):
            return super().time_text(records)
        groups, rejected, origin = self.contents(records)
        texts = [decoder.time_text(part) for decoder, part in groups]
        refused = np.array([each.record for each in rejected], np.int64)
        order = np.concatenate([*(part.number for _, part in groups), refused]).argsort()
        firsts = order[origin.searchsorted(records.number)]
        return Strings.concat([*texts, Strings.blank(len(refused))]).take(firsts)

    def contents(self, records: AnyRecords) -> Contents:
        records = records.as_text()
        opened = Opened(records, self.settings)
        numbers = [part.records.number for part in opened.parts.values()]
        numbers += [fault.number for fault in opened.faults]
        origin = np.concatenate(numbers)
        places = [part.place for part in opened.parts.values()] + [
            fault.place for fault in opened.faults
        ]
        order = np.lexsort((np.concatenate(places), origin))
        ranks = iter(_ranks(order, numbers))
        groups = [
            (_plain_decoder(name, self.settings), part.records._replace(number=next(ranks)))
            for name, part in opened.parts.items()
        ]
        rejected = [
            Rejection(rank, fault.reason, fault.detail)
            for fault in opened.faults
            for rank in next(ranks).tolist()
        ]
        nothing = _plain_decoder("json", self.settings), records.take(slice(0))
        return Contents(groups or [nothing], rejected, origin[order])


def _has_envelopes(records: AnyRecords, settings: InputSettings) -> bool:
    is_possible = isinstance(records, RawRecords) or records.may_be_envelopes
    return is_possible and find_envelopes(records.as_text(), settings) is not None


def unwrapped(decoder: Decoder, records: AnyRecords) -> Sequence[tuple[Decoder, AnyRecords]]:
    """The records by format, with the contents of any envelope or batch in its place."""
    if isinstance(decoder, EnvelopeDecoder) and _has_envelopes(records, decoder.settings):
        return decoder.contents(records).groups
    return [(decoder, records)]


def decoder_for(reader: Reader, settings: InputSettings) -> Decoder:
    """A decoder for the reader's records, which opens envelopes if they are JSON."""
    return (EnvelopeDecoder if reader.is_keyed else Decoder)(reader, settings)


@lru_cache(maxsize=64)
def named_decoder(name: str, settings: InputSettings) -> Decoder:
    """A decoder for a format that needs no header."""
    return decoder_for(_plain_decoder(name, settings).reader, settings)


@lru_cache(maxsize=64)
def _plain_decoder(name: str, settings: InputSettings) -> Decoder:
    with suppress(UserError):  # If the format lacks a configured field, reject its lines as JSON.
        return Decoder(named_reader(name, settings), settings)
    return Decoder(named_reader("json", settings), settings)


def merge_events(batches: Sequence[Events], rejected: Sequence[Rejection] = ()) -> Events:
    """As `Events.merge`, with more rejections. The events of one record stay in their order."""
    events = batches[0]
    if len(batches) > 1 or (events.record[1:] < events.record[:-1]).any():
        numbers = np.concatenate([batch.record for batch in batches])
        order = numbers.argsort(kind="stable")
        ranks = _ranks(order, batches)
        ranked = [replace(batch, record=rank) for batch, rank in zip(batches, ranks, strict=True)]
        events = replace(Events.merge(ranked), record=numbers[order])
    return replace(events, rejected=sorted([*events.rejected, *rejected]))


def _ranks(order: Ints, parts: Sequence[Sized]) -> list[Ints]:
    """Where each row of each part comes, once all are joined and put in `order`."""
    return np.split(order.argsort(), offsets_of(np.array([*map(len, parts)]))[1:-1])


def _decode(contents: Contents) -> Events:
    groups, refused, origin = contents
    events = merge_events([decoder.decode(part) for decoder, part in groups], refused)
    ranks = np.array([each.record for each in events.rejected], np.int64)
    numbers = origin[ranks]
    firsts, ends = origin.searchsorted(numbers), origin.searchsorted(numbers, "right")
    rejected = [
        Rejection(number, reason, f"event {rank - first + 1} of the batch: " * is_batch + detail)
        for (rank, reason, detail), number, first, is_batch in zip(
            events.rejected,
            *(it.tolist() for it in (numbers, firsts, ends > firsts + 1)),
            strict=True,
        )
    ]
    return replace(events, record=origin[events.record], rejected=sorted(rejected))
