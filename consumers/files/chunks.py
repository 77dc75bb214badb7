"""Cuts a file's bytes into chunks of whole records, and tracks the position to resume from."""

import codecs
import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from threading import Lock
from typing import NamedTuple

import numpy as np
import polars as pl

from consumers.files.signatures import refuse_binary, wide_encoding
from consumers.files.transcoding import Transcoder
from streamclust.columns.arrays import Bytes, Ints
from streamclust.columns.scan import HASH
from streamclust.columns.text import invalid_rows, percent_encoded
from streamclust.errors import UserError
from streamclust.formats.catalog import FORMATS
from streamclust.formats.catalog.servers import IIS_FIELDS
from streamclust.formats.catalog.usual import plain_name
from streamclust.formats.decoder import Decoder
from streamclust.formats.detect import FIELDS_DIRECTIVE, Layout, detect, named_reader
from streamclust.formats.envelopes.decoder import decoder_for
from streamclust.formats.events import Events, Rejection
from streamclust.formats.fields.ids import ID_ROLES, is_rounded, without_zero_fraction
from streamclust.formats.frames import AnyRecords
from streamclust.formats.mapping import candidates, wanted_fields
from streamclust.formats.readers.delimited import DelimitedReader
from streamclust.formats.records import MAX_RECORD_BYTES, RawRecords
from streamclust.settings.input import UTF8, InputSettings

log = logging.getLogger(__name__)

HEAD_BYTES = 1 << 14
RAW_HEAD_BYTES = 5 * HEAD_BYTES  # Enough to give `HEAD_BYTES` of UTF-8 from any encoding.
_TAIL_BYTES = 256
_PATIENT_LINES = 30


class Position(NamedTuple):
    """How far a file has been read.

    The file is identified by hashes of its content, so it is still recognised after it has been
    renamed or compressed.
    """

    offset: int  # In the unpacked content, as UTF-8; in a Parquet file, a count of rows.
    head: str  # A hash of the content's first bytes, up to the offset.
    tail: str  # A hash of the last bytes before the offset.
    encoding: str = UTF8  # What the content was read as.


def digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=12).hexdigest()


def furthest(raw_head: bytes, known: Sequence[Position]) -> Position | None:
    """The furthest `known` position in the file that begins with `raw_head`, if there is one."""
    head_in = cache(lambda encoding: _head_in(encoding, raw_head))
    digest_to = cache(lambda encoding, length: digest(head_in(encoding)[:length]))
    alike = (
        each
        for each in known
        if digest_to(each.encoding, min(each.offset, len(head_in(each.encoding)))) == each.head
    )
    return max(alike, default=None)


def _head_in(encoding: str, raw_head: bytes) -> bytes:
    with suppress(UnicodeError):
        return (raw_head if encoding == UTF8 else Transcoder(encoding).feed(raw_head))[:HEAD_BYTES]
    return b""


@dataclass(frozen=True, slots=True)
class Chunk:
    """Whole records of one file, not yet decoded. An empty chunk only reports progress."""

    source: str
    records: AnyRecords
    decoder: Decoder
    position: Position  # After the last record.
    is_resumed: bool  # Whether some of the file had been read before.
    disk_bytes: int = 0  # The share of the file's size that this chunk accounts for.
    # A file's chunks share this. The first to log a wrong encoding keeps it, so it is logged once.
    encoding_noted: Lock = field(default_factory=Lock)
    is_unordered: bool = False  # Whether the file is of a kind whose order means nothing.

    def __len__(self) -> int:
        return self.records.size

    @property
    def numbers(self) -> Ints:
        """The `Events.record` of each record."""
        return self.records.number

    def decode(self) -> Events:
        """The events of these records. It may be called on any thread."""
        events = self.decoder.decode(self.records)
        if events.rejected:
            self._note_encoding(events.rejected)
            if isinstance(self.decoder.reader, DelimitedReader):
                self._refuse_another_header(self.decoder.reader, events.rejected)
        return events

    def _note_encoding(self, rejected: list[Rejection]) -> None:
        """Log a hint if lines were rejected for their encoding. Often only a few of them are."""
        is_noted = self.decoder.reader.is_log or self.encoding_noted.locked()
        if is_noted or not isinstance(self.records, RawRecords):
            return
        numbers = [each.record for each in rejected if each.reason == "malformed"]
        malformed = self.records.take(self.numbers.searchsorted(np.unique(numbers)))
        invalid = malformed.number[invalid_rows(malformed.text)]
        if len(invalid) and self.encoding_noted.acquire(blocking=False):
            encoding = self.decoder.settings.encoding
            log.info(
                "%s: line %d and any like it are rejected, as they are not %s text; set "
                "input.encoding to the file's encoding%s",
                *(self.source, invalid[0], encoding.upper()),
                ", such as windows-1252" * (encoding == UTF8),
            )

    def _refuse_another_header(self, reader: DelimitedReader, rejected: list[Rejection]) -> None:
        """Refuse tables joined end to end, as all would be read with the first one's columns."""
        rows = self.numbers.searchsorted([rejection.record for rejection in rejected])
        for rejection, line in zip(rejected, self.records.take(rows).to_list(), strict=True):
            if reader.is_another_header(line):
                raise UserError(
                    f"{self.source}: line {rejection.record} is a header with other columns "
                    "than the first; give each table as a file of its own"
                )

    def values(self) -> list[bytes]:
        """Each record as a Kafka value: as it is or, if it needs its file's header, as JSON."""
        raw, reader = self.records.to_list(), self.decoder.reader
        if reader.stands_alone or not raw:
            return raw
        cells, settings = reader.read(self.records.as_text()), self.decoder.settings
        known = {plain_name(name): name for name in wanted_fields(settings)[::-1]}
        ids = {
            plain_name(name)
            for form in FORMATS
            for role in ID_ROLES
            for name in candidates(settings, form, role)
        }
        good, columns = cells.faults == 0, {}
        if (
            reader.is_local
        ):  # Send rows with an ambiguous 1.234 raw, since JSON would hide the doubt.
            rejected = self.decoder.decode(self.records).rejected
            good &= ~np.isin(self.numbers, [r.record for r in rejected if r.reason == "malformed"])
        for column, index in sorted(enumerate(cells.fields), key=lambda pair: -pair[1]):
            text = cells.column(column)
            invalid = invalid_rows(text)
            good &= ~invalid | reader.is_log
            text, name = percent_encoded(text, invalid), plain_name(reader.names[index])
            if name in ids and not reader.is_log:
                good &= ~is_rounded(text)
                text = without_zero_fraction(text)
            columns[known[name]] = text.to_series()
        objects = pl.DataFrame(columns).write_ndjson().encode().split(b"\n")
        return [objects[row] if good[row] and columns else raw[row] for row in range(len(raw))]


class Chunker:
    """Takes the content of one file block by block, and gives chunks of its records.

    Records before a `known` position were read earlier, and are skipped.
    """

    def __init__(
        self, source: str, settings: InputSettings, known: Sequence[Position] = ()
    ) -> None:
        self.source, self.settings = source, settings
        self._known = [Position(*position) for position in known]
        self._resume: Position | None = None
        self._layout: Layout | None = None
        # Until a W3C log has had a #Fields line, it is taken to have the default fields of IIS.
        self._decoder = Decoder(named_reader(IIS_FIELDS, InputSettings()), settings)
        self._transcoder = None if settings.encoding == UTF8 else Transcoder(settings.encoding)
        self._encoding_noted = Lock()
        self._raw_head = self._head = self._tail = self._rest = b""
        self.offset = 0  # Where `_rest`, which holds no whole record, begins.

    @property
    def position(self) -> Position:
        if self._resume and self.offset < self._resume.offset:
            return self._resume
        head, tail = digest(self._head[: self.offset]), digest(self._tail)
        return Position(self.offset, head, tail, self.settings.encoding)

    def feed(self, block: Bytes, final: bool = False) -> Iterator[Chunk]:
        """The records that `block` completes."""
        block = self._as_utf8(block, final)
        self._head += block[: HEAD_BYTES - len(self._head)].tobytes()
        data = np.concatenate([np.frombuffer(self._rest, np.uint8), block]) if self._rest else block
        if self._layout is None:
            head = data[:MAX_RECORD_BYTES].tobytes()
            self._layout = self._begin(head, final)
            if self._layout is None:
                self._rest = head
                return
            data = data[self.offset :]
        records, done = self._layout.cutter.cut(data, final)
        self._rest = data[done:].tobytes()
        base, tail = self.offset, self._tail
        resume = self._resume.offset - base if self._resume else 0
        if 0 < resume <= done and digest(_last(tail, data, resume)) != self.position.tail:
            self._refuse_another_encoding()
            raise UserError(
                f"{self.source}: begins like content that was read before, but differs further on; "
                "read it into a new state folder"
            )
        if final and resume > done:
            self._refuse_another_encoding()
            log.info("%s is skipped: it begins like a longer file that was read", self.source)
        for decoder, part, stop in self._sections(records, done):
            self.offset, self._tail = base + stop, _last(tail, data, stop)
            unread = part.take(slice(part.start.searchsorted(resume), None))
            is_resumed = self._resume is not None
            yield Chunk(
                self.source, unread, decoder, self.position, is_resumed, 0, self._encoding_noted
            )

    def _as_utf8(self, block: Bytes, final: bool) -> Bytes:
        if self._layout is None:
            self._raw_head += block[: RAW_HEAD_BYTES - len(self._raw_head)].tobytes()
            refuse_binary(self._raw_head, self.source)
        if self._transcoder is None:
            return block
        try:
            return np.frombuffer(bytearray(self._transcoder.feed(block.tobytes(), final)), np.uint8)
        except UnicodeError as error:
            raise UserError(f"{self.source}: does not fit input.encoding ({error})") from None

    def _refuse_another_encoding(self) -> None:
        """Refuse to resume under another encoding, in which the stored offset may not hold."""
        if self._resume and self._resume.encoding != self.settings.encoding:
            raise UserError(
                f"{self.source}: was read before as {self._resume.encoding}, and input.encoding is "
                f"now {self.settings.encoding}; set it back, or use a new state folder"
            )

    def _begin(self, head: bytes, final: bool) -> Layout | None:
        """Detect the format and find where to resume, or return None if more bytes are needed."""
        content = head.removeprefix(codecs.BOM_UTF8)
        lines = content.lstrip().count(b"\n")
        may_wait = not final and len(head) < MAX_RECORD_BYTES and lines < _PATIENT_LINES
        if (may_wait and not lines) or (final and not content.strip()):
            return None
        if b"\0" in content[:8] and (likely := wide_encoding(self._raw_head)):
            raise UserError(
                f"{self.source}: looks like {likely.upper()} text, not "
                f"{self.settings.encoding.upper()}; set input.encoding={likely}"
            )
        try:
            layout = detect(content, self.settings)
        except UserError as error:
            if may_wait:
                return None
            raise type(error)(f"{self.source}: {error}") from None
        self._resume = furthest(self._raw_head, self._known)
        if self._resume and digest(self._head[: self._resume.offset]) != self._resume.head:
            self._refuse_another_encoding()
        self.offset = len(head) - len(content)
        if layout.reader:
            self._decoder = decoder_for(layout.reader, self.settings)
        return layout

    def _sections(
        self, records: RawRecords, done: int
    ) -> Iterator[tuple[Decoder, RawRecords, int]]:
        """Split `records` wherever a W3C #Fields line changes the fields.

        Each part comes with its decoder and the offset at which its bytes end.
        """
        assert self._layout is not None
        below_header = records.number.searchsorted(self._layout.header_line + 1)
        records = records.take(slice(below_header, None))
        if self._layout.has_directives:
            is_comment = records.data[records.start] == HASH
            first = 0
            for row in np.flatnonzero(is_comment).tolist():
                line = records.data[records.start[row] : records.end[row]].tobytes()
                if line.startswith(FIELDS_DIRECTIVE.encode()):
                    reader = named_reader(line.decode(errors="replace"), self.settings)
                    if reader is not self._decoder.reader:
                        rows = first + np.flatnonzero(~is_comment[first:row])
                        yield self._decoder, records.take(rows), int(records.start[row])
                        self._decoder, first = Decoder(reader, self.settings), row
            records = records.take(first + np.flatnonzero(~is_comment[first:]))
        yield self._decoder, records, done


def _last(before: bytes, data: Bytes, end: int) -> bytes:
    """The last `_TAIL_BYTES` before `data[end]`, given the bytes that came just `before` `data`."""
    return (before + data[max(end - _TAIL_BYTES, 0) : end].tobytes())[-_TAIL_BYTES:]
