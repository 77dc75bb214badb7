"""`streamclust segments`."""

import json

import click

from streamclust.cli.options import ListsByDefault, json_option
from streamclust.cli.target import Target, acts_on_target


@click.group(cls=ListsByDefault)
def segments() -> None:
    """List, rename, reconcile, pin or roll back segments."""


@segments.command("list")
@json_option
@acts_on_target()
def list_(target: Target, as_json: bool) -> str:
    """Show the segments and interests. This is the default."""
    from streamclust.cli.figures import overview, print_groups

    model = target.describe()
    if as_json:
        return json.dumps(model, indent=2, ensure_ascii=False)
    if not model["segments"]:
        return "There are no segments yet: they appear after a few dozen sessions."
    for kind in ("segment", "interest"):
        print_groups(model, kind)
    pinned = ", pinned" if model["pinned"] else ""
    return f"{overview(model)}\nModel {model['model_version']}{pinned}."


@segments.command()
@click.option("--by-segment", is_flag=True, help="Give each segment's steps.")
@acts_on_target()
def funnel(target: Target, by_segment: bool) -> str:
    """Show how many visits reach each step on the way to the outcome."""
    from streamclust.cli.tables import print_table
    from streamclust.output.funnel import funnel_frame
    from streamclust.report.overview import coverage

    model = target.describe()
    steps = funnel_frame(model, by_segment=by_segment).drop("kind")
    if steps.is_empty():
        return "There is no funnel yet: it needs ten converting visitors, or features.funnel."
    print_table(
        [
            *["Id", "Segment"] * by_segment,
            "Step",
            "Name",
            "Sessions",
            "Share",
            "Of the step before",
        ],
        [
            (*named, f"{sessions:,}", *("" if it is None else f"{it:.1%}" for it in (share, rate)))
            for *named, sessions, share, rate in steps.iter_rows()
        ],
    )
    return coverage(model)


@segments.command()
@json_option
@acts_on_target()
def history(target: Target, as_json: bool) -> str | None:
    """Show how the ids came and went, and the Models to roll back to."""
    from streamclust.cli.tables import print_table
    from streamclust.report.lineage import changes, told
    from streamclust.report.wording import count, moment

    lineage, models = target.describe()["lineage"], target.history()
    if as_json:
        return json.dumps({"lineage": lineage, "models": models}, indent=2)
    print_table(
        ["Model", "Time (UTC)", "Of", "Change"],
        [
            (e["version"], moment(e["time"]), f"{e['kind']} {e['id']}", told(e))
            for e in changes(lineage)
        ],
    )
    print_table(
        ["Kept Model", "Time (UTC)", "Sessions", "Segments", "Interests"],
        [
            (m["version"], moment(m["time"]), count(m["sessions"]), m["segments"], m["interests"])
            for m in models
        ],
    )
    return None


@segments.command()
@click.argument("label", metavar="ID", type=click.IntRange(0))
@click.argument("name")
@click.option("--interest", is_flag=True, help="ID is an interest's.")
@acts_on_target()
def rename(target: Target, label: int, name: str, interest: bool) -> str:
    """Give a lasting name. An empty NAME brings back the generated one."""
    target.rename("interest" if interest else "segment", label, name)
    return "Renamed."


@segments.command()
@acts_on_target()
def reconcile(target: Target) -> str:
    """Reconcile now. A daemon does so in the background."""
    before = target.describe()
    target.reconcile()
    after = target.describe()
    if after["pinned"]:
        return "The Model is pinned, so a reconcile changes no label until you unpin it."
    if after["model_version"] == before["model_version"]:
        return "Asked for a reconcile."
    return f"Reconciled: Model {after['model_version']}."


@segments.command()
@acts_on_target()
def pin(target: Target) -> str:
    """Keep the current Model until `unpin`."""
    target.pin(None)
    return "Pinned."


@segments.command()
@acts_on_target()
def unpin(target: Target) -> str:
    """Let the Model change again."""
    target.unpin()
    return "Unpinned."


@segments.command()
@click.argument("version", type=click.IntRange(0))
@acts_on_target()
def rollback(target: Target, version: int) -> str:
    """Go back to a Model that `history` lists, and pin it."""
    target.pin(version)
    return f"Model {version} is back, and pinned, as Model {target.describe()['model_version']}."
