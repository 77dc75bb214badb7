"""What `streamclust inspect` prints."""

from collections.abc import Sequence

import click
from rich.table import Column

from streamclust.cli.survey import Survey
from streamclust.cli.tables import print_table, printable
from streamclust.report.wording import counted

_TOP_PAGES = 10


def print_survey(survey: Survey) -> None:
    kept = survey.read - survey.dropped.total()
    click.echo(printable(f"{survey.source}: {'; '.join(survey.formats) or 'no records'}"))
    records, visitors = counted(survey.read, "record"), counted(len(survey.visitors), "visitor")
    click.echo(f"{records} looked at, {kept:,} kept, from {visitors}")
    fields = [(role.replace("_", " "), ", ".join(names)) for role, names in survey.fields.items()]
    _print_section(["Field", "Read from"], fields)
    _print_section(["Time (UTC)", "Visitor", "Page", "Event", "Outcome"], survey.examples)
    top = [(page, f"{views:,}") for page, views in survey.pages.most_common(_TOP_PAGES)]
    _print_section([f"Top pages of {len(survey.pages):,}", "Events"], top)
    dropped = [
        (reason, f"{count:,}", f"{count / survey.read:.1%}", survey.causes[reason])
        for reason, count in survey.dropped.most_common()
    ]
    _print_section(["Left out", "Records", "Share", "For example"], dropped)
    click.echo("\n# A config to start from, for --config\n" + survey.config())


def _print_section(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        click.echo()
        print_table((Column(text, overflow="fold") for text in headings), rows, show_edge=False)
