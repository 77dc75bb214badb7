"""Parquet files, as chunks of rows."""

import io
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import polars as pl
import pyarrow as pa

from consumers.files.chunks import HEAD_BYTES, Chunk, Position, digest
from consumers.files.decompress import CutOffError, Source
from consumers.files.parquet_rows import ParquetRows
from streamclust.errors import NoEventsError
from streamclust.formats.detect import unknown_columns
from streamclust.formats.envelopes.decoder import named_decoder
from streamclust.formats.frames import FrameRecords, wanted_columns, wanted_leaves
from streamclust.settings.input import InputSettings


def cut_parquet(
    file: BinaryIO, source: Source, settings: InputSettings, known: Sequence[Position]
) -> Iterator[Chunk]:
    """The rows beyond any `known` position. The file's first and last bytes identify it."""
    head = digest(file.read(HEAD_BYTES))
    file.seek(max(file.seek(0, io.SEEK_END) - HEAD_BYTES, 0))
    tail = digest(file.read())
    resume = max((offset for offset, *marks in known if marks[:2] == [head, tail]), default=0)
    size = round(source.size * source.weight)
    decoder, done = named_decoder("json", settings), 0
    try:
        table = ParquetRows(file)
        schema, rows = table.schema, table.size
        if not wanted_columns(schema.names, settings):
            raise NoEventsError(f"{source.name}: {unknown_columns(schema.names)}")
        for batch in table.batches(wanted_leaves(schema, settings)):
            first, done = done, done + len(batch)
            unread = batch.slice(min(max(resume - first, 0), len(batch)))
            records = FrameRecords.of(unread, settings, max(resume, first) + 1)
            position = Position(max(done, resume), head, tail)
            disk_bytes = size * done // rows - size * first // rows
            yield Chunk(
                source.name, records, decoder, position, resume > 0, disk_bytes, is_unordered=True
            )
    except (pa.ArrowException, pl.exceptions.PolarsError, OSError) as error:
        cause = str(error).splitlines()[0]
        raise CutOffError(f"{source.name}: the Parquet file is damaged ({cause})") from None
