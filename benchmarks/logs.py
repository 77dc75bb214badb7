"""Large inputs for the benchmarks, made once and kept in `.cache`."""

import gzip
import os
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from streamclust.shop import Shop, json_lines

CACHE = Path(__file__).parent.parent / ".cache" / "benchmarks"


def access_log(lines):
    """A Common Log in time order: the NASA log if it is at hand, else generated shop traffic."""
    if "STREAMCLUST_DATA" in os.environ:
        return _cached(f"nasa-{lines}.log", _enlarged_nasa(lines))
    return _cached(f"shop-{lines}.log", map(_as_common_log, _shop_events(lines)))


def json_events(count):
    return _cached(f"shop-{count}.jsonl", map(json_lines, _shop_events(count)))


def real_shop(copies=1):
    """A folder with the real shop's nested Parquet, in which each copy has its own visitors."""
    original = Path(os.environ["STREAMCLUST_DATA"]) / "shops" / "ga4"
    folder = CACHE / f"ga4-{copies}"
    if copies > 1 and not folder.exists():
        (part := folder.with_suffix(".part")).mkdir(parents=True, exist_ok=True)
        for day in original.glob("*.parquet"):
            table = pq.read_table(day)
            enlarged = pa.concat_tables(_with_own_visitors(table, copy) for copy in range(copies))
            pq.write_table(enlarged, part / day.name, compression="zstd")
        part.rename(folder)
    return folder if copies > 1 else original


def _with_own_visitors(table, copy):
    ids = pc.binary_join_element_wise(str(copy), table["user_pseudo_id"], ".")
    return table.set_column(table.column_names.index("user_pseudo_id"), "user_pseudo_id", ids)


def _cached(name, parts):
    path = CACHE / name
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".part").open("wb") as file:
            file.writelines(parts)
        path.with_suffix(".part").rename(path)
    return path


def _enlarged_nasa(lines):
    """Copies side by side in time. Each has its own visitors and pages, so no session repeats."""
    parts = sorted(Path(os.environ["STREAMCLUST_DATA"]).glob("logs/nasa/*.gz"))
    original = [line for part in parts for line in gzip.decompress(part.read_bytes()).splitlines()]
    copies = -(-lines // len(original))
    marks = [(b"c%d." % copy, b" /c%d/" % copy) for copy in range(copies)]
    for line in original[: lines // copies]:
        yield b"".join(host + line.replace(b" /", page, 1) + b"\n" for host, page in marks)


def _shop_events(count):
    for batch in Shop(sessions=count, sessions_per_day=max(1000, count // 30)).events():
        yield batch[:count]
        count -= len(batch)
        if count <= 0:
            return


def _as_common_log(events):
    time = pl.col("timestamp").dt.to_string("%d/%b/%Y:%H:%M:%S +0000")
    line = pl.format('{} - - [{}] "GET {} HTTP/1.1" 200 512\n', "visitor_id", time, "url")
    return events.select(line.str.join()).item().encode()
