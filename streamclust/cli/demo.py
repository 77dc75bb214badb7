"""`streamclust demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from streamclust.cli.options import PATH, listen_option, settings_options

if TYPE_CHECKING:
    from streamclust.settings import Settings


@click.command()
@click.option("--out", type=PATH, default="out/demo", show_default=True, metavar="DIR",
              help="Where to write the clicks and the results.")  # fmt: skip
@click.option("--sessions", type=click.IntRange(1), default=30_000, show_default=True,
              help="How many visits to generate.")  # fmt: skip
@click.option("--seed", type=click.IntRange(0), default=0, help="Another seed, other traffic.")
@click.option("--drift", is_flag=True, help="Add a new kind of visitor halfway through.")
@click.option(
    "--serve", is_flag=True, help="Go on in real time, and serve the page, API and metrics."
)
@click.option(
    "--write", type=click.File("wb"), metavar="FILE", help="Only write the events, or `-`."
)
@click.option("--live", is_flag=True, help="With --write, go on in real time.")
@listen_option
@settings_options
def demo(
    out: Path,
    sessions: int,
    seed: int,
    drift: bool,
    serve: bool,
    write: BinaryIO | None,
    live: bool,
    listen: str,
    settings: Settings,
) -> None:
    """Segment the generated traffic of a shop. It needs no broker and no data."""
    from streamclust.cli.replaying import run_replay
    from streamclust.daemon import demo as shop_demo
    from streamclust.errors import UserError
    from streamclust.replay.run import ReplayOptions
    from streamclust.shop import TrackedShop

    if (live and not write) or (serve and write):
        raise UserError("--live goes with --write, and --serve goes without it")
    shop = TrackedShop(sessions, seed, drift_after=sessions // 2 if drift else None)
    settings = shop_demo.with_shop_features(settings)
    if write:
        shop_demo.write_events(shop, write, live)
    elif serve:
        shop_demo.serve_shop(shop, settings, listen, out)
    else:
        out.mkdir(parents=True, exist_ok=True)
        with (out / "clicks.jsonl").open("wb") as file:
            shop_demo.write_events(shop, file, live=False)
        run_replay(ReplayOptions([out / "clicks.jsonl"], out), settings, listen)
