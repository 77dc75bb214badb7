"""What ten times the visitors, event names, counters or audiences cost, through each interface.

Every site sends the same number of events. The figures are processor time.
"""

import json
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.growth import Traffic, command, seconds_of
from benchmarks.stopwatch import cpu_seconds
from streamclust import Segmenter
from tests.consumers.kafka.broker import running_broker
from tests.consumers.kafka.clients import admin, committed_records, eventually
from tests.daemon.kafka.daemons import open_site

SESSIONS = 50_000
LIVE_EVENTS, LIVE_BATCH = 25_000, 500  # The last events come in batches of this size.
LOOK_UPS = 1000
RULES = (
    "NOT provisional AND {counter} > {least} AND NOT converted",
    "provisional AND pages > {least} AND conversion_chance > 0.05",
    "{counter}_7d > {least} AND conversions = 0",
    "visits > {least} AND {counter}_30d > 0",
    "duration > 60 * {least} AND interest IS NOT NULL",
)


@dataclass(frozen=True)
class Site:
    visitors: int = SESSIONS // 10
    event_names: int = 30
    counters: int = 3
    audiences: int = 10

    def events(self):
        """A third of them have a name, and a few of those are orders."""
        events = Traffic(sessions=SESSIONS, visitors=self.visitors).events()
        draws = np.random.default_rng(1).random((2, len(events)))
        names = pl.Series((self.event_names ** draws[0]).astype(int) - 1).cast(pl.String)
        chance = pl.lit(pl.Series(draws[1]))
        event = pl.when(chance < 0.01).then(pl.lit("purchase")).when(chance < 1 / 3)
        return events.with_columns(event=event.then(pl.lit("did_" + names)))

    def settings(self):
        counters = {f"features.counters.c{n}.event": f"did_{n}" for n in range(self.counters)}
        rules = {
            f"audiences.a{n}.when": RULES[n % len(RULES)].format(
                counter=f"c{n % self.counters}", least=1 + n // len(RULES)
            )
            for n in range(self.audiences)
        }
        return counters | rules


def through_the_command(site, events, folder):
    events.write_ndjson(folder / "events.jsonl")
    pairs = (f"{key} = {json.dumps(value)}\n" for key, value in site.settings().items())
    (folder / "site.toml").write_text("".join(pairs))
    line = f"replay {folder}/events.jsonl --config {folder}/site.toml --out {folder}/out"
    return {"`replay`, s": seconds_of(command, line)}


def through_python(site, events):
    segmenter, live = Segmenter(site.settings()), events[-LIVE_EVENTS:]
    whole = seconds_of(segmenter.process, events[:-LIVE_EVENTS])
    batches = seconds_of(list, map(segmenter.process, live.iter_slices(LIVE_BATCH)))
    each = 1000 * batches * LIVE_BATCH / LIVE_EVENTS
    return {"`process`, s": whole, f"`process` of {LIVE_BATCH}, ms": each}


def through_the_daemon(site, events, broker, name):
    values = events.write_ndjson().encode().splitlines()
    pairs = [f"{key}={value}" for key, value in site.settings().items()]
    with open_site(broker, "auto", name) as kafka, admin(broker) as client:
        kafka.send(values[:1], partitions=1)
        with kafka.process(*pairs) as daemon:
            eventually(daemon.is_ready, seconds=600)

            def spent_on(work):
                before = cpu_seconds([daemon])
                work()
                return cpu_seconds([daemon]) - before

            def send(first, last, batch):
                for start in range(first, last, batch):
                    kafka.send(values[start : min(start + batch, last)], partitions=1)
                    time.sleep(0.05)
                eventually(lambda: committed_records(client, name, name) >= last, seconds=600)
                eventually(is_quiet, seconds=600)  # A reconcile may still be running.

            def is_quiet():
                return spent_on(lambda: time.sleep(0.5)) < 0.1

            def look_up():
                for number in range(LOOK_UPS):
                    daemon.http.get(f"/v1/visitors/v{number}").raise_for_status()

            live = len(values) - LIVE_EVENTS
            return {
                "Kafka, a backlog, s": spent_on(lambda: send(1, live, live)),
                "Kafka, live, s": spent_on(lambda: send(live, len(values), LIVE_BATCH)),
                "A look-up, ms": 1000 * spent_on(look_up) / LOOK_UPS,
            }


def measure(site, broker, name):
    events = site.events()
    with tempfile.TemporaryDirectory() as folder:
        found = through_the_command(site, events, Path(folder)) | through_python(site, events)
    return found | through_the_daemon(site, events, broker, name)


def main():
    with running_broker() as broker:
        measure(Site(), broker, "warm-up")  # Loads the kernels and libraries.
        usual = measure(Site(), broker, "usual")
        print(f"| Site | {' | '.join(usual)} |\n|---|{'--:|' * len(usual)}")
        print(f"| The usual | {' | '.join(f'{value:.2f}' for value in usual.values())} |")
        for field, size in vars(Site()).items():
            found = measure(replace(Site(), **{field: 10 * size}), broker, field)
            cells = " | ".join(f"{found[name] / usual[name]:.1f}" for name in usual)
            print(f"| {10 * size:,} {field.replace('_', ' ')} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
