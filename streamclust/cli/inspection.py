"""What `streamclust inspect` prints."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from streamclust.cli.survey import Survey

_TOP_PAGES = 10


def print_survey(survey: Survey) -> None:
    from streamclust.report.wording import counted

    kept = survey.read - survey.dropped.total()
    click.echo(_printable(f"{survey.source}: {'; '.join(survey.formats) or 'no records'}"))
    records, visitors = counted(survey.read, "record"), counted(len(survey.visitors), "visitor")
    click.echo(f"{records} looked at, {kept:,} kept, from {visitors}")
    fields = [(role.replace("_", " "), ", ".join(names)) for role, names in survey.fields.items()]
    _print_table(["Field", "Read from"], fields)
    _print_table(["Time (UTC)", "Visitor", "Page", "Event", "Outcome"], survey.examples)
    top = [(page, f"{views:,}") for page, views in survey.pages.most_common(_TOP_PAGES)]
    _print_table([f"Top pages of {len(survey.pages):,}", "Events"], top)
    dropped = [
        (reason, f"{count:,}", f"{count / survey.read:.1%}", survey.causes[reason])
        for reason, count in survey.dropped.most_common()
    ]
    _print_table(["Left out", "Records", "Share", "For example"], dropped)
    click.echo("\n# A config to start from, for --config\n" + survey.config())


def _printable(text: str) -> str:
    """Text from the input must not steer the terminal."""
    return "".join(filter(str.isprintable, text))


def _print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(
        *(Column(text, overflow="fold") for text in headings), box=box.SIMPLE_HEAD, show_edge=False
    )
    for row in rows:
        table.add_row(*map(_printable, row))
    if table.row_count:
        width = None if sys.stdout.isatty() else 200
        Console(markup=False, emoji=False, highlight=False, width=width).print("", table)
