"""Describes a run's clusters on the terminal."""

import numpy as np
import polars as pl
from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Table
from rich.text import Text

from streamclust.analysis.request import Request, Result
from streamclust.cluster.points import NOISE
from streamclust.columns.arrays import Bools, Ints

SHOWN_CLUSTERS = 20


def sizes_table(sizes: Ints, unit: str) -> pl.DataFrame:
    """A row for each cluster, and a last one for the noise."""
    names = [*map(str, range(len(sizes) - 1)), "noise"]
    return pl.DataFrame({"cluster": names, unit: sizes, "share": sizes / sizes.sum()})


def roles(labels: Ints, core: Bools) -> pl.Series:
    """Each row's role in DBSCAN: noise, border or core."""
    return pl.Series(["noise", "border", "core"]).gather((labels != NOISE).astype(np.int64) + core)


def density_note(found: str, eps: float, min_samples: float, request: Request) -> str:
    suggested = [" (suggested)" * (given is None) for given in (request.eps, request.min_samples)]
    return (
        f"Found {found} with --eps {eps:g}{suggested[0]} "
        f"and --min-samples {min_samples:.0f}{suggested[1]}."
    )


def show(result: Result) -> None:
    console = Console(highlight=False)
    for note in result.notes:
        console.print(_plain(note), soft_wrap=True)
    for summary in result.summaries:
        if "cluster" in summary.columns and len(summary) > SHOWN_CLUSTERS:
            console.print(f"These are the {SHOWN_CLUSTERS} largest.")
            summary = summary.sort("share", descending=True, maintain_order=True)[:SHOWN_CLUSTERS]
        for table in _tables(summary, console):
            console.print(table)


def _tables(summary: pl.DataFrame, console: Console) -> list[Table]:
    """As many tables as the columns need to fit the terminal. Each repeats the first column."""
    first, *others = summary.get_columns()
    groups, room = [[first]], console.width - _width(first) - 2
    for column in others:
        if len(groups[-1]) > 1 and sum(map(_width, [*groups[-1][1:], column])) > room:
            groups.append([first])
        groups[-1].append(column)
    tables = []
    for group in groups:
        table = Table(box=SIMPLE_HEAD)
        for column in group:
            numeric = column.dtype.is_numeric()
            heading = _plain(column.name.replace("mean ", "mean\n", 1).split("\n"))
            table.add_column(heading, justify="right" if numeric else "left", overflow="fold")
        for row in zip(*map(_cells, group), strict=True):
            table.add_row(*map(_plain, row))
        tables.append(table)
    return tables


def _width(column: pl.Series) -> int:
    longest = max(map(len, [column.name.removeprefix("mean "), "mean", *_cells(column)]))
    return min(longest, 40) + 3


def _cells(column: pl.Series) -> list[str]:
    if column.name.endswith("share") and not column.name.startswith("mean "):
        return [f"{value:.1%}" for value in column]
    if column.dtype.is_numeric():
        return [f"{v:,.0f}" if 1000 <= abs(v) < 1e15 else f"{v:.4g}" for v in column]
    return column.to_list()


def _plain(text: str | list[str]) -> Text:
    """Lines in which neither markup nor a terminal's control codes take effect."""
    lines = [text] if isinstance(text, str) else text
    return Text("\n".join("".join(c if c.isprintable() else "�" for c in line) for line in lines))
