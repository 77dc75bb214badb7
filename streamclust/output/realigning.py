"""Keeps the columns of a sessions file aligned when the counters change from run to run.

The file has every feature that any of its rows has, and a row is empty in those that it lacks.
"""

import csv
import io
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import polars as pl

from streamclust.errors import writing
from streamclust.output.durable import sync
from streamclust.output.text_rows import csv_columns, split_rows

_FEATURE = "features."


def joint_columns(old: Sequence[str], new: Sequence[str]) -> list[str] | None:
    """The CSV columns `old` with any further features of `new`, if nothing else differs.

    >>> joint_columns(["id", "features.a", "value"], ["id", "features.b", "value"])
    ['id', 'features.a', 'features.b', 'value']
    """
    first, end = _features_in(old)
    new_first, new_end = _features_in(new)
    if (old[:first], old[end:]) != (new[:new_first], new[new_end:]):
        return None
    return [*old[:end], *(name for name in new if name not in old), *old[end:]]


def realigned(rows: Iterable[bytes], old: Sequence[str], new: Sequence[str]) -> Iterator[bytes]:
    """CSV rows with the columns `old`, as rows with `new`, which are their `joint_columns`."""
    (first, end), (_, new_end) = _features_in(old), _features_in(new)
    places = [old.index(name) - first + 1 if name in old else 0 for name in new[first:new_end]]
    for row in rows:
        # No value from the features on has a comma, so the text before them needs no parsing.
        fields = row.rsplit(b",", len(old) - first)
        if len(fields) <= len(old) - first:  # A blank or broken row stays as it is.
            yield row
        else:
            features = (fields[place] if place else b"" for place in places)
            yield b",".join([fields[0], *features, *fields[end - first + 1 :]])


def realigned_text(content: bytes, old: Sequence[str], new: Sequence[str]) -> bytes:
    if old == new:
        return content
    return b"".join(realigned(split_rows(io.BytesIO(content), ".csv"), old, new))


def header_line(columns: Sequence[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(columns)
    return line.getvalue().encode()


def widen(path: Path, columns: list[str]) -> list[str]:
    """Give a CSV file any features of `columns` that it lacks. Returns the columns for new rows."""
    old = csv_columns(path) if path.exists() else []
    joint = joint_columns(old, columns)
    if joint and joint != old:
        wider = path.with_name(f".{path.name}.part")
        with path.open("rb") as source, writing(path), wider.open("wb") as file:
            source.readline()
            file.write(header_line(joint))
            file.writelines(realigned(split_rows(source, ".csv"), old, joint))
        shutil.copymode(path, wider)
        sync(wider)
        wider.replace(path)
        sync(path.parent)
    return joint or columns


def with_joint_features(*tables: pl.LazyFrame) -> list[pl.LazyFrame]:
    """The same tables, with equal fields in the struct `features`."""
    kinds = [table.collect_schema().get("features") for table in tables]
    fields = [kind.to_schema() for kind in kinds if isinstance(kind, pl.Struct)]
    if len(fields) < len(tables):
        return list(tables)
    joint = {name: kind for own in fields for name, kind in own.items()}

    def features(own: Iterable[str]) -> pl.Expr:
        places = {name: place for place, name in enumerate(own)}
        return pl.struct(
            (pl.col("features").struct[places[name]] if name in places else pl.lit(None))
            .cast(kind)
            .alias(name)
            for name, kind in joint.items()
        )

    return [it.with_columns(features=features(own)) for it, own in zip(tables, fields, strict=True)]


def _features_in(columns: Sequence[str]) -> tuple[int, int]:
    """Where the features begin and end among the columns."""
    places = [at for at, name in enumerate(columns) if name.startswith(_FEATURE)]
    return (places[0], places[-1] + 1) if places else (0, 0)
