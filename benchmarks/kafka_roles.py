"""What running in roles costs: processor time for each event, and the time to take shards over."""

import sys
import time
from contextlib import ExitStack, closing
from itertools import product

from benchmarks.clicks import EVENTS, json_clicks
from benchmarks.kafka import count_records
from benchmarks.stopwatch import cpu_seconds
from consumers.kafka.client import Batch
from streamclust.columns.durations import SECOND
from streamclust.formats.values import ValueDecoder
from streamclust.settings.input import InputSettings
from tests.consumers.kafka.broker import running_broker
from tests.consumers.kafka.clients import admin, committed_records, eventually
from tests.daemon.kafka.checks import click
from tests.daemon.kafka.daemons import open_site
from tests.daemon.kafka.fake import START

PARTITIONS = 12
OPEN_SESSIONS = 100_000
NO_FILTERS = "filters.enabled=false"


def start(site, processes, workers, *settings):
    """The instance that learns and the workers, once all have their share."""
    learner = processes.enter_context(site.member("learner" if workers else "all", *settings))
    crew = [processes.enter_context(site.member("worker", *settings)) for _ in range(workers)]
    eventually(learner.is_ready, 600)
    if workers:
        shares = [PARTITIONS // workers] * workers
        eventually(lambda: [len(worker.shards()) for worker in crew] == shares, 600)
    return learner, crew


def on_a_backlog(site, workers):
    """Processor seconds of the learner and of the workers. Also how many sessions closed."""
    site.send([], partitions=PARTITIONS)
    with ExitStack() as processes:
        learner, crew = start(site, processes, workers, NO_FILTERS, "sessions.idle_after=1h")
        # One transaction holds the clicks back until all of them are there.
        with closing(site.cluster.writer(site.name)) as writer:
            writer.begin()
            for values, keys in _keyed_clicks():
                writer.send(Batch(site.name, values, keys))
                writer.flush()
            before = cpu_seconds([learner]), cpu_seconds(crew)
            writer.commit()
        await_committed(site, workers)
        [written] = site.cluster.describe([f"{site.name}.sessions"]).values()
        ends = None
        while ends != (ends := site.cluster.end_offsets(written)):
            time.sleep(1)
        spent = cpu_seconds([learner]) - before[0], cpu_seconds(crew) - before[1]
        return *spent, count_records(site.cluster, written.name)


def await_committed(site, workers):
    """Until all but the last few records of each stage have been taken."""
    stages = [(site.name, "")]
    if workers:
        stages = [(site.name, ".workers"), (f"{site.name}.shard-inbox", ".workers")]
        stages.append((f"{site.name}.closed", ""))
    with admin(site.broker) as client:
        for name, suffix in stages:
            topic = site.cluster.describe([name])[name]
            # Each partition may end in a commit marker, which nobody commits.
            end = sum(site.cluster.end_offsets(topic)) - 4 * topic.partitions
            while committed_records(client, site.name + suffix, name) < end:
                time.sleep(0.2)


def _keyed_clicks():
    lines = json_clicks().read_bytes().splitlines()
    for start in range(0, len(lines), 100_000):
        values = lines[start : start + 100_000]
        yield values, ValueDecoder(InputSettings()).decode(values).visitor


def take_over(site, *, in_a_transaction):
    """Seconds from a worker's being dealt a dead one's shards until it runs them."""
    clicks = [
        click(f"v{visitor}", START + page * SECOND, f"/{(visitor + page) % 1000}")
        for page in range(5)
        for visitor in range(2 * OPEN_SESSIONS)
    ]
    site.send([], partitions=PARTITIONS)
    with ExitStack() as processes:
        _, (victim, heir) = start(site, processes, 2)
        site.send(clicks, keys=list(map(str, range(len(clicks)))))
        await_committed(site, 2)
        shards = victim.shards()
        victim.kill()
        if in_a_transaction:
            # What its death would leave, which a kill hits only by luck.
            name = f"streamclust.{site.name}.shard-{shards[0]}"
            writer = processes.enter_context(closing(site.cluster.writer(name)))
            writer.begin()
            for kind, shard in product(("journal", "inbox"), range(PARTITIONS)):
                if kind == "inbox" or shard in shards:
                    writer.send(Batch(f"{site.name}.shard-{kind}", [b"."], partition=shard))
            writer.flush()
        dealt = heir.log.count("taking over")
        eventually(lambda: heir.log.count("taking over") > dealt)
        started = time.perf_counter()
        eventually(lambda: len(heir.shards()) == PARTITIONS)
        return time.perf_counter() - started


def main(client="auto"):
    with running_broker() as broker:
        print(
            "| On a backlog | Learner, µs an event | Workers | Together | To `all` | To 1 worker |"
        )
        print("|---|--:|--:|--:|--:|--:|")
        totals, counts = {}, []
        for workers in 0, 1, 4:
            with open_site(broker, "auto", f"backlog{workers}") as site:
                site.driver = client  # The daemons'. The clicks are sent with the faster one.
                *seconds, sessions = on_a_backlog(site, workers)
            totals[workers] = total = sum(seconds)
            counts.append(sessions)
            cells = [f"{1e6 * each / EVENTS:.2f}" for each in (*seconds, total)]
            cells += [f"{total / totals[n]:.2f}" if n in totals else "" for n in (0, 1)]
            print(f"| {workers or '`--role all`'} | {' | '.join(cells)} |", flush=True)
        if len(set(counts)) > 1:
            sys.exit(f"the runs wrote {counts} sessions")
        print(f"\n{EVENTS:,} events in {counts[0]:,} sessions.\n")

        print(f"| Taking over {OPEN_SESSIONS:,} open sessions | Seconds |\n|---|--:|")
        for inside, label in (False, "After a kill"), (True, "After a kill inside a transaction"):
            with open_site(broker, client, f"takeover{inside:d}") as site:
                print(f"| {label} | {take_over(site, in_a_transaction=inside):.1f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
