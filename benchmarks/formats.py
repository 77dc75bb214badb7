"""The same events in every format: what reading, decoding and intake cost on one core."""

import gzip
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import zstandard

from consumers.files.read import read_chunks
from streamclust.sessions.intake.filters import Intake
from streamclust.settings import Settings
from streamclust.settings.input import InputSettings
from streamclust.shop import Shop

EVENTS = 400_000
RUNS = 3
NGINX = '$remote_addr [$time_iso8601] "$request" $status "$http_user_agent"'
W3C = b"#Fields: date time c-ip cs-uri-stem sc-status cs(User-Agent)\n"


def shop_events():
    events = next(iter(Shop(sessions=EVENTS, sessions_per_day=EVENTS).events()))
    events = pl.concat([events] * (1 + EVENTS // len(events)))[:EVENTS]
    number = pl.col("visitor_id").rank("dense")
    return events.select(
        "visitor_id",
        pl.col("timestamp").dt.truncate("1s"),
        "url",
        "user_agent",
        ip=pl.format("198.18.{}.{}", number // 256 % 256, number % 256),
    )


def at(spelling):
    return pl.col("timestamp").dt.to_string(spelling)


def lines(events, template, *columns):
    return events.select(pl.format(template + "\n", *columns).str.join()).item().encode()


def broken(content):
    """Every hundredth line cut short."""
    rows = content.split(b"\n")
    rows[50::100] = [row[:20] for row in rows[50::100]]
    return b"\n".join(rows)


def contents(events):
    """By format, the file and its size unpacked."""
    iso, stamp = at("%Y-%m-%dT%H:%M:%SZ"), at("%d/%b/%Y:%H:%M:%S +0000")
    plain = events.drop("ip").with_columns(iso)
    json_lines, table = plain.write_ndjson().encode(), plain.write_csv().encode()
    request = '{} - - [{}] "GET {} HTTP/1.1" 200 512'
    combined = lines(events, request + ' "-" "{}"', "ip", stamp, "url", "user_agent")
    context = pl.struct(page=pl.struct("url"), userAgent="user_agent")
    segment = events.select(
        anonymousId="visitor_id",
        messageId=pl.int_range(pl.len()).cast(pl.String),
        receivedAt=iso,
        context=context,
    )
    balancer = 'h2 {} app/lb {}:2817 10.0.0.1:80 0.0 0.1 0.0 200 200 22 512 "GET {} HTTP/2.0" "{}"'
    pluses = pl.col("user_agent").str.replace_all(" ", "+")
    texts = {
        "JSON Lines": json_lines,
        "JSON Lines, 1% broken": broken(json_lines),
        "JSON Lines, Segment": segment.write_ndjson().encode(),
        "JSON array": plain.write_json().encode(),
        "Common": lines(events, request, "ip", stamp, "url"),
        "Combined": combined,
        "Combined, 1% broken": broken(combined),
        "Combined, behind a proxy": lines(
            events, request + ' "-" "{}" "{}"', pl.lit("10.0.0.1"), stamp, "url", "user_agent", "ip"
        ),
        "log_format": lines(
            events, '{} [{}] "GET {} HTTP/1.1" 200 "{}"', "ip", iso, "url", "user_agent"
        ),
        "W3C": W3C + lines(events, "{} {} {} 200 {}", at("%F %T"), "ip", "url", pluses),
        "Load balancer": lines(events, balancer, iso, "ip", "url", "user_agent"),
        "CSV": table,
        "CSV, 1% broken": broken(table),
        "CSV, spelled dates": plain.with_columns(events.select(at("%b %d, %Y %I:%M:%S %p")))
        .write_csv()
        .encode(),
    }
    yield from ((name, text, len(text)) for name, text in texts.items())
    yield "JSON Lines, gzip", gzip.compress(json_lines, 6), len(json_lines)
    yield "JSON Lines, zstd", zstandard.compress(json_lines), len(json_lines)
    with tempfile.TemporaryFile() as file:
        events.drop("ip").write_parquet(file)
        file.seek(0)
        yield "Parquet, by its size as CSV", file.read(), len(table)


def read(path, settings):
    """CPU seconds, and the time of each click."""
    intake = Intake(Settings())
    started = time.process_time()
    clicks = [
        intake.take(chunk.decode()).clicks for chunk in read_chunks(path, settings) if len(chunk)
    ]
    return time.process_time() - started, np.concatenate([each.rows["time"] for each in clicks])


def main():
    print("| Format | ns a record | MB/s | Time a byte, JSON Lines = 1 |\n|---|--:|--:|--:|")
    events, reference = shop_events(), None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "events"
        for name, content, size in contents(events):
            path.write_bytes(content)
            settings = InputSettings(format=NGINX if name == "log_format" else "auto")
            seconds, times = min(
                (read(path, settings) for _ in range(RUNS + 1)), key=lambda run: run[0]
            )
            reference = reference or (seconds / size, times)
            # A Common Log names no agents, so its crawlers stay in.
            if not (np.array_equal(times, reference[1]) or name == "Common" or "broken" in name):
                sys.exit(f"{name} gave other clicks than JSON Lines")
            print(
                f"| {name} | {seconds / EVENTS * 1e9:,.0f} | {size / seconds / 1e6:,.0f} "
                f"| {seconds / size / reference[0]:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
