"""The rows of a Parquet file in batches of bounded size, however well the file packs them."""

from collections.abc import Iterator, Mapping
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

_BATCH_ROWS = 1 << 15
_BATCH_BYTES = 1 << 23
# A value that is stored once may fill every row, so sizes are known only after reading.
_STEP_ROWS = 256


def open_parquet(file: BinaryIO) -> pq.ParquetFile:
    """Open a file with a read buffer. Without one, a row group's whole column is held."""
    return pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)


def read_batches(
    table: pq.ParquetFile, columns: list[str], members: Mapping[str, list[str]] = {}
) -> Iterator[pa.RecordBatch]:
    """Of a struct column for which `members` lists some, the others need not be read."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for step in _steps(table, columns, members):
        step_size = step.get_total_buffer_size()
        if held and (rows >= _BATCH_ROWS or size + step_size > _BATCH_BYTES):
            yield pa.concat_batches(held)
            held, rows, size = [], 0, 0
        if step_size > _BATCH_BYTES:
            yield from _slices(step, max(len(step) * _BATCH_BYTES // step_size, 1))
        else:
            held.append(step)
            rows, size = rows + len(step), size + step_size
    if held:
        yield pa.concat_batches(held)


def _steps(
    table: pq.ParquetFile, columns: list[str], members: Mapping[str, list[str]]
) -> Iterator[pa.RecordBatch]:
    """A few rows at a time, with dictionary-encoded columns expanded to their values.

    Each read of such a column copies its whole dictionary. So those columns are read in large
    batches, which take little memory until they are expanded.
    """
    fields = [field for field in table.schema_arrow if field.name in columns]
    expanded = pa.schema(_expanded(field) for field in fields if _expanded(field) != field)
    plain = [
        path
        for name in columns
        if name not in expanded.names
        for path in [f"{name}.{member}" for member in members.get(name, ())] or [name]
    ]
    for group in range(table.num_row_groups):
        steps = table.iter_batches(_STEP_ROWS, [group], plain, use_threads=False)
        if not expanded.names:
            yield from steps
            continue
        for coded in table.iter_batches(_BATCH_ROWS, [group], expanded.names, use_threads=False):
            for part, step in zip(_slices(coded, _STEP_ROWS), steps, strict=False):
                arrays = [*step.columns, *part.cast(expanded).columns]
                yield pa.record_batch(arrays, names=[*step.schema.names, *expanded.names])


def _slices(batch: pa.RecordBatch, rows: int) -> Iterator[pa.RecordBatch]:
    return (batch.slice(start, rows) for start in range(0, len(batch), rows))


def _expanded(field: pa.Field) -> pa.Field:
    """`field` with each dictionary type in it replaced by the type of its values."""
    kind = field.type
    if pa.types.is_dictionary(kind):
        return field.with_type(kind.value_type)
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(_expanded, kind)))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        new_list = pa.list_ if pa.types.is_list(kind) else pa.large_list
        return field.with_type(new_list(_expanded(kind.value_field)))
    return field
