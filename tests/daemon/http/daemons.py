"""A small shop that has been learnt, and a daemon to ask about it."""

import json
import os
import shutil
import threading
from contextlib import contextmanager
from functools import cache
from urllib.parse import quote

import httpx
import numpy as np
import polars as pl
import pytest

from streamclust import shop
from streamclust.columns.threads import on_a_thread
from streamclust.daemon.http.server import serve
from streamclust.engine.inputs import Arrivals, CaughtUp, EndOfInput
from streamclust.engine.roles import live_engine
from streamclust.errors import UserError
from streamclust.formats.values import ValueDecoder
from streamclust.runner import state_folder
from streamclust.runner.driver import Driver
from streamclust.runner.service import Service
from streamclust.settings.loader import load_settings
from streamclust.state.encoding import pack, unpack

ODD_IDS = ["a", "a/", "a/b", "/a", "a\nb", "a b+c", "50%", "a%2Fb", "a?b#c", "ü/日本", "::1"]


def visitor_path(visitor):
    return f"/v1/visitors/{quote(visitor, safe='')}"


def program(name):
    """The path of a program that a test cannot do without."""
    if path := shutil.which(name):
        return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


def new_service(*pairs):
    service = Service(live_engine(load_settings(pairs=pairs, base=shop.SETTINGS)))
    service.status.not_ready = None
    return service


def send(service, events):
    """Give the engine some events, and wait for any reconcile that they start."""
    values = [each if isinstance(each, bytes) else json.dumps(each).encode() for each in events]
    decoded = ValueDecoder(service.engine.settings.input).decode(values)
    step(service, Arrivals(decoded, np.zeros(len(decoded), np.int32)))
    step(service, CaughtUp((True,), at=int(decoded.time.max(initial=0))))  # As if it were live.


@contextmanager
def held(service):
    """The service is in the middle of a long step."""
    release = threading.Event()
    on_a_thread(lambda: service.change(release.wait))
    while not service.is_busy:
        release.wait(0.001)
    try:
        yield
    finally:
        release.set()


def step(service, given):
    driver = Driver(service)
    driver.step(given)
    driver.settle()
    service.model = service.engine.learner.model


def clicks(service, visitor, *pages, after_seconds=0, **fields):
    """A view of each page, ten seconds apart, after all that the engine has seen."""
    now = (
        max(int(service.engine.shard.watermarks.newest.max()) // 10**6, 1_767_607_200)
        + after_seconds
    )
    return [
        {"visitor_id": visitor, "timestamp": now + 10 * place, "url": page, **fields}
        for place, page in enumerate(pages, 1)
    ]


@cache
def _learnt_state():
    service = new_service()
    lines = shop.json_lines(pl.concat(shop.Shop(3000).events())).splitlines()
    for first in range(0, len(lines), 3000):
        send(service, lines[first : first + 3000])
    step(service, EndOfInput(close_sessions=False))
    return pack(service.engine.to_state())


def learnt_service(*pairs):
    service = new_service(*pairs)
    service.engine.restore(unpack(_learnt_state()))
    service.model = service.engine.learner.model
    return service


def apply(service, change):
    return state_folder.carry_out(Driver(service), change)


@contextmanager
def daemon(service, listen="127.0.0.1:0", carry_out=apply):
    """A client of a real server, behind which a loop carries out the changes."""

    def loop():
        while request := service.requests.get():
            try:
                carry_out(service, request.change)
                service.mark_durable()
                request.done.set_result(None)
            except UserError as refusal:
                request.done.set_exception(refusal)

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    with (
        serve(service, listen) as url,
        httpx.Client(base_url=url, trust_env=False, verify=False, timeout=300) as client,
    ):
        yield client
    service.requests.put(None)
    thread.join()
