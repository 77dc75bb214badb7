"""Reads and works the page as a person would."""

import base64
import json
import re
import zlib

import polars as pl
from playwright.sync_api import expect

from streamclust.report.wording import money, percent

DESKTOP, PHONE = 1280, 375
MARKUP = "<img src=x onerror=alert(1)></style></script>\"'"


def saved_parts(html):
    """The other periods that a saved report carries, by their queries."""
    return json.loads(zlib.decompress(base64.b64decode(re.search('id="periods">(.*?)<', html)[1])))


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def open_everything(page):
    page.locator("main details").evaluate_all("all => all.forEach(each => each.open = true)")


def press(control, key="Enter"):
    """Use a control by keyboard. Tab stops at any that is shown and has no negative index."""
    expect(control).to_be_visible()
    assert control.evaluate("control => control.tabIndex") >= 0
    control.press(key)


def serious_faults(page):
    """What axe-core finds, in light and in dark. Only contrast can differ between them."""
    from axe_playwright_python.base import AXE_SCRIPT

    page.evaluate(AXE_SCRIPT)
    found = []
    for scheme, options in ("light", {}), ("dark", {"runOnly": ["color-contrast"]}):
        page.emulate_media(color_scheme=scheme)
        run = (
            "async options => (await axe.run({...options, resultTypes: ['violations']})).violations"
        )
        found += [
            (scheme, fault["id"], fault["nodes"][0]["html"])
            for fault in page.evaluate(run, options)
            if fault["impact"] in ("serious", "critical")
        ]
    return found


def shown_groups(page):
    """For each segment's and interest's row, each cell's value, its note, and any earlier value."""
    return page.evaluate(
        """() => Object.fromEntries([...document.querySelectorAll('.group')].map(row => [
            row.id,
            [...row.querySelectorAll('.cell')].map(
                cell => ['b', '.total', 'b + :not(.total)'].flatMap(
                    part => cell.querySelector(part)?.textContent ?? [])),
        ]))"""
    )


def assert_shows(page, rows, before=None, currency="EUR"):
    """The page's figures are those of these exported sessions, beside the ones `before`."""
    expect(page.locator(".tiles dd").first).to_have_text(re.compile(rf"^{len(rows):,}\s"))
    features = rows["features"].struct.unnest()
    tiles = {
        tile.partition("\n")[0]: tile.split("\n")[1]
        for tile in page.locator(".tiles div").all_inner_texts()
    }
    assert tiles["Page views"] == f"{features['pages'].sum():,.0f}"
    assert tiles["Bounce rate"] == percent(features["bounce"].mean())
    assert tiles["Purchases"] == f"{rows['converted'].sum():,}"
    assert tiles["Revenue"] == money(rows["value"].sum(), currency)
    steps = page.locator(".steps b").all_inner_texts()
    assert steps == [f"{it:,}" for it in (len(rows), _reached_cart(rows), rows["converted"].sum())]
    sizes = page.locator("#sizes td").all_text_contents()
    assert sum(int(size.replace(",", "")) for size in sizes) == len(rows)

    groups = shown_groups(page)
    assert {f"segment-{it}" for it in rows["segment"]} <= groups.keys()
    for name, cells in groups.items():
        own = _cells(rows, name, currency)
        assert [(value, note.partition(", ")[0]) for value, note, *_ in cells] == own
        earlier = own if before is None else _cells(before, name, currency)
        for (value, _, *was), (expected, _) in zip(cells, earlier, strict=True):
            if before is None:
                assert not was
            elif was:
                assert was[0].endswith(f" {expected}")
            else:
                assert expected in ("\N{EN DASH}", "0%"), (name, value)


def _reached_cart(rows):
    return len(rows.filter((pl.col("features").struct["cart"] > 0) | pl.col("converted")))


def _cells(rows, name, currency):
    kind, _, label = name.partition("-")
    own = rows.filter(pl.col(kind).eq_missing(None if label == "None" else int(label)))
    visits, converted, value = len(own), own["converted"].sum(), own["value"].sum()
    nothing = "\N{EN DASH}", ""
    return [
        (percent(visits / len(rows)), f"{visits:,} visit{'s' * (visits != 1)}"),
        (percent(converted / visits), f"{converted:,} converted") if visits else nothing,
        (money(value / visits, currency), f"{money(value, currency)} in all") if value else nothing,
    ]


def on_days(rows, *days):
    return rows.filter(pl.col("end").cast(pl.String).str.head(10).is_in(days))
