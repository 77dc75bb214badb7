"""The page's state line, in a real browser, on two daemons that share a real broker."""

import re
from contextlib import ExitStack, closing

import polars as pl
import pytest
from playwright.sync_api import expect

from consumers.kafka.client import Batch
from streamclust import shop
from tests.consumers.kafka.clients import eventually
from tests.report.reading import DESKTOP, PHONE, fits

# A call to the frozen broker hangs for longer than the 30 seconds that `expect` waits.
PATIENT = "kafka.timeout=45s", "kafka.session_timeout=45s"
RECOVERY_MS = 180_000


def open_pages(new_page, daemon):
    pages = [new_page(width) for width in (DESKTOP, PHONE)]
    for page in pages:
        page.goto(str(daemon.http.base_url))
    return pages


def check_has_visits(pages):
    for page in pages:
        expect(page.locator(".tiles dd").first).to_have_text(re.compile(r"^\s*[1-9]"))


def check(pages, state, text, *, is_current):
    """The line is whole at the top of each page, and any notice is in view at its foot too."""
    for page in pages:
        line, notice = page.locator(f"#state[data-state={state}]"), page.locator("#stale")
        expect(line).to_contain_text(text)
        page.evaluate("scrollTo({top: 0, behavior: 'instant'})")
        expect(line).to_be_in_viewport(ratio=0.99)
        if is_current:
            expect(notice).to_be_hidden()
        else:
            page.evaluate("scrollTo({top: document.body.scrollHeight, behavior: 'instant'})")
            expect(notice).to_contain_text("Last updated")
            expect(notice).to_be_in_viewport(ratio=0.99)
        assert fits(page)


@pytest.mark.parametrize("driver", ["confluent-kafka"])
def test_it_follows_a_backlog_a_standby_and_a_broker_that_is_lost_and_back(site, new_page):
    lines = shop.json_lines(pl.concat(shop.Shop(700).events())).splitlines()
    site.send(lines[:-1200], partitions=1)
    with ExitStack() as stack:
        # Nobody can read past an open transaction, so the backlog lasts until it is committed.
        backlog = stack.enter_context(closing(site.cluster.writer(f"{site.name}-producer")))
        backlog.begin()
        backlog.send(Batch(site.name, lines[-1200:]))
        backlog.flush()
        daemons = [stack.enter_context(site.process(*PATIENT)) for _ in range(2)]
        [active] = eventually(lambda: [it for it in daemons if it.is_ready()], seconds=300)
        [standby] = (it for it in daemons if it is not active)
        eventually(lambda: "standing by" in standby.log, seconds=300)
        on_active, on_standby = open_pages(new_page, active), open_pages(new_page, standby)
        pages = on_active + on_standby

        check(on_active, "catching_up", "Catching up, 1,200 records and about", is_current=False)
        check(on_standby, "standing_by", "is catching up, 1,200 records", is_current=False)

        backlog.commit()
        check(on_active, "reading", "Reading the stream", is_current=True)
        check(on_standby, "standing_by", "active instance is reading", is_current=True)
        check_has_visits(pages)

        with site.broker.frozen():
            check(pages, "broker_lost", "Cut off from the Kafka broker", is_current=False)
            check_has_visits(pages)

        # If the broker is slow to find its feet, the daemons start again and may change places.
        for page in pages:
            back = page.locator("#state:is([data-state=reading], [data-state=standing_by])")
            expect(back).to_contain_text("the stream as it arrives", timeout=RECOVERY_MS)
            expect(page.locator("#stale")).to_be_hidden(timeout=RECOVERY_MS)
        assert not any("Traceback" in it.log for it in daemons)
