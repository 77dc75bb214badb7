"""The generated shop as a file of events, or as a running service."""

import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

import polars as pl

from streamclust.columns.durations import wall_time
from streamclust.daemon.live import POLL_SECONDS, run_live, stop_on_signals
from streamclust.engine.roles import live_engine
from streamclust.formats.events import Events
from streamclust.formats.values import ValueDecoder
from streamclust.runner.driver import Driver
from streamclust.runner.service import Service
from streamclust.settings import Settings
from streamclust.settings.input import InputSettings
from streamclust.settings.loader import load_settings
from streamclust.shop import SETTINGS, Shop, json_lines

log = logging.getLogger(__name__)

_LIVE_SESSIONS_PER_DAY = 100_000  # Enough that something happens every second.


def with_shop_features(settings: Settings) -> Settings:
    """The shop's counters, unless the user has set features of their own."""
    if "features" in settings.model_fields_set:
        return settings
    return settings.model_copy(update={"features": load_settings(base=SETTINGS).features})


def write_events(shop: Shop, file: BinaryIO, live: bool) -> None:
    for batch in _live(shop) if live else shop.events():
        file.write(json_lines(batch))
        if not len(batch):
            file.flush()
            time.sleep(POLL_SECONDS)


def serve_shop(shop: Shop, settings: Settings, listen: str) -> None:
    from streamclust.daemon.http.server import serve

    service = Service(live_engine(settings))
    with serve(service, listen) as url:
        log.info("serving %s until interrupted", url)
        for turn in run_live(Driver(service), _decoded(_live(shop)), stop_on_signals()):
            service.mark_durable()  # The demo stores nothing, so there is no save to wait for.
            for done in turn.requests:
                done.set_result(None)


def _live(shop: Shop) -> Iterator[pl.DataFrame]:
    return replace(shop, sessions_per_day=_LIVE_SESSIONS_PER_DAY).live(wall_time)


def _decoded(batches: Iterator[pl.DataFrame]) -> Iterator[Events | None]:
    decoder = ValueDecoder(InputSettings())
    for batch in batches:
        yield decoder.decode(json_lines(batch).splitlines()) if len(batch) else None
