"""Options that several commands share."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

PATH = click.Path(path_type=Path)


def changes_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--config` and `--set`, and pass the command the `changes` to settings, unchecked."""

    @click.option("--config", type=PATH, metavar="FILE.toml", help="Read settings from a file.")
    @click.option("--set", "pairs", multiple=True, metavar="KEY=VALUE", help="Set one setting.")
    @wraps(command)
    def with_changes(config: Path | None, pairs: tuple[str, ...], **options: Any) -> None:
        import os

        from streamclust.settings.loader import read_changes

        command(changes=read_changes(config, os.environ, pairs), **options)

    return with_changes


def settings_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--config` and `--set`, and pass the command the resulting `settings`."""

    @changes_options
    @wraps(command)
    def with_settings(changes: dict[str, Any], **options: Any) -> None:
        from streamclust.settings.loader import validated

        command(settings=validated(changes), **options)

    return with_settings


listen_option = click.option(
    "--listen",
    default="127.0.0.1:9464",
    show_default=True,
    metavar="HOST:PORT",
    help="Where to serve HTTP and metrics.",
)
