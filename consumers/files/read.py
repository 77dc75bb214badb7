"""Reads one file as chunks of records, and refuses a file that gives no events."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from consumers.files.chunks import Chunk, Chunker, Position
from consumers.files.decompress import Source, read_blocks, seekable
from streamclust.errors import NoEventsError, UserError
from streamclust.formats.decoder import ambiguity
from streamclust.formats.detect import listed
from streamclust.formats.envelopes.decoder import decoder_for, unwrapped
from streamclust.formats.fields.times import DATE_ORDERS, INVALID, parse_spelled
from streamclust.formats.tables import PARQUET_MAGIC
from streamclust.settings.input import InputSettings

_PROBE_RECORDS = 16
_NUMERIC_DATE = r"(?:^|\s)\d\d?[-/. ]+\d\d?[-/. ]+\d\d"
_DATE_ALONE = r"\d{8}|\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}"
# A file with fields of two of these kinds is meant as events, even if none of them can be read.
_EVENT_ROLES = ({"time"}, {"page", "event"}, {"visitor", "user_id", "address", "session"})


def read_chunks(
    file: Path | Source, settings: InputSettings, known: Sequence[Position] = ()
) -> Iterator[Chunk]:
    """The records of a file, or of standard input for `-`, beyond any `known` position.

    Raises a `UserError` if there are records but none gives an event, and a `CutOffError` after
    the last readable chunk of a broken archive.
    """
    source = file if isinstance(file, Source) else Source.of(file)
    causes: Counter[str] = Counter()
    first: Chunk | None = None
    is_proven = False
    for chunk in _with_date_order(source, settings, known):
        if len(chunk) and not is_proven:
            first = first or chunk
            # Where only the end of a file is new, a broken line there says nothing about the file.
            is_proven = chunk.is_resumed or _gives_events(chunk, causes)
            if not is_proven and source.can_reread:
                # Look ahead, so that no line of a file without events is counted or sent.
                ahead = filter(len, _with_date_order(source, settings, known))
                is_proven = any(_gives_events(each, causes) for each in ahead)
                if not is_proven:
                    break
        yield chunk
    if first and not is_proven:
        found = first.decoder.describe(first.records)[1]
        is_meant = sum(not roles.isdisjoint(found) for roles in _EVENT_ROLES) >= 2
        raise (UserError if is_meant else NoEventsError)(_no_events_message(first, causes))


def _with_date_order(
    source: Source, settings: InputSettings, known: Sequence[Position]
) -> Iterator[Chunk]:
    """The file's chunks, set to decode with the order of day and month that the file uses."""
    date_order = None
    for chunk in cut_file(source, settings, known):
        if len(chunk) and date_order is None:
            probe = chunk.decoder.time_text(chunk.records.take(slice(_PROBE_RECORDS))).to_list()
            _refuse_dates_alone(chunk, probe)
            date_order = _date_order(source, chunk, probe)
        if date_order not in (None, settings.date_order):
            ordered = settings.model_copy(update={"date_order": date_order})
            chunk = replace(chunk, decoder=decoder_for(chunk.decoder.reader, ordered))
        yield chunk


def _gives_events(chunk: Chunk, causes: Counter[str]) -> bool:
    """Whether any record decodes. If none does, the reasons are counted in `causes`."""
    if len(chunk.decoder.decode(chunk.records.take(slice(_PROBE_RECORDS)))):
        return True
    events = chunk.decode()
    causes.update(rejection.detail for rejection in events.rejected[:1000] if len(causes) < 1000)
    return len(events) > 0


def _no_events_message(chunk: Chunk, causes: Counter[str]) -> str:
    cause = causes.most_common(1)[0][0]
    line = next((each.record for each in chunk.decode().rejected if each.detail == cause), None)
    place = f"line {line}: " if line else ""
    message = f"{chunk.source}: no record could be read; {place}{cause}"
    first = chunk.records.take(slice(1))
    decoder, inside = unwrapped(chunk.decoder, first)[0]
    if not decoder.reader.is_keyed:
        return f"{message} (the fields are {listed(decoder.reader.names)})"
    with suppress(ValueError, RecursionError, AttributeError):
        record = json.loads((inside if inside.size else first).to_list()[0])
        lists = [key for key, value in record.items() if isinstance(value, list)]
        hint = f"; if {listed(lists[:1])} holds the events, save that array alone" if lists else ""
        return f"{message} (the first record's fields are {listed(list(record))}{hint})"
    return message


def _refuse_dates_alone(chunk: Chunk, probe: list[str]) -> None:
    """Refuse times that are only dates, since every event would be at midnight.

    The time of day is then probably in a field whose name isn't recognised. `probe` has
    the times of the first few records.
    """
    if chunk.decoder.settings.time != "auto" or not _are_dates(probe):
        return
    if _are_dates(chunk.decoder.time_text(chunk.records).to_list()):
        raise UserError(
            f"{chunk.source}: times such as {next(filter(None, probe))!r} have no time of day; set "
            "input.time to the field that has it or, if there is none, to that of the date"
        )


def _are_dates(times: list[str]) -> bool:
    return any(times) and all(re.fullmatch(_DATE_ALONE, time) for time in times if time)


def _date_order(source: Source, first: Chunk, probe: list[str]) -> str:
    """The one order of day, month and year that fits, reading as far ahead as it takes."""
    settings = first.decoder.settings
    if settings.date_order != "auto":
        return settings.date_order
    if not any(re.search(_NUMERIC_DATE, text) for text in probe):
        return "auto"
    misfits = np.zeros(len(DATE_ORDERS), np.int64)
    doubt = ""
    for chunk in cut_file(source, settings, ()) if source.can_reread else [first]:
        text = chunk.decoder.time_text(chunk.records)
        times, outcomes = np.stack([parse_spelled(text, order) for order in DATE_ORDERS], axis=1)
        fits = outcomes != INVALID
        misfits += (fits.any(axis=0) & ~fits).sum(axis=1)
        best = np.flatnonzero(misfits == misfits.min())
        if misfits.min() > 0:
            raise UserError(
                f"{chunk.source}: no one order of day and month fits all dates; "
                "set input.date_order to dmy, mdy or ymd"
            )
        if len(best) == 1:
            return DATE_ORDERS[best[0]]
        differing = np.flatnonzero((times[best] != times[best[0]]).any(axis=0))
        if len(differing) and not doubt:
            doubt = f"line {chunk.numbers[differing[0]]}: {ambiguity(text.text(differing[0]))}"
    if doubt:
        raise UserError(f"{first.source}: {doubt}")
    return DATE_ORDERS[misfits.argmin()]


def cut_file(source: Source, settings: InputSettings, known: Sequence[Position]) -> Iterator[Chunk]:
    """As `read_chunks`, but without checking that there are events or finding the date order."""
    chunker = Chunker(source.name, settings, known)
    blocks = read_blocks(source, prompt=not known)
    for index, (block, size) in enumerate(blocks):
        if index == 0 and block[:4].tobytes() == PARQUET_MAGIC:
            from consumers.files.parquet import cut_parquet

            with seekable(source, chain([(block, size)], blocks)) as file:
                yield from cut_parquet(file, source, settings, known)
            return
        for chunk in chunker.feed(block):
            yield replace(chunk, disk_bytes=round(size * source.weight))
            size = 0
    # Not reached if an archive is cut off: its last line is cut short, and might pass for whole.
    yield from chunker.feed(np.empty(0, np.uint8), final=True)
