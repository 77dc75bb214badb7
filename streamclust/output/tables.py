"""Writes data frames as JSON Lines, Parquet or CSV."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Self

import polars as pl
import polars.selectors as cs
import pyarrow as pa

from streamclust.columns.arrow import is_list
from streamclust.columns.rfc3339 import format_times
from streamclust.errors import UserError, writing

type Rows = pl.DataFrame | pa.Table

FORMATS = ("jsonl", "parquet", "csv")
JSON_LINE = "json_line"  # Rows that have this column are JSON already, and are written as that.
_ROW_GROUP = 1 << 16


def write_table(frame: pl.DataFrame, path: Path) -> None:
    """Write `frame` in the format that the suffix of `path` names."""
    with TableWriter(path) as writer:
        writer.write(frame)


def as_frame(rows: Rows) -> pl.DataFrame:
    if isinstance(rows, pl.DataFrame):
        return rows
    # Column by column, since for a table Polars hands the work to its own threads and waits.
    return pl.DataFrame([pl.Series(name, rows[name]) for name in rows.column_names])


def length_of(path: Path) -> int:
    """The rows of a Parquet file, or the bytes of any other. It is 0 if there is no file."""
    size = path.stat().st_size if path.exists() else 0
    if size and path.suffix == ".parquet":
        with reading_back(path):
            return int(pl.scan_parquet(path, glob=False).select(pl.len()).collect().item())
    return size


@contextmanager
def reading_back(path: Path) -> Iterator[None]:
    """Explain a failure to read an output file, which another program must have changed."""
    try:
        yield
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"cannot add to {path} ({cause}): restore it, or move it away") from None


class TableWriter:
    """Writes frames of one schema to one file, which appears whole or not at all.

    The bytes do not depend on how the rows are cut into frames.
    """

    def __init__(self, path: Path) -> None:
        self._format = path.suffix.lower().removeprefix(".")
        if self._format not in FORMATS:
            raise UserError(f"{path}: the name must end in .csv, .parquet or .jsonl")
        if not path.parent.is_dir():
            raise UserError(f"{path}: the folder {path.parent} does not exist")
        self._path = path
        self._unfinished = path.with_name(f".{path.name}.part")
        self._file = self._unfinished.open("wb")
        self._parquet = _ParquetGroups(self._file) if self._format == "parquet" else None

    def write(self, rows: Rows) -> None:
        with writing(self._path):
            if self._parquet:
                self._parquet.write(rows.to_arrow() if isinstance(rows, pl.DataFrame) else rows)
            else:
                write_text(as_frame(rows), self._format, self._file, not self._file.tell())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *error: object) -> None:
        try:
            with writing(self._path), self._file:
                if self._parquet:
                    self._parquet.close()
            if error_type is None:
                self._unfinished.replace(self._path)
        finally:
            self._unfinished.unlink(missing_ok=True)


class _ParquetGroups:
    """Gathers frames into row groups of one size."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._waiting: list[pa.Table] = []
        self._writer: Any = None

    def write(self, rows: pa.Table) -> None:
        self._waiting.append(rows)
        while sum(map(len, self._waiting)) > _ROW_GROUP:
            self._write_group()

    def close(self) -> None:
        if self._waiting:
            self._write_group()
            self._writer.close()

    def _write_group(self) -> None:
        import pyarrow.parquet

        rows = pa.concat_tables(self._waiting)
        # Dictionaries and statistics of text double the time, and save little after compression.
        times = [field.name for field in rows.schema if pa.types.is_timestamp(field.type)]
        # A session's id is a hash, which takes a quarter of the time and doesn't compress.
        codecs = {
            leaf: "none" if leaf == "session_id" else "snappy"
            for field in rows.schema
            for leaf in _leaves(field.name, field.type)
        }
        self._writer = self._writer or pyarrow.parquet.ParquetWriter(
            self._file,
            rows.schema,
            use_dictionary=False,
            write_statistics=times,
            compression=codecs,
        )
        self._writer.write_table(rows[:_ROW_GROUP].combine_chunks())
        self._waiting = [rows[_ROW_GROUP:]]


def _leaves(path: str, kind: pa.DataType) -> list[str]:
    """Parquet's names for the columns of plain values that make up a field."""
    if pa.types.is_struct(kind):
        return [leaf for it in kind for leaf in _leaves(f"{path}.{it.name}", it.type)]
    return _leaves(f"{path}.list.element", kind.value_type) if is_list(kind) else [path]


def write_text(frame: pl.DataFrame, text_format: str, file: BinaryIO, is_first: bool) -> None:
    """Add rows to a CSV or JSON Lines file."""
    if text_format == "csv":
        _for_spreadsheets(with_text_times(frame)).write_csv(file, include_header=is_first)
    elif JSON_LINE in frame:
        frame.select(JSON_LINE).write_csv(file, include_header=False, quote_style="never")
    else:
        with_text_times(frame).write_ndjson(file)


def json_lines(frame: pl.DataFrame) -> list[bytes]:
    """The lines that `write_text` would write, without their ends."""
    is_json = JSON_LINE in frame
    lines = frame[JSON_LINE] if is_json else with_text_times(frame).to_struct().struct.json_encode()
    return lines.cast(pl.Binary).to_list()


def with_text_times(frame: pl.DataFrame) -> pl.DataFrame:
    """Turn each column of UTC times into RFC 3339 text. None of the times may be null."""
    return frame.with_columns(
        format_times(times.to_physical().to_numpy()).to_series().alias(times.name)
        for times in frame
        if times.dtype == pl.Datetime("us", "UTC")
    )


def _for_spreadsheets(frame: pl.DataFrame) -> pl.DataFrame:
    """Flat columns, in which no text can be taken for a formula."""
    # A list becomes JSON text. Polars encodes only structs, so `{"value":` and `}` are cut off.
    flat = frame.unnest(cs.struct(), separator=".").with_columns(
        pl.struct(value=name).struct.json_encode().str.slice(9).str.head(-1).alias(name)
        for name, kind in frame.schema.items()
        if isinstance(kind, pl.List)
    )
    names = _defused(pl.lit(pl.Series(flat.columns)))
    texts = (cs.string() | cs.categorical() | cs.enum()).cast(pl.String)
    flat = flat.with_columns(_defused(texts))
    return flat.rename(dict(zip(flat.columns, pl.select(names).to_series(), strict=True)))


def _defused(text: pl.Expr) -> pl.Expr:
    return text.str.replace(r"^([=+\-@\t\r])", "'$1")
