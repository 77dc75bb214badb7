"""Whole `replay` processes beside DuckDB."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import polars as pl

from benchmarks.logs import access_log, json_events, real_shop

RUNS = 3


class Run(NamedTuple):
    seconds: float
    peak_mb: float
    output: str


def run(module, *arguments):
    started = time.perf_counter()
    command = [sys.executable, "-m", module, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{module} failed")
    return Run(time.perf_counter() - started, usage.ru_maxrss / 1024, output)


def best(module, *arguments):
    return min(run(module, *arguments) for _ in range(RUNS))


def replay(source, out, *options):
    """A run, and the summary of what it found. The results are left in `out / "ours"`."""
    # A new folder each time: the file system flushes a file at once if it replaces another.
    shutil.rmtree(folder := out / "ours", ignore_errors=True)
    result = run("streamclust", "replay", source, "--out", folder, *options)
    return result, json.loads((folder / "summary.json").read_text())


def check_same_sessions(ours, theirs):
    """Nearly all must match. The peer ignores time zones, so lengths stand in for times."""
    length = (pl.col("end").cast(pl.Int64) - pl.col("start").cast(pl.Int64)).alias("length")
    events, page = pl.col("events").cast(pl.Int64), pl.col("pages").list.drop_nulls().list.first()
    ours = pl.scan_parquet(ours).select(length, events, page, visitor="visitor_id").collect()
    # The peer keeps a page's host and query, and the sessions in which no page was viewed.
    path = page.str.replace_all(r"^https?://[^/]*|\?.*", "").replace("", "/")
    theirs = pl.scan_parquet(theirs).select(length, events, path, "visitor").drop_nulls().collect()
    check_agreement(len(ours), len(theirs))
    check_agreement(len(ours.join(theirs, on=ours.columns, how="semi")), len(theirs))


def check_agreement(ours, theirs):
    """The peer's filters are simpler than ours, so the counts of sessions differ a little."""
    if abs(ours - theirs) > 0.02 * theirs:
        sys.exit(f"streamclust found {ours} sessions and the peer {theirs}")


def print_row(work, ours, records, peer, peer_rate):
    rate = records / ours.seconds
    print(
        f"| {work} | {rate:,.0f} | {ours.peak_mb:,.0f} | {peer} | {peer_rate:,.0f} "
        f"| {rate / peer_rate:.2f} |",
        flush=True,
    )


def beside_duckdb(name, source, out, rounds):
    """The best of some rounds, in each of which the programs take turns."""
    for file in source.iterdir() if source.is_dir() else [source]:
        with file.open("rb") as content:  # So that the first program doesn't pay for the disk.
            while content.read(1 << 24):
                pass
    works = {"Sessions only": ["--sessions-only"], "Full replay": []}
    peer, ours = [], {work: [] for work in works}
    for is_first in [True] + [False] * (rounds - 1):
        (out / "peer.parquet").unlink(missing_ok=True)
        peer.append(run("benchmarks.peers.duckdb_sessions", source, out / "peer.parquet"))
        for work, options in works.items():
            result, summary = replay(source, out, "--set", "output.format=parquet", *options)
            ours[work].append(result)
            if is_first:
                # In a process of its own, since a child's peak memory is never below its parent's.
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    tables = out / "ours" / "sessions.parquet", out / "peer.parquet"
                    pool.submit(check_same_sessions, *tables).result()
    read = summary["read"]
    for work, runs in ours.items():
        peer_rate = read / min(peer).seconds
        print_row(f"{work}, {name}", min(runs), read, "DuckDB, sessions only", peer_rate)


def main():
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        # The small inputs and those with several rounds come first, so that all is compiled.
        small = min(replay(access_log(1000), out)[0] for _ in range(RUNS))
        print("| Start-up | Seconds |\n|---|--:|")
        print(f"| `--help` | {best('streamclust', '--help').seconds:.2f} |")
        print(f"| `replay` of 1,000 lines | {small.seconds:.2f} |\n")
        print("| Work | Records/s | Peak MB | Peer | Peer's records/s | Ratio |")
        print("|---|--:|--:|---|--:|--:|")
        if "STREAMCLUST_DATA" in os.environ:
            beside_duckdb("the real shop's Parquet, 770,000 events", real_shop(), out, 3)
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                enlarged = pool.submit(real_shop, 5).result()
            beside_duckdb("five copies of it, 3.8 million events", enlarged, out, 2)
        beside_duckdb("10 million JSON events", json_events(10_000_000), out, 2)
        beside_duckdb("20 million log lines", access_log(20_000_000), out, 1)


if __name__ == "__main__":
    main()
