import pytest
from playwright.sync_api import expect, sync_playwright

from tests.daemon.http.daemons import program
from tests.report.reading import DESKTOP, PHONE

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
FLAGS = [*QUIET, "--disable-gpu"]  # An emulated GPU is slower than none.

expect.set_options(timeout=30_000)


# Playwright keeps an event loop running in this thread, so it can't outlast a module's tests.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)


@pytest.fixture
def new_page(browser):
    """Opens pages, none of which may throw an error, raise an alert or break its own policy."""
    pages, faults = [], []

    def opened(width=DESKTOP, **options):
        viewport = {"width": width, "height": 800}
        page = browser.new_page(viewport=viewport, has_touch=width <= PHONE, **options)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        page.on("console", lambda it: "Security Policy" in it.text and faults.append(it.text))
        pages.append(page)
        return page

    yield opened
    for page in pages:
        page.close()
    assert not faults


@pytest.fixture(params=[DESKTOP, PHONE])
def width(request):
    return request.param


@pytest.fixture
def page(new_page, width):
    return new_page(width)
