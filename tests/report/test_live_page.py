"""A daemon's page, in a real browser. Every task is done by keyboard."""

import io
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import polars as pl
import pytest
from playwright.sync_api import expect

from streamclust.daemon.http import page as routes
from streamclust.report.wording import percent
from streamclust.segments.commands import Rename
from tests.consumers.kafka.broker import free_ports
from tests.consumers.kafka.clients import eventually
from tests.daemon.http.daemons import clicks, daemon, learnt_service, new_service, send, step
from tests.replay.running import COMMAND
from tests.report.reading import (
    DESKTOP,
    MARKUP,
    PHONE,
    assert_shows,
    fits,
    on_days,
    open_everything,
    press,
    serious_faults,
    shown_groups,
)

PRODUCTS = "/shoes/product/1", "/shoes/product/2"
HOURS, DAYS = 3600, 86_400


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setattr(routes, "SHARED_SECONDS", 0)
    service = learnt_service("output.currency=EUR")
    service.status.phase = "finished"  # No loop reads a stream here.
    return service


def visit(page, client):
    page.goto(str(client.base_url))
    expect(page.locator("#state")).to_have_attribute("data-state", "finished")


def refresh(page):
    """Have the page poll now, as it does when its tab comes back into view."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def exported(client, table, **chosen):
    answer = client.get(f"/v1/export/{table}", params=chosen)
    return pl.read_ipc_stream(io.BytesIO(answer.content))


def shop(service, visitors, after_seconds):
    """Each visitor orders, and a later click by someone else ends their visits."""
    pages = [clicks(service, it, *PRODUCTS, after_seconds=after_seconds) for it in visitors]
    orders = [own[-1] | {"event": "purchase", "value": 20} for own in pages]
    send(service, [*(click for own in pages for click in own), *orders])
    for _ in range(2):
        send(
            service,
            [c for n in range(20) for c in clicks(service, f"x{n}", "/", after_seconds=HOURS)],
        )


def first_row(page, kind):
    row = page.locator(f"#{page.locator(f'#{kind}s .group').first.get_attribute('id')}")
    press(row.locator("summary"))
    return row, int(row.get_attribute("id").partition("-")[2])


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def look_up(page, visitor):
    page.get_by_label("Visitor or user id").fill(visitor)
    page.keyboard.press("Enter")
    return page.locator("#answer")


def test_figures_follow_the_stream_and_leave_the_reader_in_place(page, service, client):
    visit(page, client)
    row, segment = first_row(page, "segment")
    press(page.get_by_text("Show as a table").first)
    page.get_by_label("Visitor or user id").fill("half typed")
    button(row, "Rename").focus()
    page.evaluate(
        """() => {
            const visits = document.querySelector('.tiles dd').firstChild;
            getSelection().setBaseAndExtent(visits, 0, visits, 3);
            document.getElementById('sizes-table').scrollTo(40, 120);
            document.getElementById('relevance-table').scrollTo(60, 0);
            document.getElementById('segments').scrollIntoView();
        }"""
    )
    place = """() => [
        document.activeElement.dataset.path, String(getSelection()).length,
        Math.round(document.getElementById('segments').getBoundingClientRect().top),
        [...document.querySelectorAll('#sizes-table, #relevance-table')].map(
            it => [it.scrollLeft, it.scrollTop]),
        [...document.querySelectorAll('[open]')].map(it => it.id),
        document.getElementById('visitor').value,
    ]"""
    before, ended = page.evaluate(place), len(exported(client, "sessions"))
    assert before[:2] == [f"v1/segments/{segment}/name", 3]

    shop(service, [f"new{n}" for n in range(40)], 60)
    rows = exported(client, "sessions")
    assert len(rows) > ended + 40
    refresh(page)
    assert_shows(page, rows)
    assert page.evaluate(place) == before
    assert page.locator("#sizes canvas").evaluate(
        "it => Chart.getChart(it).data.datasets.flatMap(it => it.data).reduce((a, b) => a + b.y, 0)"
    ) == len(rows)

    press(button(row, "Rename"))
    page.keyboard.type("Half a na")
    step(service, Rename("segment", segment, "Renamed elsewhere"))
    refresh(page)
    expect(page.locator("#lineage")).to_contain_text("Renamed elsewhere")
    page.keyboard.type("me")
    expect(page.locator("#rename input")).to_have_value("Half a name")


def test_a_period_is_chosen_compared_and_kept_in_the_address(page, service, client):
    shop(service, [f"new{n}" for n in range(40)], DAYS)
    rows = exported(client, "sessions")
    first, last = (str(it.date()) for it in (rows["end"].min(), rows["end"].max()))
    visit(page, client)
    press(page.locator("#period"), "ArrowDown")
    assert_shows(page, on_days(rows, last), before=on_days(rows, first))
    sentence = client.get("/v1/figures", params={"from": last}).json()["comparison"]
    expect(page.locator("#comparison")).to_contain_text(sentence)
    page.reload()
    expect(page.locator("#comparison")).to_contain_text(sentence)

    press(button(page, "Other days…"))
    for start, end in (last, first), ("2025-12-30", first):
        page.get_by_label("From", exact=True).fill(start)
        page.get_by_label("To", exact=True).fill(end)
        press(button(page, "Show"))
        if start > end:
            expect(page.locator("#dates")).to_contain_text("ends before it begins")
    assert_shows(page, on_days(rows, first))
    expect(page.locator("#period :checked")).to_have_text("30 Dec 2025 to 5 Jan 2026")
    page.goto(f"{client.base_url}/?from=2030-01-01&to=2030-01-02")
    expect(page.locator("#comparison")).to_contain_text("There are no visits in this period.")


def test_a_segment_and_an_interest_are_renamed_and_downloaded(page, client):
    visit(page, client)
    for kind in "segment", "interest":
        row, label = first_row(page, kind)
        press(button(row, "Rename"))
        page.keyboard.insert_text(MARKUP)
        page.keyboard.press("Enter")
        expect(row.locator(".name")).to_have_text(MARKUP)
        expect(button(row, "Rename")).to_be_focused()
        names = {it["id"]: it["name"] for it in client.get("/v1/segments").json()[f"{kind}s"]}
        assert names[label] == MARKUP

        with page.expect_download() as download:
            press(row.get_by_role("link", name="Download visitors"))
        visitors = pl.read_csv(download.value.path(), infer_schema=False)["visitor_id"]
        expected = exported(client, "visitors").filter(pl.col(kind) == label)["visitor_id"]
        assert sorted(visitors) == sorted(expected) != []
    expect(page.locator("img")).to_have_count(0)


def test_an_audience_is_sized_saved_measured_edited_and_removed(page, service, client):
    visit(page, client)
    row, segment = first_row(page, "segment")
    size = len(exported(client, "visitors", segment=segment))
    press(button(row, "Make an audience"))
    expect(page.locator("#size")).to_contain_text(f"{size:,} visitors of")
    assert client.get("/v1/audiences").json() == {"audiences": []}
    page.keyboard.type("best")
    page.get_by_label("Control group").fill("50")
    page.keyboard.press("Enter")
    card = page.locator("[id='audience:best']")
    expect(card).to_be_focused()
    saved = client.get("/v1/audiences/best").json()
    assert (saved["control"], saved["members"] + saved["held_out"]) == (0.5, size)
    expect(card).to_contain_text(f"{saved['members']:,} members and {saved['held_out']:,} in a")
    expect(card).to_contain_text("Too early to say")

    shop(service, exported(client, "visitors", audience="best")["visitor_id"], HOURS)
    refresh(page)
    expect(card).to_contain_text("members convert more often")
    expect(card.locator("tbody tr").nth(1)).to_contain_text("Converted")

    press(button(page, "New audience"))
    page.keyboard.type("best")
    page.get_by_label("Rule").fill("visitz > 1")
    expect(page.locator("#size")).to_contain_text("the nearest is visits")
    press(button(page, "Came back, never converted"))
    size = len(exported(client, "visitors", where="visits >= 2 AND conversions = 0"))
    expect(page.locator("#size")).to_contain_text(f"{size:,} visitors of")
    press(button(page, "Save"))
    expect(page.locator("#audience .problem")).to_have_text("Another audience has this name.")
    page.keyboard.press("Escape")

    rule = "segment_name = '<img src=x onerror=alert(1)>'"
    press(button(card, "Edit"))
    expect(page.get_by_label("Control group")).to_have_value("50")
    page.get_by_label("Rule").fill(rule)
    press(button(page, "Save"))
    expect(card.locator("code")).to_have_text(rule)
    press(button(card, "Remove"))
    press(button(page.locator("#remove"), "Remove"))
    expect(page.locator("#audience-list")).to_have_text("There are no audiences yet.")


def test_a_look_up_gives_the_record_the_chance_and_the_audiences(page, service, client):
    client.put("/v1/audiences/here_now", json={"when": "provisional"})
    send(service, clicks(service, MARKUP, *PRODUCTS))
    visit(page, client)
    known = client.get("/v1/visitors/" + MARKUP).json()
    answer = look_up(page, f" {MARKUP} ")
    for fact in MARKUP, "Still going on", "Visits1", "Audienceshere_now":
        expect(answer).to_contain_text(fact)
    expect(answer).to_contain_text(f"Chance of converting{percent(known['conversion_chance'])}")
    expect(look_up(page, "nobody")).to_have_text("No visitor or user “nobody” is known.")
    expect(look_up(page, "   ")).to_have_text("Type a visitor or user id.")


def test_it_fits_and_passes_axe_with_its_dialogs_and_its_notice(page, service, client):
    client.put("/v1/audiences/all", json={"when": "visits > 0", "control": 0.2})
    shop(service, ["ada"], DAYS)
    service.status.phase = "replaying"
    page.goto(f"{client.base_url}/?last=1")
    expect(page.locator("#stale")).to_be_visible()
    expect(look_up(page, "ada")).to_contain_text("Their record")
    first_row(page, "segment")
    assert not serious_faults(page)
    open_everything(page)
    assert fits(page)
    press(button(page, "Edit"))
    expect(page.locator("#size")).to_contain_text("meet this rule")
    assert not serious_faults(page)


def test_the_read_token_is_offered_no_change_and_the_other_is(new_page):
    service = learnt_service("server.token=s3cret", "server.read_token=look")
    service.status.phase = "finished"
    with daemon(service) as client:
        for password, may_change in ("look", False), ("s3cret", True):
            page = new_page(http_credentials={"username": "", "password": password})
            visit(page, client)
            row, _ = first_row(page, "segment")
            expect(row.get_by_role("link", name="Download visitors")).to_be_visible()
            expect(page.get_by_text("Read only")).to_be_visible(visible=not may_change)
            assert page.locator(".change:visible").count() == 3 * may_change
            rename = """fetch('v1/segments/0/name', {method: 'PUT', body: '{"name": "x"}',
                headers: {'content-type': 'application/json'}}).then(it => it.status)"""
            assert page.evaluate(rename) == (204 if may_change else 403)


def test_a_page_of_another_origin_can_neither_read_nor_change(new_page, service, client):
    send(service, clicks(service, "ada", "/"))
    page = new_page()
    attempt = "([url, options]) => fetch(url, options).then(r => r.text(), () => 'blocked')"
    attempts = [
        ("v1/visitors/ada", {}),
        ("page/visitor?id=ada", {}),
        ("v1/visitors/ada", {"method": "DELETE"}),
        ("v1/audiences/all", {"method": "PUT", "body": '{"when": "visits > 0"}'}),
        ("v1/erasures", {"method": "POST", "mode": "no-cors", "body": '{"ids": ["ada"]}'}),
    ]
    with daemon(new_service()) as other:
        page.goto(f"{other.base_url}/healthz")
        for route, options in attempts:
            assert page.evaluate(attempt, [f"{client.base_url}/{route}", options]) == "blocked"
    assert client.get("/v1/visitors/ada").status_code == 200
    assert f'route="other",status="403"}} {len(attempts)}' in client.get("/metrics").text


def test_ten_pages_share_one_rendering(client, monkeypatch):
    monkeypatch.setattr(routes, "SHARED_SECONDS", 600)
    reads, read = [], routes.read_periods
    monkeypatch.setattr(routes, "read_periods", lambda it: reads.append(it) or read(it))
    with ThreadPoolExecutor(10) as pages:
        [whole] = {it.text for it in pages.map(client.get, ["/page/figures"] * 10)}
    assert len(reads) == 1
    client.get("/page/figures?fresh=true")
    assert len(reads) == 2
    known = {"model": re.search('data-model="(.*?)"', whole)[1]}
    assert 'id="paths"' in whole
    assert 'id="paths"' not in client.get("/page/figures", params=known).text


def test_a_hidden_tab_does_not_poll_and_owns_up_to_old_figures_on_its_return(new_page, client):
    page = new_page()
    page.clock.install()
    visit(page, client)
    expect(page.locator("#audience-list")).to_contain_text("no audiences")
    page.evaluate(
        """() => {
            Object.defineProperty(document, 'hidden', {get: () => window.isHidden});
            const real = fetch;
            [window.isHidden, window.asked] = [true, []];
            window.fetch = (url, options) => {
                asked.push(url.pathname);
                const hangs = url.pathname === '/page/figures';
                return hangs ? new Promise(() => {}) : real(url, options);
            };
        }"""
    )
    page.clock.run_for(60_000)
    assert page.evaluate("asked") == []
    page.evaluate("isHidden = false")
    refresh(page)
    expect(page.locator("#stale")).to_contain_text("Last updated")


def test_a_served_replay_matches_its_report_and_owns_up_when_frozen_or_ended(
    new_page, shop_lines, tmp_path
):
    (source := tmp_path / "clicks.jsonl").write_bytes(b"".join(shop_lines[:5000]))
    listen = f"127.0.0.1:{free_ports(1)[0]}"
    options = "--serve", "--listen", listen, "--set", "retention.sessions=400"

    def has_finished():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://{listen}/v1/status", trust_env=False).json()["is_current"]

    with subprocess.Popen([*COMMAND, "replay", source, "--out", tmp_path, *options]) as replay:
        try:
            eventually(has_finished, seconds=300)
            pages = [new_page(width) for width in (DESKTOP, PHONE)]
            for page in pages:
                page.goto(f"http://{listen}")
                expect(page.locator("#state")).to_contain_text("Finished")
                expect(look_up(page, "nobody")).to_contain_text("is known")
            saved = new_page()
            saved.goto((tmp_path / "report.html").as_uri())
            assert shown_groups(pages[0]) == shown_groups(saved) != {}

            replay.send_signal(signal.SIGSTOP)
            for page in pages:
                expect(look_up(page, "ada")).not_to_contain_text("nobody")
            assert_notice_in_view(pages)
            replay.send_signal(signal.SIGCONT)
            for page in pages:
                refresh(page)
                expect(page.locator("#stale")).to_be_hidden()
        finally:
            replay.kill()
    assert_notice_in_view(pages)


def assert_notice_in_view(pages):
    for page in pages:
        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        expect(page.locator("#state")).to_have_attribute("data-state", "unreachable")
        expect(page.locator("#stale")).to_be_in_viewport()
        expect(page.locator("#stale")).to_contain_text(re.compile(r"updated \d.*\d:\d\d:\d\d"))
