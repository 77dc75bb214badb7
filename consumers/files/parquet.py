"""Parquet files, as chunks of rows."""

import io
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import polars as pl
import pyarrow as pa

from consumers.files.chunks import HEAD_BYTES, Chunk, Position, digest
from consumers.files.decompress import CutOffError, Source
from consumers.files.parquet_rows import open_parquet, read_batches
from streamclust.errors import NoEventsError
from streamclust.formats.detect import unknown_columns
from streamclust.formats.envelopes.decoder import named_decoder
from streamclust.formats.values import frame_records, wanted_columns, wanted_members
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
        table = open_parquet(file)
        names, rows = table.schema_arrow.names, table.metadata.num_rows
        columns = list(wanted_columns(names, settings))
        if not columns:
            raise NoEventsError(f"{source.name}: {unknown_columns(names)}")
        members = {
            field.name: wanted_members(field.name, field.type.names, settings)
            for field in table.schema_arrow
            if field.name in columns and pa.types.is_struct(field.type)
        }
        for batch in read_batches(table, columns, members):
            first, done = done, done + len(batch)
            records = frame_records(_frame(batch).slice(max(resume - first, 0)), settings)
            records = records._replace(number=records.number + max(resume, first) + 1)
            position = Position(max(done, resume), head, tail)
            disk_bytes = size * done // rows - size * first // rows
            yield Chunk(
                source.name, records, decoder, position, resume > 0, disk_bytes, is_unordered=True
            )
    except (pa.ArrowException, pl.exceptions.PolarsError, OSError) as error:
        cause = str(error).splitlines()[0]
        raise CutOffError(f"{source.name}: the Parquet file is damaged ({cause})") from None


def _frame(batch: pa.RecordBatch) -> pl.DataFrame:
    """Polars refuses zones such as +05:30, which pandas writes. UTC names the same instants."""
    fields = [
        field.with_type(pa.timestamp(field.type.unit, "UTC"))
        if getattr(field.type, "tz", None)
        else field
        for field in batch.schema
    ]
    return pl.DataFrame(batch.cast(pa.schema(fields)))
