"""Writes data frames as JSON Lines, Parquet or CSV."""

from __future__ import annotations

from pathlib import Path
from types import TracebackType
from typing import Any, Self

import polars as pl
import polars.selectors as cs

from consumers.errors import UserError

FORMATS = ("jsonl", "parquet", "csv")


def write_table(frame: pl.DataFrame, path: Path) -> None:
    """Write `frame` in the format that the suffix of `path` names."""
    with TableWriter(path) as writer:
        writer.write(frame)


class TableWriter:
    """Writes frames of one schema to one file, which appears whole or not at all."""

    def __init__(self, path: Path) -> None:
        self._format = path.suffix.lower().removeprefix(".")
        if self._format not in FORMATS:
            raise UserError(f"{path}: the name must end in .csv, .parquet or .jsonl")
        if not path.parent.is_dir():
            raise UserError(f"{path}: the folder {path.parent} does not exist")
        self._path = path
        self._unfinished = path.with_name(f".{path.name}.part")
        self._file = self._unfinished.open("wb")
        self._parquet: Any = None

    def write(self, frame: pl.DataFrame) -> None:
        if self._format == "parquet":
            self._write_parquet(frame)
        elif self._format == "csv":
            _for_spreadsheets(with_text_times(frame)).write_csv(
                self._file, include_header=not self._file.tell()
            )
        else:
            with_text_times(frame).write_ndjson(self._file)

    def _write_parquet(self, frame: pl.DataFrame) -> None:
        import pyarrow.parquet

        table = frame.to_arrow()
        if self._parquet is None:
            self._parquet = pyarrow.parquet.ParquetWriter(self._file, table.schema)
        self._parquet.write_table(table)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            with self._file:
                if self._parquet is not None:
                    self._parquet.close()
            if error is None:
                self._unfinished.replace(self._path)
        finally:
            self._unfinished.unlink(missing_ok=True)


def with_text_times(frame: pl.DataFrame) -> pl.DataFrame:
    """UTC times as RFC 3339, with a fraction of a second only where there is one."""
    return frame.with_columns(cs.datetime(time_zone="UTC").dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ"))


def _for_spreadsheets(frame: pl.DataFrame) -> pl.DataFrame:
    """Flat columns, in which no text can be taken for a formula."""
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
