"""What ten audiences and the chance of converting cost of the rate from Kafka to Kafka."""

import subprocess
import time
from statistics import median

from benchmarks.kafka import count_records
from benchmarks.logs import CACHE
from streamclust import shop
from tests.consumers.kafka.broker import running_broker
from tests.consumers.kafka.clients import admin, committed_records, eventually
from tests.daemon.kafka.daemons import COMMAND, open_site

SESSIONS, ROUNDS = 300_000, 5
RULES = {
    "left_cart": "NOT provisional AND cart > 0 AND NOT converted",
    "likely_buyers": "provisional AND NOT converted AND conversion_chance > 0.3",
    "window_shoppers": "products_7d >= 15 AND conversions = 0",
    "buyers": "conversions > 0",
    "big_spenders": "total_value >= 200",
    "regulars": "visits >= 4",
    "lapsed": "conversions > 0 AND days_away >= 14",
    "mobile_carts": "device = 'mobile' AND cart_30d > 0",
    "readers": "NOT provisional AND interest_name = 'Books' AND duration > 300",
    "members": "user_id IS NOT NULL AND channel = 'social'",
}
COUNTERS = [f"{key}={value}" for key, value in shop.SETTINGS.items()]
CASES = {
    # Without an outcome there is no chance to learn or to work out.
    "Neither": [*COUNTERS, "features.outcome.event=none"],
    "The chance": COUNTERS,
    "The chance and ten audiences": [
        *COUNTERS,
        *(f"audiences.{name}.when={rule}" for name, rule in RULES.items()),
        *(f"audiences.{name}.control=0.1" for name in RULES),
    ],
}


def shop_events():
    path = CACHE / f"shop-{SESSIONS}.jsonl"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"".join(map(shop.json_lines, shop.Shop(SESSIONS).events())))
    return path, path.read_bytes().count(b"\n")


def rate(site, group, settings, events):
    """Events a second, from being ready until the offsets of all are committed."""
    with site.process(*settings, flags=["--group", group]) as daemon, admin(site.broker) as client:
        eventually(daemon.is_ready, seconds=600)
        started = time.perf_counter()
        while committed_records(client, group, site.name) < events:
            time.sleep(0.1)
        return events / (time.perf_counter() - started)


def main():
    (path, events), rates = shop_events(), {name: [] for name in CASES}
    with running_broker() as broker, open_site(broker, "auto", "clicks") as site:
        subprocess.run(
            [*COMMAND, "produce", path, *site.options()], check=True, capture_output=True
        )
        for turn in range(ROUNDS):
            for number, (name, settings) in [*enumerate(CASES.items())][:: 1 if turn % 2 else -1]:
                rates[name].append(rate(site, f"g{turn}-{number}", settings, events))
        moves = count_records(site.cluster, f"g0-{len(CASES) - 1}.audiences")
    print(f"{events:,} events; the audiences had {moves:,} entries and exits.\n")
    print("| With | Events/s | Range | Share |\n|---|--:|--:|--:|")
    for name, found in rates.items():
        share, spread = (
            median(found) / median(rates["Neither"]),
            f"{min(found):,.0f} to {max(found):,.0f}",
        )
        print(f"| {name} | {median(found):,.0f} | {spread} | {share:.2f} |")


if __name__ == "__main__":
    main()
