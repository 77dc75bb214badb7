"""`streamclust export`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamclust.cli.options import PATH, selection_options
from streamclust.cli.target import Target, acts_on_target
from streamclust.visitors.selection import Selection

if TYPE_CHECKING:
    from streamclust.output.export import ExportKind


@click.command()
@click.argument("table", type=click.Choice(["visitors", "sessions"]), default="visitors")
@click.option(
    "--out", type=PATH, required=True, metavar="FILE", help="A .csv, .parquet or .jsonl file."
)
@click.option(
    "--control",
    type=float,
    metavar="SHARE",
    help="Mark this share of the visitors, such as 0.1, as a control group.",
)
@click.option("--experiment", default="", metavar="NAME", help="Each name draws its own group.")
@selection_options
@acts_on_target()
def export(
    target: Target,
    table: ExportKind,
    out: Path,
    selection: Selection,
    control: float | None,
    experiment: str,
) -> str:
    """Write visitors or sessions with their current labels."""
    from streamclust.output.tables import TableWriter
    from streamclust.report.wording import counted
    from streamclust.visitors.control import Control

    if control is not None and not 0 < control < 1:
        raise click.UsageError("--control takes a share between 0 and 1, such as 0.1.")
    if experiment and control is None:
        raise click.UsageError("--experiment needs --control.")
    rows, group = 0, Control(control, experiment) if control else None
    with TableWriter(out) as writer:
        for frame in target.export(table, group, selection):
            writer.write(frame)
            rows += len(frame)
    return f"Wrote {counted(rows, table.removesuffix('s'))} to {out}."
