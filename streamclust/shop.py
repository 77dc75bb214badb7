"""Generates the traffic of an imagined shop, from known personas that clustering should find."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, ClassVar, NamedTuple, override

import numpy as np
import polars as pl

from streamclust.columns.arrays import Ints, offsets_of
from streamclust.columns.durations import DAY, HOUR, MINUTE, SECOND
from streamclust.output.tables import with_text_times


class Persona(NamedTuple):
    """Typical values. Each session draws its own around them, so the personas overlap."""

    name: str
    share: float
    pages: float
    seconds_per_page: float
    revisit_rate: float
    guide_rate: float  # The share of new pages that are guides, not listings or products.
    cart_rate: float  # The share of sessions that add to the cart.


PERSONAS = (
    Persona("bouncer", 0.30, 1, 1, 0.0, 0.25, 0.0),
    Persona("glancer", 0.22, 2.7, 12, 0.02, 0.05, 0.02),
    Persona("reader", 0.14, 3.5, 170, 0.03, 0.75, 0.02),
    Persona("comparer", 0.12, 11, 40, 0.50, 0.03, 0.08),
    Persona("explorer", 0.12, 18, 20, 0.03, 0.08, 0.05),
    Persona("buyer", 0.09, 6, 50, 0.10, 0.02, 0.97),
    Persona("crawler", 0.009, 12, 8, 0.0, 0.3, 0.0),  # Its user agent gives it away.
    Persona("scraper", 0.001, 150, 0.3, 0.0, 0.0, 0.0),  # Poses as a browser.
    Persona("stock watcher", 0.15, 22, 200, 0.88, 0.0, 0.02),  # Appears with the drift.
)
_BOUNCER, _CRAWLER, _SCRAPER, _NEWCOMER = 0, 6, 7, 8

DEPARTMENTS = ("shoes", "bikes", "camping", "kitchen", "garden", "books", "audio", "toys")

# What a shop would tell streamclust about its own pages and events. Its orders need no setting.
SETTINGS: dict[str, Any] = {
    "features.counters.products.page": "/*/product/*",
    "features.counters.cart.event": "add_to_cart",
}

_AGENTS = (
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64; rv:140.0) Gecko/20100101 Firefox/140.0",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 18_5 like Mac OS X) Mobile/15E148 Safari/604.1",
    "Mozilla/5.0 (compatible; Googlebot/2.1)",
)
_PHONE = 1  # Its place in `_AGENTS`.
_REFERRERS = (
    None,
    "https://www.google.com/",
    "https://www.instagram.com/",
    "https://blog.example/",
)
_KINDS = ("product", "list", "guide")
_PRODUCT, _LIST, _GUIDE = range(3)
_BATCH_SESSIONS = 20_000
_LIVE_BATCH_EVENTS = 5000
_RETURNING_RATE = 0.35


@dataclass(frozen=True)
class Shop:
    """Tidy traffic: each event is sent once, by the browser, and arrives within `disorder_us`."""

    shares: ClassVar[tuple[float, ...]] = tuple(persona.share for persona in PERSONAS)

    sessions: int = 30_000
    seed: int = 0
    start: datetime = datetime(2026, 1, 5, tzinfo=UTC)
    sessions_per_day: int = 6000
    products: int = 5000  # In each department, visited with a long tail.
    disorder_us: int = 20 * SECOND  # An event arrives up to this long after it happened.
    drift_after: int | None = None  # From this session on there is one more persona.

    def events(self) -> Iterator[pl.DataFrame]:
        """Batches of plain events in order of `arrival`, each with its true `persona`."""
        random = np.random.default_rng(self.seed)
        held = None
        for first in range(0, self.sessions, _BATCH_SESSIONS):
            last = min(first + _BATCH_SESSIONS, self.sessions)
            batch = self._events_of(self._visits(np.arange(first, last), random), random)
            batch = batch if held is None else pl.concat([held, batch])
            batch = batch.sort("arrival", maintain_order=True)
            ready = batch["arrival"].search_sorted(int(self._start_times(last)))
            ready = len(batch) if last == self.sessions else ready
            yield batch[:ready]
            held = batch[ready:]

    def live(self, now: Callable[[], int]) -> Iterator[pl.DataFrame]:
        """Endless traffic, whose first `sessions` lie in the past.

        Each batch has the events that have arrived by `now()`, and may be empty.
        """
        elapsed = int(self._start_times(self.sessions)) - int(self._start_times(0))
        start = datetime.fromtimestamp((now() - elapsed) / SECOND, UTC)
        for batch in replace(self, start=start, sessions=10**12).events():
            while len(batch):
                arrived = min(batch["arrival"].search_sorted(now()), _LIVE_BATCH_EVENTS)
                yield batch[:arrived]
                batch = batch[arrived:]

    def _start_times(self, serials: Any) -> Ints:
        """When the sessions with these serial numbers start. They are denser in the daytime."""
        days = serials / self.sessions_per_day
        days = days + 0.08 * np.sin(2 * np.pi * days)
        times: Ints = int(self.start.timestamp()) * SECOND + (days * DAY).astype(np.int64)
        return times

    def _visits(self, serials: Ints, random: np.random.Generator) -> pl.DataFrame:
        count = len(serials)
        shares = np.cumsum(self.shares)
        drifted = serials >= (self.sessions if self.drift_after is None else self.drift_after)
        draw = random.random(count) * np.where(drifted, shares[_NEWCOMER], shares[_NEWCOMER - 1])
        persona = np.searchsorted(shares, draw)
        visits: pl.DataFrame = pl.DataFrame(PERSONAS, orient="row", strict=False)[persona]
        # People come back hours or days later, so that the two visits stay apart.
        away = (4 * HOUR / DAY + random.exponential(2, count)) * self.sessions_per_day
        returns = (random.random(count) < _RETURNING_RATE) & (away < serials)
        pages = np.rint(visits["pages"].to_numpy() * random.lognormal(0, 0.3, count)).clip(2)
        return visits.with_columns(
            persona=persona,
            visitor=np.where(returns, serials - away.astype(np.int64), serials),
            start=self._start_times(serials + random.random(count)),
            pages=np.where(persona == _BOUNCER, 1, pages).astype(np.int64),
            seconds_per_page=pl.col("seconds_per_page") * random.lognormal(0, 0.35, count),
            department=(len(DEPARTMENTS) * random.random(count) ** 1.4).astype(np.int64),
            carts=(random.random(count) < visits["cart_rate"].to_numpy())
            * (1 + random.poisson(0.5, count)),
            buys=random.random(count) < 0.6,
            referrer=pl.Series(_REFERRERS)[random.choice(4, count, p=[0.45, 0.35, 0.12, 0.08])],
        )

    def _events_of(self, visits: pl.DataFrame, random: np.random.Generator) -> pl.DataFrame:
        views = self._page_views(visits, random)
        later = pl.col("time") + pl.col("pause") // 3
        in_cart = views.filter(pl.col("remaining") < pl.col("carts"))
        last = views.filter(pl.col("remaining") == 0, pl.col("carts") > 0, "buys")
        bought = last.with_columns(
            time=pl.col("time") + pl.col("pause"),
            url=pl.lit("/checkout"),
            event=pl.lit("purchase"),
            value=random.lognormal(3.8, 0.6, len(last)).round(2),
        )
        carted = in_cart.with_columns(time=later, event=pl.lit("add_to_cart"))
        return self._as_sent(pl.concat([views, carted, bought], how="diagonal"), random)

    def _as_sent(self, events: pl.DataFrame, random: np.random.Generator) -> pl.DataFrame:
        """The columns of `events()`, from what the visitors did."""
        agent = pl.when(pl.col("persona") == _CRAWLER).then(2).otherwise(pl.col("visitor") % 2)
        return events.select(
            visitor_id=pl.format(
                "{}{}",
                pl.when(pl.col("persona").is_in([_CRAWLER, _SCRAPER]))
                .then(pl.lit("b"))
                .otherwise(pl.lit("v")),
                "visitor",
            ),
            timestamp=(pl.col("time") // 1000 * 1000).cast(pl.Datetime("us", "UTC")),
            url="url",
            event="event",
            user_agent=pl.lit(pl.Series(_AGENTS)).gather(agent),
            referrer="referrer",
            value="value",
            persona="name",
            arrival=pl.col("time")
            + (random.random(len(events)) ** 4 * self.disorder_us).astype(int),
        )

    def _page_views(self, visits: pl.DataFrame, random: np.random.Generator) -> pl.DataFrame:
        lengths = visits["pages"].to_numpy()
        visit = np.repeat(np.arange(len(visits)), lengths)
        views, count = visits[visit], len(visit)
        entry = offsets_of(lengths)[visit]
        position = np.arange(count) - entry

        seconds = (views["seconds_per_page"].to_numpy() * random.gamma(3, 1 / 3, count)).clip(
            0, 1500
        )
        pause = (seconds * SECOND).astype(np.int64)
        elapsed = offsets_of(pause)

        # A revisit repeats an earlier page of the visit, which may itself be a revisit.
        shown = np.arange(count)
        revisits = (random.random(count) < views["revisit_rate"].to_numpy()) & (position > 1)
        shown[revisits] = (entry + random.random(count) * (position - 1))[revisits]
        while (shown != shown[shown]).any():
            shown = shown[shown]
        return views.with_columns(
            time=pl.col("start") + (elapsed[:-1] - elapsed[entry]),
            pause=pause,
            url=self._urls(views, position, random)[shown],
            event=pl.lit("page_view"),
            referrer=pl.when(pl.Series(position == 0)).then("referrer"),
            remaining=pl.col("pages") - position - 1,
        )

    def _urls(self, views: pl.DataFrame, position: Ints, random: np.random.Generator) -> pl.Series:
        count = len(views)
        strays = random.random(count) < 0.12
        department = np.where(
            strays, random.integers(len(DEPARTMENTS), size=count), views["department"]
        )
        kind = np.where(random.random(count) < 0.2, _LIST, _PRODUCT)
        kind[random.random(count) < views["guide_rate"].to_numpy()] = _GUIDE
        # Log-uniform numbers follow Zipf's law.
        number = np.array([self.products, 40, 100])[kind] ** random.random(count)
        parts = (
            pl.Series(DEPARTMENTS)[department],
            pl.Series(_KINDS)[kind],
            pl.Series(number.astype(int)),
        )
        from_home = pl.Series((position == 0) & (random.random(count) < 0.3))
        page = pl.format("/{}/{}/{}", *map(pl.lit, parts))
        return pl.select(pl.when(from_home).then(pl.lit("/")).otherwise(page)).to_series()


class TrackedShop(Shop):
    """The same personas as a real tracker reports them. It is what the demo shows.

    Half of the visits bounce. The tracker adds events of its own and fires some tags twice, a
    server reports the orders of those who log in, and a phone that was offline sends a late batch.
    """

    shares = (0.5, *(share * 5 / 7 for share in Shop.shares[_BOUNCER + 1 :]))

    @override
    def _as_sent(self, events: pl.DataFrame, random: np.random.Generator) -> pl.DataFrame:
        is_order = pl.col("event") == "purchase"
        browsing, orders = events.filter(~is_order), events.filter(is_order)
        parts = [browsing, *_automatic_events(browsing, random), *_checkouts(orders, random)]
        events = pl.concat(parts, how="diagonal")
        twice = _some(events.filter(pl.col("event").is_in(["page_view", "purchase"])), 0.15, random)
        events = pl.concat([events, _followed_by(twice, pl.col("event"), SECOND // 5)])

        sent = super()._as_sent(events, random).hstack(events.select("user_id", "order_id"))
        from_server = events["url"].is_null()
        return sent.with_columns(
            pl.when(~from_server).then(pl.col("visitor_id", "user_agent")),
            arrival=pl.max_horizontal("arrival", _back_online(events, random)),
        )


def _some(rows: pl.DataFrame, share: float, random: np.random.Generator) -> pl.DataFrame:
    return rows.filter(random.random(len(rows)) < share)


def _followed_by(events: pl.DataFrame, name: str | pl.Expr, after: int | pl.Expr) -> pl.DataFrame:
    """For each event, another on the same page, `after` so many microseconds."""
    named = pl.lit(name) if isinstance(name, str) else name
    return events.with_columns(time=pl.col("time") + after, event=named)


def _automatic_events(browsing: pl.DataFrame, random: np.random.Generator) -> list[pl.DataFrame]:
    views = browsing.filter(event="page_view")
    entries = views.filter(pl.col("time") == pl.col("start"))
    views = views.with_columns(referrer=pl.lit(None, pl.String))
    return [
        _followed_by(entries, "session_start", 0),
        _followed_by(_some(views, 0.4, random), "scroll", pl.col("pause") // 2),
        _followed_by(views.filter(remaining=0), "page_leave", pl.col("pause")),
    ]


def _checkouts(orders: pl.DataFrame, random: np.random.Generator) -> list[pl.DataFrame]:
    """The events of each order. A guest's is sent by the browser, and a member's by the server."""
    is_member = pl.Series(random.random(len(orders)) < 0.3)
    orders = orders.with_columns(user_id=pl.when(is_member).then(pl.format("u{}", "visitor")))
    unpaid = orders.drop("value")
    paid = orders.with_columns(
        url=pl.when(~is_member).then("url"), order_id=pl.format("o{}", pl.col("time") // 1000)
    )
    return [
        _followed_by(unpaid.drop("user_id"), "page_view", 0),
        _followed_by(unpaid.filter(is_member), "identify", 10 * SECOND),
        _followed_by(paid, "purchase", 30 * SECOND),
    ]


def _back_online(events: pl.DataFrame, random: np.random.Generator) -> pl.Series:
    """When each event is sent if its phone lost the signal after the first page, or else null."""
    starts, visit = np.unique(events["start"].to_numpy(), return_inverse=True)
    is_offline = pl.Series(random.random(len(starts)) < 0.04)[visit]
    delay = pl.Series(random.exponential(10 * MINUTE, len(starts)).astype(np.int64))[visit]
    is_from_phone = (pl.col("visitor") % 2 == _PHONE) & pl.col("url").is_not_null()
    is_held = is_from_phone & is_offline & (pl.col("time") > pl.col("start"))
    visit_end = pl.col("time").max().over("start")
    return events.select(pl.when(is_held).then(visit_end + delay)).to_series()


def json_lines(events: pl.DataFrame) -> bytes:
    """A batch as a site would send it, without the `persona` and `arrival` columns."""
    return with_text_times(events.drop("persona", "arrival")).write_ndjson().encode()
