"""Five audiences of a real shop equal what SQL gives over its raw events."""

import sqlite3
from contextlib import ExitStack, closing

import polars as pl
import pytest

from tests.consumers.kafka.clients import eventually
from tests.daemon.kafka.checks import members_after
from tests.daemon.kafka.daemons import open_site
from tests.replay.running import invoke, read_lines

# Each is a rule, and as it happens also a condition on the table `visitors` below.
RULES = {
    "left_cart": "cart > 0 AND NOT converted",
    "hesitant": "cart_3d >= 2 AND conversions = 0",
    "regulars": "visits >= 3 AND device = 'mobile'",
    "big_spenders": "total_value >= 100",
    "lapsed_buyers": "conversions > 0 AND days_away >= 5",
}
SETTINGS = [
    "features.counters.cart.event=add_to_cart",
    *(f"audiences.{name}.when={rule}" for name, rule in RULES.items()),
]
VISITORS = """
CREATE TABLE visitors AS
WITH marked AS (
    SELECT *,
        coalesce(time - lag(time) OVER (PARTITION BY visitor ORDER BY time) > 1800e6, 1) AS begins,
        name = 'purchase' AND (order_id IS NULL OR 1 = row_number() OVER (
            PARTITION BY visitor, name, order_id ORDER BY time)) AS is_order
    FROM events
), numbered AS (
    SELECT *, sum(begins) OVER (PARTITION BY visitor ORDER BY time) AS session FROM marked
), sessions AS (
    SELECT visitor, max(time) / 86400000000 AS day, session, max(device) AS device,
        sum(name = 'add_to_cart') AS cart, max(is_order) AS converted,
        total(is_order * revenue) AS value
    FROM numbered GROUP BY visitor, session
    HAVING max(is_order OR name IN ('page_view', 'add_to_cart', 'begin_checkout', 'select_item',
        'select_promotion', 'click', 'add_shipping_info', 'add_payment_info'))
), today AS (SELECT max(time) / 86400000000 AS today FROM events)
-- Beside max(), SQLite takes the bare columns from that row: here the last session's.
SELECT visitor, max(session), cart, converted, device, today - day AS days_away,
    count(*) AS visits, sum(converted) AS conversions, sum(value) AS total_value,
    sum(cart * (day > today - 3)) AS cart_3d
FROM sessions, today GROUP BY visitor
"""


@pytest.fixture(scope="module")
def days(public_data):
    return sorted((public_data / "shops/ga4").glob("events_202012*.parquet"))


@pytest.fixture(scope="module")
def expected(days):
    ecommerce = pl.col("ecommerce").struct
    events = pl.read_parquet(days).select(
        "user_pseudo_id",
        "event_timestamp",
        "event_name",
        pl.col("device").struct["category"],
        ecommerce["transaction_id"].replace("(not set)", None),
        ecommerce["purchase_revenue"],
    )
    with closing(sqlite3.connect(":memory:")) as sql:
        sql.execute("CREATE TABLE events (visitor, time, name, device, order_id, revenue)")
        sql.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", events.iter_rows())
        sql.execute(VISITORS)
        query = "SELECT visitor FROM visitors WHERE {}".format
        found = {name: {v for [v] in sql.execute(query(rule))} for name, rule in RULES.items()}
    assert min(map(len, found.values())) > 20
    return found


def test_a_nightly_job(days, expected, tmp_path):
    options = ["--out", tmp_path / "out", "--state", tmp_path / "state"]
    options += (f"--set={pair}" for pair in SETTINGS)
    for day in days:
        invoke("replay", day, *options, *["--final"] * (day == days[-1]))
    assert members_after(read_lines(tmp_path / "out/audiences.jsonl")) == expected


@pytest.mark.parametrize("roles", [["all"], ["learner", "worker", "worker"]], ids=["all", "roles"])
def test_a_real_broker(days, expected, broker, name, roles):
    with open_site(broker, "auto", name) as site:
        invoke("produce", *days, "--brokers", broker.address, "--topic", name)
        with ExitStack() as stack:
            first, *_ = [stack.enter_context(site.running(*SETTINGS, role=role)) for role in roles]
            eventually(lambda: first.ended.done() or first.engine.summary()["read"] == 407_856, 300)
        site.run_to_end(*SETTINGS)
        assert members_after(site.read("audiences")) == expected
