"""The rows of a Parquet file in batches of bounded size, however well the file packs them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, islice
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamclust.columns.arrays import Codes, Ints
from streamclust.columns.arrow import numbers_of, offsets_in
from streamclust.columns.jit import kernel

_BATCH_ROWS = 1 << 16
_BATCH_BYTES = 1 << 25  # As `expanded_bytes` counts them.
_BATCH_VALUES = 1 << 20  # Of one leaf, which has many for each row if it is in a list.
# A value that is stored once may fill every row, so the size of text that is read without its
# dictionary is known only after reading.
_STEP_ROWS = 256
_DICTIONARY_BYTES = 1 << 22
# Without a read buffer, a row group's whole column would be held.
_BUFFERED = {"buffer_size": 1 << 20, "pre_buffer": False}


class ParquetRows:
    """A Parquet file. Its leaves, which hold the values, are numbered depth first."""

    def __init__(self, file: BinaryIO) -> None:
        table = pq.ParquetFile(file, **_BUFFERED)
        self._file, self._metadata, self._plain = file, table.metadata, table.reader
        self.schema: pa.Schema = table.schema_arrow
        self.size: int = self._metadata.num_rows
        numbers = count()
        # For each column, its leaves with their types.
        self._columns = [
            dict(zip(islice(numbers, len(kinds)), kinds, strict=True))
            for kinds in (_leaf_types(column.type) for column in self.schema)
        ]
        self._last: tuple[list[int], Any] | None = None

    def batches(self, is_wanted: Sequence[bool] = ()) -> Iterator[pa.RecordBatch]:
        """The rows with the leaves that are wanted, or all. Text may be dictionary-encoded."""
        groups = (self._group(number, is_wanted) for number in range(self._metadata.num_row_groups))
        for batch in _gathered(chain.from_iterable(groups), _BATCH_ROWS // 4):
            yield from _bounded(batch)

    def _group(self, number: int, is_wanted: Sequence[bool]) -> Iterator[pa.RecordBatch]:
        """Numbers and dictionaries are read in large batches, and other text a few rows at a time.

        Each read of a dictionary-encoded column copies its whole dictionary, so it must be large.
        """
        group = self._metadata.row_group(number)
        compact, bulky, coded, is_compact, most = [], [], [], [], 0
        for kinds in self._columns:
            chunks = {at: group.column(at) for at in kinds if not is_wanted or is_wanted[at]}
            # A member of a struct that is always null says nothing, and is slow to read.
            chunks = {at: chunk for at, chunk in chunks.items() if not _is_null(chunk)} or chunks
            if not chunks:
                continue
            small = [at for at, chunk in chunks.items() if _is_compact(chunk, kinds[at])]
            is_stored_coded = any(pa.types.is_dictionary(kinds[at]) for at in chunks)
            is_compact.append(is_stored_coded or len(small) == len(chunks))
            if is_compact[-1]:
                compact += list(chunks)
                coded += [at for at in small if chunks[at].physical_type == "BYTE_ARRAY"]
                most = max(most, *(chunk.num_values for chunk in chunks.values()))
            else:
                bulky += list(chunks)
        rows = group.num_rows // (max(group.num_rows // _BATCH_ROWS, most // _BATCH_VALUES) + 1)
        rows = (rows // _STEP_ROWS + 1) * _STEP_ROWS
        large = self._reader(coded).iter_batches(rows, [number], compact, use_threads=False)
        steps = self._plain.iter_batches(_STEP_ROWS, [number], bulky, use_threads=False)
        if not (compact and bulky):
            yield from steps if bulky else large
            return
        for batch in large:
            done = 0
            for part in _gathered(islice(steps, rows // _STEP_ROWS), rows):
                yield _interleaved(batch.slice(done, len(part)), part, is_compact)
                done += len(part)

    def _reader(self, coded: list[int]) -> Any:
        """A reader that gives the `coded` leaves as dictionaries. Each has one size of batch."""
        if not self._last or self._last[0] != coded:
            options = {"metadata": self._metadata, "read_dictionary": coded, **_BUFFERED}
            self._last = coded, pq.ParquetFile(self._file, **options)
        return self._last[1].reader


def _bounded(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """The same rows in parts that are small enough. Long values may all lie in one of them."""
    rows = -(-len(batch) // (expanded_bytes(batch.to_struct_array()) // _BATCH_BYTES + 1))
    if rows == len(batch):
        yield batch
        return
    for start in range(0, len(batch), rows):
        yield from _bounded(batch.slice(start, rows))


def expanded_bytes(array: pa.Array) -> int:
    """About how large the array would be without dictionaries."""
    kind = array.type
    if pa.types.is_struct(kind):
        return sum(expanded_bytes(array.field(at)) for at in range(kind.num_fields))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_map(kind):
        offsets = offsets_in(array)
        return expanded_bytes(array.values[offsets[0] : offsets[-1]])
    if pa.types.is_dictionary(kind) and len(array.dictionary):
        lengths = np.diff(offsets_in(array.dictionary))
        if lengths.max() <= 32:  # Counting each use is slow, and would change little.
            return 8 * len(array)
        return _total(lengths, np.require(numbers_of(array.indices), np.int32, "W"))
    return int(array.nbytes)


@kernel
def _total(lengths: Ints, codes: Codes) -> int:
    """The sum of the codes' lengths. The code in place of a null may be any number."""
    total, last = 0, np.uint32(len(lengths) - 1)
    for at in range(len(codes)):
        total += lengths[min(np.uint32(codes[at]), last)]
    return total


def _gathered(batches: Iterable[pa.RecordBatch], enough_rows: int) -> Iterator[pa.RecordBatch]:
    """The same rows, with small batches of one schema joined."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in filter(len, batches):
        if held and (len(batch) >= enough_rows or batch.schema != held[0].schema):
            yield _joined(held)
            held, rows, size = [], 0, 0
        held.append(batch)
        rows, size = rows + len(batch), size + batch.get_total_buffer_size()
        if rows >= enough_rows or size >= _BATCH_BYTES // 4:
            yield _joined(held)
            held, rows, size = [], 0, 0
    if held:
        yield _joined(held)


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return pa.concat_batches(batches) if len(batches) > 1 else batches[0]


def _interleaved(one: pa.RecordBatch, other: pa.RecordBatch, is_of_one: list[bool]) -> Any:
    """The columns of two batches as one, in the file's order."""
    left = [zip(it.schema.names, it.columns, strict=True) for it in (other, one)]
    names, columns = zip(*(next(left[side]) for side in is_of_one), strict=True)
    return pa.RecordBatch.from_arrays(list(columns), list(names))


def _is_null(chunk: Any) -> bool:
    known = chunk.statistics
    return known is not None and not known.has_min_max and known.null_count == chunk.num_values


def _is_compact(chunk: Any, kind: pa.DataType) -> bool:
    """Whether many rows of a leaf take little memory, if text is read as a dictionary."""
    if chunk.physical_type == "FIXED_LEN_BYTE_ARRAY":
        return bool(getattr(kind, "storage_type", kind).byte_width <= 32)
    if chunk.physical_type != "BYTE_ARRAY" or pa.types.is_dictionary(kind):
        return True
    is_small = chunk.total_uncompressed_size <= _DICTIONARY_BYTES + 2 * chunk.num_values
    is_text = kind in (pa.string(), pa.large_string(), pa.string_view())
    return is_text and is_small and not any(each.startswith("DELTA") for each in chunk.encodings)


def _leaf_types(kind: pa.DataType) -> list[pa.DataType]:
    stored = getattr(kind, "storage_type", kind)
    members = (_leaf_types(stored.field(at).type) for at in range(stored.num_fields))
    return list(chain.from_iterable(members)) or [kind]
