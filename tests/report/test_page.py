"""The saved report, in a real browser."""

import json
import re
import subprocess
import sys

import polars as pl
import pytest
from playwright.sync_api import expect

from streamclust import Segmenter
from streamclust.engine.inputs import EndOfInput
from streamclust.report.page import render
from streamclust.runner.periods import read_periods
from streamclust.segments.commands import Rename
from streamclust.shop import SETTINGS
from tests.daemon.http.daemons import clicks, new_service, send, step
from tests.report.reading import (
    MARKUP,
    PHONE,
    assert_shows,
    fits,
    on_days,
    open_everything,
    press,
    saved_parts,
    serious_faults,
)

SECTIONS = "totals segments funnel interests sizes relevance scatter paths lineage dropped"
TOOLTIP = """canvas => {
    const {title, body, opacity} = Chart.getChart(canvas).tooltip;
    return opacity ? [...title, ...body.flatMap(it => it.lines)] : null;
}"""


@pytest.fixture(scope="module")
def segmenter(shop_lines):
    segmenter = Segmenter(SETTINGS | {"output.currency": "EUR"})
    segmenter.process(map(json.loads, shop_lines))
    segmenter.finish()
    return segmenter


@pytest.fixture(scope="module")
def report(segmenter, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    segmenter.report().save(path)
    return path


def show(page, service, tmp_path):
    html = render(read_periods(service).describe(), service.engine.summary())
    (tmp_path / "report.html").write_text(html, encoding="utf-8")
    page.goto((tmp_path / "report.html").as_uri())


def test_it_has_every_part_loads_nothing_and_passes_axe(page, report):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    assert [it.get_attribute("id") for it in page.locator("section").all()] == SECTIONS.split()
    open_everything(page)
    assert fits(page)
    assert not serious_faults(page)
    assert requests == [page.url]


def test_it_is_small_and_holds_no_visitor_id(segmenter, report):
    html = report.read_text()
    assert len(html) < 450_000
    words = set(re.findall(r"\w+", html.partition("<script>")[0] + json.dumps(saved_parts(html))))
    packed = set(re.findall(r"\w+", re.search('id="periods">(.*?)<', html)[1]))
    assert not (words - packed) & set(segmenter.sessions()["visitor_id"])


def test_each_period_has_the_figures_of_the_exported_sessions(page, segmenter, report):
    page.goto(report.as_uri())
    rows, picker = segmenter.sessions(), page.get_by_label("Period", exact=True)
    assert_shows(page, rows)
    favourites = page.locator(".favourites").all_text_contents()
    picker.select_option(label="6 Jan 2026")
    assert_shows(page, on_days(rows, "2026-01-06"), before=on_days(rows, "2026-01-05"))
    expect(page.locator("#comparison")).to_contain_text("Against the day before")
    assert sorted(page.locator(".favourites").all_text_contents()) == sorted(favourites)
    press(picker, "Home")
    assert_shows(page, rows)


def test_it_leads_with_who_converts_and_who_does_not(page, segmenter, report):
    page.goto(report.as_uri())
    rates = segmenter.sessions().drop_nulls("segment").group_by("segment").agg(pl.mean("converted"))
    best = page.locator("#segments .group").first
    expect(best).to_have_id(f"segment-{rates.sort('converted')['segment'][-1]}")
    expect(best).to_contain_text("Converts best")
    expect(page.locator("#segment-0")).to_contain_text("Rarely converts")
    expect(page.locator("#headline")).to_contain_text(best.locator(".name").inner_text())
    expect(page.locator("#headline")).to_contain_text("rarely or never convert")
    open_everything(page)
    text = page.inner_text("main")
    assert not re.search(r"\b0(\.00)? to 0(\.00)?\b|[^\d.]1\N{MULTIPLICATION SIGN}", text)


def test_a_chart_gives_its_values_by_pointer_touch_and_keyboard(page, width, report):
    page.goto(report.as_uri())
    for name in "sizes", "scatter":
        chart = page.locator(f"#{name}")
        canvas = chart.locator("canvas")
        press(chart.get_by_text("Show as a table"))
        table = [row.split("\t") for row in chart.locator("tbody tr").all_inner_texts()]
        canvas.tap() if width == PHONE else canvas.hover()
        page.wait_for_function(TOOLTIP, arg=canvas.element_handle())
        title, *lines = canvas.evaluate(TOOLTIP)
        [row] = (row for row in table if title.rstrip("…") in row[0])
        values = [line.split(": ")[name == "scatter"] for line in lines]
        assert values == [cell.strip() for cell in row[1:]]

        press(canvas, "End")
        press(canvas, "ArrowLeft")
        assert canvas.evaluate(TOOLTIP)[0].rstrip("…") in table[-2][0]
        expect(chart.locator("output")).to_contain_text(f": {table[-2][-1].strip()}")
        looks = "it => Chart.getChart(it).data.datasets.map(it => it.pointStyle + it.borderDash)"
        assert len(set(canvas.evaluate(looks))) == chart.locator("[data-series]").count()


def test_names_and_pages_stay_text_and_can_all_be_read_on_a_phone(new_page, tmp_path):
    service, page = new_service(), new_page(340)
    folders = [f"/{topic}/<script>alert(1)</script>{'w' * 120}" for topic in ("tea", "jam", "nut")]
    visits = {f"v{v}": [f"{folders[v % 3]}{view}" for view in range(v % 4, 5)] for v in range(240)}
    send(service, [each for v, views in visits.items() for each in clicks(service, v, *views)])
    step(service, EndOfInput(close_sessions=True))
    step(service, Rename("segment", next(iter(service.model.names("segment"))), MARKUP))
    interest = next(iter(service.model.names("interest")))
    step(service, Rename("interest", interest, "iPhone"))
    show(page, service, tmp_path)
    expect(page.locator("#segments")).to_contain_text(MARKUP)
    expect(page.locator("img, main script")).to_have_count(0)

    row = page.locator(f"#interest-{interest}")
    row.locator("summary").tap()
    expect(row.locator(".name")).to_have_text("iPhone")
    expect(row.locator(".pairs code").first).to_contain_text(re.compile("^/.../<script>alert"))
    is_whole = """it => {
        it.scrollIntoView({block: "center"});
        const {left, right, top, bottom} = it.getClientRects()[0];
        const front = document.elementFromPoint((left + right) / 2, (top + bottom) / 2);
        return left >= 0 && right <= innerWidth && it.scrollWidth <= it.clientWidth + 1
            && it.contains(front);
    }"""
    assert all(row.locator("code, b").evaluate_all(f"all => all.map({is_whole})"))
    open_everything(page)
    assert fits(page)


@pytest.mark.parametrize(("visitors", "pages"), [(0, 0), (1, 1), (60, 1), (60, 3)])
def test_little_or_uniform_data_gives_a_sensible_page(new_page, tmp_path, visitors, pages):
    service, page = new_service(), new_page()
    views = [f"/{view}" for view in range(pages)]
    send(service, [each for v in range(visitors) for each in clicks(service, f"v{v}", *views)])
    step(service, EndOfInput(close_sessions=True))
    show(page, service, tmp_path)
    expect(page.locator("main")).to_contain_text(f" {visitors} visit")
    heading = "How visitors behave" if service.model.names("segment") else "No segments yet"
    expect(page.locator("#segments h2")).to_have_text(heading)
    assert not {"nan", "nan%", "None", "inf"} & set(page.inner_text("main").split())
    assert page.inner_text("#coverage").count("2026") <= 1  # The visits are all of one day.


def test_the_same_input_gives_the_same_bytes_without_heavy_imports(segmenter):
    program = (
        "import ast, sys; from streamclust.report.page import render;"
        "page = render(*ast.literal_eval(input()));"
        "assert not {'numpy', 'polars', 'matplotlib'} & set(sys.modules);"
        "sys.stdout.buffer.write(page.encode())"
    )
    given = segmenter.describe(), segmenter.summary()
    rendered = subprocess.check_output([sys.executable, "-c", program], input=ascii(given).encode())
    assert rendered == render(*given).encode()


def test_in_a_notebook_it_works_within_its_frame_and_names_stay_text(new_page, shop_lines):
    segmenter, page = Segmenter({"segments.actions": ["add_to_cart"]}), new_page()
    segmenter.process(map(json.loads, shop_lines))
    name = "</iframe>&lt;" + MARKUP
    segmenter.rename(segmenter.segments()["segment"][0], name)
    style = "h1 => getComputedStyle(h1).font + getComputedStyle(document.body).background"
    page.set_content("<h1>Notebook</h1>")
    before = page.locator("h1").evaluate(style)
    page.set_content("<h1>Notebook</h1>" + segmenter.report()._repr_html_())
    frame = page.frame_locator("iframe")
    frame.locator("#period").select_option(label="6 Jan 2026")
    expect(frame.locator("#comparison")).to_contain_text("Against the day before")
    expect(frame.locator("#segments")).to_contain_text(name)
    expect(frame.locator("#told-apart-by")).to_contain_text("actions: added to cart (add_to_cart).")
    frame.get_by_role("link", name="Behind the segments").click()
    expect(frame.locator("#told-apart-by")).to_be_in_viewport()
    assert frame.locator("#sizes canvas").evaluate("it => Chart.getChart(it).width") > 300
    assert page.locator("h1").evaluate(style) == before
    assert page.locator("img, style").count() == frame.locator("img").count() == 0
