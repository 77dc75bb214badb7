"""What `streamclust inspect` prints."""

from collections.abc import Sequence

import click
from rich.table import Column

from streamclust.cli.suggestions import starting_config, suggest, toml
from streamclust.cli.survey import Survey
from streamclust.cli.tables import print_table, printable
from streamclust.formats.catalog.usual import Kind
from streamclust.report.wording import action_text, counted
from streamclust.runner.checks.findings import quoted

_TOP_PAGES, _TOP_EVENTS, _TOP_SPELLINGS = 10, 40, 5
_RARE_OF_A_KIND = 3  # So many names of each kind are listed, however rare they are.
_LONGEST_NAME = 80


def print_survey(survey: Survey) -> None:
    kept = survey.read - survey.dropped.total()
    click.echo(printable(f"{survey.source}: {'; '.join(survey.formats) or 'no records'}"))
    records, visitors = counted(survey.read, "record"), counted(len(survey.visitors), "visitor")
    click.echo(f"{records} looked at, {kept:,} kept, from {visitors}")
    fields = [(role.replace("_", " "), ", ".join(names)) for role, names in survey.fields.items()]
    _print_section(["Field", "Read from"], fields)
    _print_section(["Time (UTC)", "Visitor", "Page", "Event", "Verdict"], survey.examples)
    _print_section(["Event", "Count", "Kind"], _event_rows(survey))
    if kept:
        click.echo(f"\n{printable(_outcome(survey))}")
        click.echo(printable(_actions(survey)))
    _print_pages(survey)
    dropped = [
        (reason, f"{count:,}", f"{count / survey.read:.1%}", survey.causes[reason])
        for reason, count in survey.dropped.most_common()
    ]
    _print_section(["Left out", "Records", "Share", "For example"], dropped)
    for finding in survey.checks.findings(is_complete=True):
        click.echo(f"\nWarning: {printable(finding.message)}")
    suggestions = suggest(survey)
    reasons = [(f"{'.'.join(key)} = {toml(value)}", why) for key, value, why in suggestions]
    _print_section(["Suggested, and set below", "Why"], reasons)
    click.echo("\n# A config to start from, for --config\n" + starting_config(survey, suggestions))


def _event_rows(survey: Survey) -> list[tuple[str, str, str]]:
    ranked = survey.events.most_common()
    shown = dict(ranked[:_TOP_EVENTS])
    for kind in Kind:
        shown.update([pair for pair in ranked if pair[0][1] == kind][:_RARE_OF_A_KIND])
    rows = [
        (name[:_LONGEST_NAME] or "(no name)", f"{count:,}", kind.name.lower())
        for (name, kind), count in sorted(shown.items(), key=lambda pair: -pair[1])
    ]
    if others := len(ranked) - len(shown):
        rest = survey.events.total() - sum(shown.values())
        rows.append((f"and {counted(others, 'rarer name')}", f"{rest:,}", ""))
    return rows


def _outcome(survey: Survey) -> str:
    features, events = survey.settings.features, counted(survey.outcomes, "event")
    if features.has_outcome:
        parts = (f"{field} {quoted(each)}" for field, each in features.outcome if each)
        return f"Outcome: {' and '.join(parts)}, as features.outcome says ({events})."
    orders = [name for (name, kind), _ in survey.events.most_common() if kind == Kind.ORDER]
    if not orders:
        return "Outcome: none, as no event is an order. features.outcome can name an event or page."
    names = quoted(dict.fromkeys(orders[:_RARE_OF_A_KIND]))
    return f"Outcome: an order, {names} ({events}). features.outcome can name another."


def _actions(survey: Survey) -> str:
    listed = ", ".join(map(action_text, survey.actions()))
    if survey.settings.segments.actions != "auto":
        return f"Actions as features: {listed or 'none'}, as segments.actions says."
    if not listed:
        return (
            "Actions as features: none, as no named action sets enough of these visits apart. "
            "segments.actions can name some."
        )
    return f"Actions as features: {listed}. segments.actions can name others."


def _print_pages(survey: Survey) -> None:
    counts, unit = (survey.views, "Views") if survey.views else (survey.pages, "Events")
    top = [(page, f"{count:,}") for page, count in counts.most_common(_TOP_PAGES)]
    _print_section([f"Top pages of {len(survey.pages):,}", unit], top)
    groups = survey.spellings()
    rows = [
        (
            ", ".join(group[:_TOP_SPELLINGS]),
            ", ".join(f"{counts[page]:,}" for page in group[:_TOP_SPELLINGS]),
        )
        for group in groups[:_TOP_SPELLINGS]
    ]
    if others := len(groups) - len(rows):
        rows.append((f"and {others:,} more", ""))
    _print_section(["Spellings that look like one page", unit], rows)


def _print_section(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        click.echo()
        print_table((Column(text, overflow="fold") for text in headings), rows, show_edge=False)
