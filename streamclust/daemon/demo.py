"""The generated shop as a file of events, or as a running service."""

import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import polars as pl

from streamclust.columns.durations import wall_time
from streamclust.daemon.live import POLL_SECONDS, run_live, stop_on_signals
from streamclust.engine.roles import live_engine
from streamclust.formats.events import Events
from streamclust.formats.values import ValueDecoder
from streamclust.output.outbox import append_rows
from streamclust.output.sinks import AUDIENCES_FILE, move_rows
from streamclust.runner.driver import Driver
from streamclust.runner.service import Service
from streamclust.settings import Settings
from streamclust.settings.input import InputSettings
from streamclust.settings.loader import load_settings
from streamclust.shop import SETTINGS, Shop, json_lines

log = logging.getLogger(__name__)

_LIVE_SESSIONS_PER_DAY = 100_000  # Enough that something happens every second.
_AUDIENCES = {
    "audiences.left_cart.when": "NOT provisional AND cart > 0 AND NOT converted",
    "audiences.left_cart.control": 0.1,
    "audiences.likely_buyers.when": "provisional AND NOT converted AND conversion_chance > 0.2",
}


def with_shop_features(settings: Settings) -> Settings:
    """The shop's counters and audiences, unless the user has set features of their own."""
    if "features" in settings.model_fields_set:
        return settings
    shop = load_settings(base=SETTINGS | _AUDIENCES)
    audiences = settings.audiences or shop.audiences
    output = settings.output.model_copy(update={"currency": settings.output.currency or "USD"})
    update = {"features": shop.features, "audiences": audiences, "output": output}
    return settings.model_copy(update=update)


def write_events(shop: Shop, file: BinaryIO, live: bool) -> None:
    for batch in _live(shop) if live else shop.events():
        file.write(json_lines(batch))
        if not len(batch):
            file.flush()
            time.sleep(POLL_SECONDS)


def serve_shop(shop: Shop, settings: Settings, listen: str, out: Path) -> None:
    """Of all the outputs, only the moves between audiences are written, since no route has them."""
    from streamclust.daemon.http.server import serve

    service, has_moved = Service(live_engine(settings)), False
    with serve(service, listen) as url:
        log.info("serving %s until interrupted", url)
        for turn in run_live(Driver(service), _decoded(_live(shop)), stop_on_signals()):
            if not has_moved and any(outputs.moves for outputs in turn.outputs):
                out.mkdir(parents=True, exist_ok=True)
                (out / AUDIENCES_FILE).unlink(missing_ok=True)  # It is of another run's visitors.
                has_moved = True
            append_rows(out / AUDIENCES_FILE, move_rows(turn.outputs))
            service.mark_durable()  # The demo stores nothing, so there is no save to wait for.
            for done in turn.requests:
                done.set_result(None)


def _live(shop: Shop) -> Iterator[pl.DataFrame]:
    return replace(shop, sessions_per_day=_LIVE_SESSIONS_PER_DAY).live(wall_time)


def _decoded(batches: Iterator[pl.DataFrame]) -> Iterator[Events | None]:
    decoder = ValueDecoder(InputSettings())
    for batch in batches:
        yield decoder.decode(json_lines(batch).splitlines()) if len(batch) else None
