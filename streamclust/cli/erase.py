"""`streamclust erase`."""

import time
from typing import TextIO

import click

from streamclust.cli.target import Target, acts_on_target

_POLL_SECONDS = 0.25


@click.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option(
    "--from",
    "listed",
    type=click.File(encoding="utf-8-sig"),
    metavar="FILE",
    help="Read ids from a file, one a line. - is standard input.",
)
@click.option("--wait/--no-wait", default=True, help="Wait until a daemon has completed it.")
@acts_on_target(names_visitors=True)
def erase(target: Target, ids: tuple[str, ...], listed: TextIO | None, wait: bool) -> str:
    """Remove visitors or users for good.

    They leave the open and retained sessions, the graph and the snapshots, and reading their old
    events again does not bring them back.
    """
    from streamclust.report.wording import counted

    try:
        chosen = list(dict.fromkeys(filter(None, [*ids, *map(str.strip, listed or ())])))
        "".join(chosen).encode()
    except UnicodeError:
        raise click.UsageError("The ids must be UTF-8 text.") from None
    if not chosen:
        raise click.UsageError("Give at least one id.")
    receipt = target.erase(chosen)
    ticket, completed = receipt["ticket"], receipt["completed"]
    while wait and not completed:
        time.sleep(_POLL_SECONDS)
        completed = target.erasure(ticket)["completed"]
    told = f"{counted(len(chosen), 'id')}, of which {receipt['known']:,} had sessions."
    if completed:
        return f"Erased {told}"
    return f"Erasing {told} GET /v1/erasures/{ticket} says when it is completed."
