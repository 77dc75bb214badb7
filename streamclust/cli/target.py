"""The options by which a command acts on a state folder or on a running daemon."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamclust.cli.options import PATH, changes_options

if TYPE_CHECKING:
    from streamclust.daemon.http.client import RemoteActions
    from streamclust.runner.actions import Actions

type Target = Actions | RemoteActions
type Command = Callable[..., str | None]

_DEFAULT_URL = "http://127.0.0.1:9464"


def acts_on_target(*, names_visitors: bool = False) -> Callable[[Command], Command]:
    """Add `--state` and `--url` to a command, and print the text that it returns.

    The command's first argument is the `Target`: the actions on that folder or daemon.
    """

    def decorate(command: Command) -> Command:
        @click.option("--state", type=PATH, metavar="DIR", help="The state folder of a file run.")
        @click.option("--url", metavar="URL", help=f"A running daemon, such as {_DEFAULT_URL}.")
        @changes_options
        @wraps(command)
        def with_target(
            state: Path | None, url: str, changes: dict[str, Any], **options: Any
        ) -> None:
            if (state is None) == (url is None):
                raise click.UsageError("Give either --state DIR or --url URL.")
            if state is None:
                from streamclust.daemon.http.client import RemoteActions
                from streamclust.settings.loader import validated

                server = validated(changes).server
                outcome = command(RemoteActions(url, server.token or server.read_token), **options)
            else:
                from streamclust.runner.actions import Actions
                from streamclust.runner.state_folder import open_engine

                with open_engine(state, changes, names_visitors=names_visitors) as opened:
                    outcome = command(Actions(*opened), **options)
            if outcome:
                click.echo(outcome)

        return with_target

    return decorate
