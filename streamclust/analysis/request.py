"""The arguments and the result of one `streamclust cluster` run."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars as pl

from streamclust.cluster.projected import Distance


@dataclass(frozen=True, kw_only=True)
class Request:
    """The command's arguments, under the same names."""

    method: str
    file: Path
    encoding: str
    header_lines: int | None
    clusters: int | None
    height: float | None
    eps: float | None
    min_samples: int | None
    metric: str
    threshold: float | None
    max_leaves: int
    then: str
    distance: Distance
    min_relevance: float
    min_share: float
    columns: tuple[str, ...]
    ignore: tuple[str, ...]
    scale: str | None
    items: str | None
    by: str | None
    min_length: int
    max_length: int | None
    sweep: tuple[float, ...]
    seed: int


class Result(NamedTuple):
    labelled: pl.DataFrame  # The input's rows, each with its `cluster`.
    notes: list[str]
    summaries: list[pl.DataFrame]
    plot: Callable[[Path], None]


def escaped(name: str) -> str:
    """Add a space to a column name that Polars would take for a pattern: `*` or `^...$`."""
    return f"{name} " if name == "*" or (name[:1], name[-1:]) == ("^", "$") else name


def with_labels(frame: pl.DataFrame, **labels: pl.Series) -> pl.DataFrame:
    """`frame` with these columns last. Any of the same name is kept as `previous_...`."""
    renamed = {name: name[:-1] for name in frame.columns if name == escaped(name[:-1]) != name[:-1]}
    for name in labels.keys() & set(frame.columns):
        renamed[name] = name
        while renamed[name] in frame.columns:
            renamed[name] = f"previous_{renamed[name]}"
    return frame.rename(renamed).with_columns(**labels)
