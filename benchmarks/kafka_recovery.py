"""How soon the daemon serves again after a kill, with a million open and a million retained."""

import re
import time
from pathlib import Path

import numpy as np
import polars as pl

from consumers.section import DAY, MINUTE
from tests.kafka.broker import running_broker
from tests.kafka.clients import admin, committed_records, eventually
from tests.kafka.daemons import open_site
from tests.kafka.fake import START

SESSIONS = 1_000_000
CLICKS_EACH = 4
KILLS = 3


def clicks(visitors, start, length, random):
    """One click of each visitor, spread over `length`, on long-tailed pages."""
    events = pl.DataFrame(
        {
            "visitor_id": pl.Series(visitors).cast(pl.String).str.pad_start(16, "v"),
            "timestamp": start + np.sort(random.integers(length, size=len(visitors))),
            "url": "/p/"
            + pl.Series((50_000 ** random.random(len(visitors))).astype(int)).cast(str),
        }
    )
    return events.write_ndjson().encode().splitlines()


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return [int(re.search(rf"{key}:\s*(\d+)", status)[1]) // 1024 for key in ("VmRSS", "VmHWM")]


def main():
    random = np.random.default_rng(0)
    with (
        running_broker() as broker,
        open_site(broker, "auto", "big") as site,
        admin(broker) as client,
    ):

        def await_committed():
            ends = site.cluster.end_offsets(site.cluster.describe([site.name])[site.name])
            eventually(lambda: committed_records(client, site.name) == sum(ends), seconds=900)

        for day, first in enumerate((0, SESSIONS)):
            for turn in range(CLICKS_EACH):
                start = START + day * DAY + turn * 2 * MINUTE
                for part, visitors in enumerate(np.split(first + np.arange(SESSIONS), 10)):
                    site.send(
                        clicks(visitors, start + part * MINUTE // 5, MINUTE // 5, random),
                        partitions=6,
                    )

        print("| Start | Seconds to ready | Open | Retained | MB | Peak MB |\n|---|" + "--:|" * 5)
        for number in range(KILLS + 1):
            started = time.perf_counter()
            with site.process() as daemon:
                eventually(daemon.is_ready, seconds=600)
                seconds = time.perf_counter() - started
                await_committed()
                time.sleep(10 * (not number))
                # Kill it in the middle of traffic, at some point between two snapshots.
                for _ in range(random.integers(20, 200)):
                    visitors = SESSIONS + random.integers(SESSIONS, size=1000)
                    site.send(clicks(visitors, START + DAY + 9 * MINUTE, MINUTE, random))
                metrics = daemon.http.get("/metrics").text
                sizes = [
                    float(re.search(rf"^streamclust_\w*{kind}\w* (\S+)", metrics, re.M)[1])
                    for kind in ("open_sessions", "retained_sessions")
                ]
                cells = " | ".join(f"{size:,.0f}" for size in sizes + peak_megabytes(daemon))
                print(
                    f"| {'after a kill' if number else 'first'} | {seconds:.1f} | {cells} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
