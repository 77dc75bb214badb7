"""`streamclust audiences`."""

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from streamclust.cli.options import ListsByDefault, json_option, selection_options
from streamclust.cli.target import Target, acts_on_target
from streamclust.visitors.selection import Selection

if TYPE_CHECKING:
    from streamclust.runner.audiences import AudienceStatus
    from streamclust.visitors.lift import Interval, Lift


@click.group(cls=ListsByDefault)
def audiences() -> None:
    """List, define, remove or try out audiences, and see their lift."""


@audiences.command("list")
@json_option
@acts_on_target()
def list_(target: Target, as_json: bool) -> str | None:
    """Show each audience's size and lift. This is the default."""
    listed = target.audiences()
    if as_json:
        return json.dumps(listed, indent=2, ensure_ascii=False)
    if not listed:
        return "There are no audiences yet: add one with `streamclust audiences set NAME RULE`."
    _print_sizes(listed)
    for audience in listed:
        if audience["problem"]:
            _echo(f"{audience['name']}: nobody enters or leaves it: {audience['problem']}")
        if audience["lift"]:
            _print_lift(audience["name"], audience["lift"])
    return None


@audiences.command("set")
@click.argument("name")
@click.argument("rule")
@click.option(
    "--control",
    type=float,
    default=0,
    metavar="SHARE",
    help="Hold out this share, such as 0.1, to measure the lift.",
)
@click.option("--public", is_flag=True, help="Let scripts on your pages ask for it.")
@acts_on_target()
def set_(target: Target, name: str, rule: str, control: float, public: bool) -> str:
    """Add an audience, or replace the one of that name.

    RULE is an SQL condition, such as "cart > 0 AND NOT converted". Another rule or share than
    before starts the lift afresh.
    """
    from streamclust.report.wording import counted

    target.define_audience(name, rule, control, public)
    [audience] = (it for it in target.audiences() if it["name"] == name)
    held_out = f", and {audience['held_out']:,} held out" if control else ""
    return f"{name} has {counted(audience['members'], 'member')}{held_out}."


@audiences.command()
@click.argument("name")
@acts_on_target()
def remove(target: Target, name: str) -> str:
    """Remove an audience with its lift. All its members leave it."""
    target.remove_audience(name)
    return f"Removed {name}."


@audiences.command()
@click.argument("rule", required=False)
@selection_options
@json_option
@acts_on_target()
def count(target: Target, rule: str | None, selection: Selection, as_json: bool) -> str:
    """Count the visitors who meet a rule, and save nothing. RULE is short for --where RULE."""
    from streamclust.report.wording import counted, percent

    if rule is not None and selection.where is not None:
        raise click.UsageError("Give either RULE or --where.")
    found = target.count(selection if rule is None else selection._replace(where=rule))
    if as_json:
        return json.dumps(found)
    share = percent(found["matching"] / max(found["visitors"], 1))
    return f"{found['matching']:,} of {counted(found['visitors'], 'visitor')} ({share})."


def _print_sizes(listed: Sequence[AudienceStatus]) -> None:
    from rich.table import Column

    from streamclust.cli.tables import print_table

    numbers = (Column(heading, justify="right") for heading in ("Members", "Held out"))
    rows = [
        (
            it["name"],
            f"{it['members']:,}",
            f"{it['held_out']:,}" if it["control"] else "",
            " ".join(it["when"].split()),
            ", ".join(_notes(it)),
        )
        for it in listed
    ]
    print_table([Column("Audience", overflow="fold"), *numbers, "Rule", "Notes"], rows)


def _notes(audience: AudienceStatus) -> Iterator[str]:
    if audience["control"]:
        yield f"control {audience['control']:g}"
    if audience["public"]:
        yield "public"
    if audience["from_settings"]:
        yield "from the settings"


def _print_lift(name: str, lift: Lift) -> None:
    from streamclust.cli.tables import print_table

    _echo(f"{name}: {lift['summary']}")
    rows = [("Visitors", f"{lift['entered']['members']:,}", f"{lift['entered']['held_out']:,}", "")]
    for label, it, form in (
        ("Converted", lift["conversion"], ".2%"),
        ("Value a visitor", lift["value"], ",.2f"),
    ):
        if it:
            groups = _bounded(it["members"], form), _bounded(it["held_out"], form)
            rows.append((label, *groups, _bounded(it["difference"], f"+{form}")))
    if lift["conversion"]:
        print_table(["Since entering", "Members", "Held out", "Difference"], rows)


def _bounded(interval: Interval, form: str) -> str:
    return f"{interval['mean']:{form}} ({interval['low']:{form}} to {interval['high']:{form}})"


def _echo(text: str) -> None:
    from streamclust.cli.tables import printable

    click.echo(printable(text))
