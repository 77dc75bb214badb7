"""What the page costs a daemon with a million retained sessions, a year of days and audiences.

Chromium shows which requests an open page makes, and when. A light client then repeats them for
ten pages, since ten browsers would take the daemon's cores. The arguments are the number of
retained sessions and of rounds.
"""

import multiprocessing
import shutil
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import islice
from statistics import median

import httpx
import numpy as np
import polars as pl
from playwright.sync_api import sync_playwright
from pydantic_core import to_json

from benchmarks.lookups import ingest
from streamclust import shop
from streamclust.columns.durations import DAY, SECOND
from streamclust.columns.packed import Packed
from streamclust.daemon.http.server import serve
from streamclust.engine.roles import live_engine
from streamclust.formats.values import ValueDecoder
from streamclust.runner.driver import Driver
from streamclust.runner.periods import read_periods
from streamclust.runner.service import Service
from streamclust.segments.commands import ReconcileNow
from streamclust.segments.daily_totals import MAX_DAYS
from streamclust.segments.labelling.labels import Labelled
from streamclust.segments.queries import held_totals
from streamclust.settings.loader import load_settings
from streamclust.state.encoding import pack
from tests.segments.teaching import sessions_of

PAGES = 10
WATCH_SECONDS = 20  # How long the browser's requests are noted.
ROUND_SECONDS = 8
PAUSE_SECONDS = 5  # As between a page's refreshes. No answer is reused for so long.
BATCH_EVENTS, ROUND_BATCHES = 20_000, 250
AUDIENCES = [
    'audiences.left_cart={when="NOT provisional AND cart > 0 AND NOT converted", control=0.1}',
    'audiences.browsing={when="provisional AND products > 2", control=0.1}',
    'audiences.regulars={when="visits > 2", control=0.2}',
    'audiences.customers={when="conversions > 0"}',
]


def batches_of(traffic):
    for frame in traffic.events():
        lines = shop.json_lines(frame).splitlines()
        for first in range(0, len(lines), BATCH_EVENTS):
            yield Packed.of(lines[first : first + BATCH_EVENTS])


def days_later(sessions, days):
    rows = sessions.rows.copy()
    rows["start"] += days * DAY
    rows["end"] += days * DAY
    return replace(sessions, rows=rows)


def add_past_days(learner):
    """Fewer sessions than a real day's take the same room, if they have as many labels."""
    sample = sessions_of(pl.concat(shop.Shop(7000, sessions_per_day=7000).events()), shop.SETTINGS)
    labelled = Labelled.without_components(sample, learner.model.label(sample))
    for number in range(-MAX_DAYS, 0):
        learner.daily.add_expired(labelled._replace(sessions=days_later(sample, number)))


def milliseconds(work):
    def once():
        started = time.thread_time()
        work()
        return 1000 * (time.thread_time() - started)

    return median(once() for _ in range(15))


def print_periods(service):
    learner = service.engine.learner
    stored = len(pack(learner.daily.expired.to_state())) / 1e6
    print(f"{len(learner.retained):,} retained sessions; {MAX_DAYS} days take {stored:.1f} MB.")
    print(f"With the lock: {milliseconds(lambda: held_totals(learner)):.2f} ms")
    last = datetime.fromtimestamp(service.engine.shard.watermarks.watermark / SECOND, UTC).date()
    for days in None, 1, 7, 28, 180:
        period = (last - timedelta(days - 1), last) if days else ()
        spent = milliseconds(lambda it=period: to_json(read_periods(service).describe(*it)))
        print(f"{days or 'All'} days: {spent:.1f} ms")


def watch_page(url):
    """The requests of a page that has loaded and is left open, each with its time in seconds."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(url, wait_until="networkidle")
        started, requests = time.monotonic(), []
        page.on("request", lambda it: requests.append((time.monotonic() - started, it.url)))
        page.wait_for_timeout(1000 * WATCH_SECONDS)
    return [(at, target) for at, target in requests if target.startswith(url)]


def keep_pages_open(requests, seconds):
    """Repeat the requests, as pages that were opened at different times."""
    due = sorted(
        ((at + page * WATCH_SECONDS / PAGES + page / PAGES) % WATCH_SECONDS, url)
        for page in range(PAGES)
        for at, url in requests
    )
    with httpx.Client(trust_env=False, timeout=60) as client, ThreadPoolExecutor(6 * PAGES) as pool:
        started, replies = time.monotonic(), []
        for at, url in (each for each in due if each[0] < seconds):
            time.sleep(max(started + at - time.monotonic(), 0))
            replies.append(pool.submit(client.get, url))
        for reply in replies:
            reply.result().raise_for_status()


def print_refresh(requests, step, rounds):
    """Each refresh comes after a step and a pause, so that it is worked out in full."""
    spent = {url: [] for _, url in requests}
    with httpx.Client(trust_env=False, timeout=60) as client:
        for _ in range(rounds):
            step()
            time.sleep(PAUSE_SECONDS)
            for url, times in spent.items():
                before = time.process_time() - time.thread_time()  # This thread is the client.
                client.get(url).raise_for_status()
                times.append(1000 * (time.process_time() - time.thread_time() - before))
    print("\n| Request | A minute | The daemon's CPU time |\n|---|--:|--:|")
    for url, times in spent.items():
        often = sum(url == each for _, each in requests) * 60 / WATCH_SECONDS
        print(f"| `{httpx.URL(url).raw_path.decode()}` | {often:.0f} | {median(times):.1f} ms |")
    print(f"| One refresh | | {sum(map(median, spent.values())):.1f} ms |")


def print_share(requests, browsers):
    """This leaves out the waits for the lock and the GIL, but varies less than a rate does."""
    before = time.process_time()
    browsers.submit(keep_pages_open, requests, WATCH_SECONDS).result()
    share = (time.process_time() - before) / WATCH_SECONDS
    print(f"\n{PAGES} open pages take {share:.1%} of a core.")


def print_rates(requests, browsers, driver, source, rounds):
    """Events a second at full speed, with decoding and reconciles, with and without open pages."""
    decoder, waiting = ValueDecoder(driver.service.settings.input), []

    def rate(pages):
        # Generating the events is slower than reading them, so it must not be timed.
        waiting.extend(islice(source, ROUND_BATCHES - len(waiting)))
        opened = browsers.submit(keep_pages_open, pages, ROUND_SECONDS)
        started, events = time.monotonic(), 0
        while waiting and time.monotonic() - started < ROUND_SECONDS:
            events += len(waiting[0])
            ingest(driver, decoder, waiting.pop(0))
        elapsed = time.monotonic() - started
        opened.result()
        driver.settle()
        return events / elapsed

    print(f"\n| Events/s alone | With {PAGES} pages | Cost |\n|--:|--:|--:|")
    pairs = []
    for number in range(rounds):
        order = -1 if number % 2 else 1  # Neither always goes first.
        alone, watched = [rate(pages) for pages in ([], requests)[::order]][::order]
        pairs.append((alone, watched))
        print(f"| {alone:,.0f} | {watched:,.0f} | {1 - watched / alone:.1%} |", flush=True)
    alone, watched = np.mean(pairs, axis=0)
    print(f"| **{alone:,.0f}** | **{watched:,.0f}** | **{1 - watched / alone:.1%}** |")


def main(retained=1_000_000, rounds=6):
    if not shutil.which("chromium"):
        sys.exit("this benchmark needs Chromium")
    pairs = [*AUDIENCES, f"retention.sessions={retained}"]
    service = Service(live_engine(load_settings(pairs=pairs, base=shop.SETTINGS)))
    driver, decoder = Driver(service), ValueDecoder(service.settings.input)
    source = batches_of(shop.Shop(10**9, sessions_per_day=retained // 6))

    def step():
        ingest(driver, decoder, next(source))
        driver.settle()

    while service.engine.shard.sessions.closed.total() < retained:
        ingest(driver, decoder, next(source))
    driver.settle()
    driver.step(ReconcileNow())
    driver.settle()
    add_past_days(service.engine.learner)
    step()  # The newest sessions are not yet counted.
    service.status.mark_ready()
    print_periods(service)

    spawning = multiprocessing.get_context("spawn")
    with serve(service, "127.0.0.1:0") as url, ProcessPoolExecutor(1, spawning) as browsers:
        requests = watch_page(url)
        print_refresh(requests, step, rounds)
        print_share(requests, browsers)
        print_rates(requests, browsers, driver, source, rounds)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
