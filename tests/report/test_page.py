"""The page, in a real browser."""

import json
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from streamclust import Segmenter
from streamclust.engine.inputs import EndOfInput
from streamclust.report.page import render
from streamclust.report.wording import moment
from streamclust.segments.commands import Rename
from tests.daemon.http.daemons import (
    clicks,
    daemon,
    learnt_service,
    new_service,
    program,
    send,
    step,
)

MARKUP = "<img src=x onerror=alert(1)></style></script>\"'"
SECTIONS = [
    "segments",
    "funnel",
    "sizes",
    "scatter",
    "relevance",
    "interests",
    "paths",
    "lineage",
    "dropped",
]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        yield page
        assert not faults


def report_of(service):
    return render(service.model.describe(), service.engine.summary(), live=False)


def show(page, service, tmp_path):
    (tmp_path / "report.html").write_text(report_of(service), encoding="utf-8")
    page.goto((tmp_path / "report.html").as_uri())


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("width", [1280, 340])
def test_the_report_has_every_part_fits_and_loads_nothing(page, service, tmp_path, width):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": width, "height": 800})
    show(page, service, tmp_path)
    assert [each.get_attribute("id") for each in page.locator("section").all()] == SECTIONS
    for segment in service.model.describe()["segments"]:
        card = page.locator(".card", has=page.locator(f"h3 .badge:text-is('{segment['id']}')"))
        expect(card).to_contain_text(segment["name"], ignore_case=True)
        expect(card).to_contain_text(f"{segment['sessions']:,} visit")
    for chart in ("#sizes", "#scatter"):
        drawn = page.locator(f"{chart} svg").evaluate("svg => svg.getBBox().width")
        assert drawn > 80
    page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
    assert fits(page)
    assert requests == [page.url]


def test_a_daemons_figures_are_all_of_the_sessions_that_its_model_saw(page, tmp_path):
    service = learnt_service()
    described = service.model.describe()
    send(service, clicks(service, "ada", "/"))
    service.engine.learner.learn(service.engine.shard.close_all())
    ended = service.engine.summary()["sessions"]
    show(page, service, tmp_path)
    expect(page.locator(".figures dd").first).to_have_text(f"{described['sessions']:,}")
    expect(page.locator("#coverage")).to_contain_text(moment(described["period"]["end"]))
    expect(page.locator("#coverage")).to_contain_text(f"In all, {ended:,} have ended")
    expect(page.locator("#dropped")).to_contain_text("That is all the input so far")


def test_the_same_input_gives_the_same_bytes_without_heavy_imports(service):
    program = (
        "import ast, sys; from streamclust.report.page import render;"
        "page = render(*ast.literal_eval(input()), live=False);"
        "assert not {'numpy', 'polars', 'matplotlib'} & set(sys.modules);"
        "sys.stdout.buffer.write(page.encode())"
    )
    given = ascii((service.model.describe(), service.engine.summary())).encode()
    assert subprocess.check_output([sys.executable, "-c", program], input=given) == (
        report_of(service).encode()
    )


@pytest.mark.parametrize(("visitors", "pages"), [(0, 0), (1, 1), (60, 1), (60, 3)])
def test_little_or_uniform_data_gives_a_sensible_page(page, tmp_path, visitors, pages):
    service = new_service()
    views = [f"/{view}" for view in range(pages)]
    send(service, [each for v in range(visitors) for each in clicks(service, f"v{v}", *views)])
    step(service, EndOfInput(close_sessions=True))
    show(page, service, tmp_path)
    expect(page.locator("main")).to_contain_text(f" {visitors} visit")
    heading = "How visitors behave" if service.model.names("segment") else "No segments yet"
    expect(page.locator("#segments h2")).to_have_text(heading)
    assert not {"nan", "nan%", "None", "inf"} & set(page.inner_text("main").split())


def test_names_and_pages_stay_text(page, tmp_path):
    service = new_service()
    views = [f"/<script>alert({view})</script>{'w' * 200}" for view in range(3)]
    send(service, [each for v in range(90) for each in clicks(service, f"v{v}", *views[v % 3 :])])
    step(service, EndOfInput(close_sessions=True))
    step(service, Rename("segment", next(iter(service.model.names("segment"))), MARKUP))
    page.set_viewport_size({"width": 340, "height": 800})
    show(page, service, tmp_path)
    expect(page.locator("#paths")).to_contain_text("<script>alert(1)</script>")
    expect(page.locator(".card h3").first).to_contain_text(MARKUP)
    expect(page.locator("img, script")).to_have_count(0)
    assert fits(page)


def test_the_live_page_looks_visitors_up_and_follows_changes(browser):
    service = learnt_service("server.token=s3cret")
    send(service, clicks(service, MARKUP, "/shoes/product/1", "/shoes/product/2"))
    credentials = {"username": "", "password": "s3cret"}
    with daemon(service) as client, browser.new_context(http_credentials=credentials) as context:
        page = context.new_page()
        page.clock.install()
        page.goto(str(client.base_url))
        for visitor, shown in [("nobody", "No recent visit"), (MARKUP, "Still going on")]:
            page.get_by_label("Look up a visitor").fill(visitor)
            page.keyboard.press("Enter")
            expect(page.locator("#answer")).to_contain_text(shown)
        expect(page.locator("#answer")).to_contain_text(MARKUP)
        step(service, Rename("segment", next(iter(service.model.names("segment"))), "Renamed"))
        page.clock.fast_forward(6000)
        expect(page.locator(".card h3").first).to_contain_text("Renamed")


def test_a_page_of_another_origin_can_neither_read_nor_erase(page, service, client):
    send(service, clicks(service, "ada", "/"))
    attempt = "([url, options]) => fetch(url, options).then(r => r.text(), () => 'blocked')"
    with daemon(new_service()) as other:
        page.goto(f"{other.base_url}/healthz")
        for route, options in [
            ("visitors/ada", {}),
            ("visitors/ada", {"method": "DELETE"}),
            ("erasures", {"method": "POST", "mode": "no-cors", "body": '{"ids": ["ada"]}'}),
        ]:
            assert page.evaluate(attempt, [f"{client.base_url}/v1/{route}", options]) == "blocked"
    assert client.get("/v1/visitors/ada").status_code == 200
    assert 'route="other",status="403"} 3' in client.get("/metrics").text


def test_in_a_notebook_styles_stay_in_the_frame_and_names_stay_text(page, shop_lines):
    segmenter = Segmenter({"segments.actions": ["add_to_cart"]})
    segmenter.process(map(json.loads, shop_lines))
    name = "</iframe>&lt;" + MARKUP
    segmenter.rename(segmenter.segments()["segment"][0], name)
    style = "h1 => getComputedStyle(h1).font + getComputedStyle(document.body).background"
    page.set_content("<h1>Notebook</h1>")
    before = page.locator("h1").evaluate(style)
    page.set_content("<h1>Notebook</h1>" + segmenter.report()._repr_html_())
    frame = page.frame_locator("iframe")
    expect(frame.locator(".card h3").first).to_contain_text(name)
    expect(frame.locator("#told-apart-by")).to_contain_text("actions: added to cart (add_to_cart).")
    assert page.locator("h1").evaluate(style) == before
    assert page.locator("img, style").count() == frame.locator("img").count() == 0
