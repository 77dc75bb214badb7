"""`streamclust replay`."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamclust.cli.options import PATH, listen_option, settings_options

if TYPE_CHECKING:
    from streamclust.settings import Settings


@click.command()
@click.argument("files", nargs=-1, required=True, type=PATH, metavar="FILE...")
@click.option("--out", required=True, type=PATH, metavar="DIR", help="Where to write the results.")
@click.option("--state", type=PATH, metavar="DIR", help="Continue from, and keep, the state here.")
@click.option("--final", is_flag=True, help="With --state, close the sessions that are still open.")
@click.option("--serve", is_flag=True, help="Serve the results over HTTP until interrupted.")
@click.option("--sessions-only", is_flag=True, help="Write sessions and cluster nothing.")
@click.option("--frozen", is_flag=True, help="Label with the Model in --state and learn nothing.")
@click.option("--as-recorded", is_flag=True, help="Keep the lines' order and the labels at close.")
@listen_option
@settings_options
def replay(
    files: tuple[Path, ...],
    out: Path,
    state: Path | None,
    listen: str,
    settings: Settings,
    **flags: bool,
) -> None:
    """Segment the visits in log files or folders. `-` is standard input."""
    gc.freeze()  # What the imports have made is no garbage, and takes long to search.
    from streamclust.cli.replaying import run_replay
    from streamclust.errors import UserError
    from streamclust.replay.paths import input_files, refuse_overwriting, run_outputs
    from streamclust.replay.run import ReplayOptions

    gc.freeze()
    options = ReplayOptions(input_files(files, (out, state)), out, state, **flags)
    refuse_overwriting(options.files, run_outputs(out, state, settings.output.format))
    if options.frozen and not state:
        raise UserError("--frozen needs --state, the folder that holds the Model")
    if options.sessions_only and (options.frozen or options.serve):
        raise UserError("--sessions-only gives no labels, so it cannot go with --frozen or --serve")
    run_replay(options, settings, listen)
