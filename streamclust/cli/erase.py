"""`streamclust erase`."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, TextIO

import click

from streamclust.cli.target import acts_on_target

if TYPE_CHECKING:
    from streamclust.cli.target import Target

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
@acts_on_target(changes=True, names_visitors=True)
def erase(target: Target, ids: tuple[str, ...], listed: TextIO | None, wait: bool) -> str:
    """Remove visitors or users for good.

    They leave the open and retained sessions, the graph and the snapshots, and reading their old
    events again does not bring them back.
    """
    try:
        chosen = list(dict.fromkeys(filter(None, [*ids, *map(str.strip, listed or ())])))
    except UnicodeDecodeError:
        raise click.BadParameter("save the file as UTF-8 text.", param_hint="--from") from None
    if not chosen:
        raise click.UsageError("Give at least one id.")
    status = target.erase(chosen)
    while wait and not status["completed"]:
        time.sleep(_POLL_SECONDS)
        status = target.erasure(status["ticket"])
    counted = f"{len(chosen):,} {'id' if len(chosen) == 1 else 'ids'}"
    if status["completed"]:
        return f"Erased {counted}."
    return f"Erasing {counted}. GET /v1/erasures/{status['ticket']} says when it is completed."
