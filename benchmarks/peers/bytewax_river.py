"""Bytewax session windows feeding river's DBSTREAM. Prints the number of sessions."""

import math
import re
import sys
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import bytewax.operators as op
from bytewax.connectors.files import FileSource
from bytewax.dataflow import Dataflow
from bytewax.operators.windowing import EventClock, SessionWindower, collect_window
from bytewax.testing import TestingSink, run_main
from river.cluster import DBSTREAM

LINE = re.compile(r'(\S+) \S+ \S+ \[([^]]+)\] "\S+ ([^ ?"]+).*" (\d+)')
ASSET = re.compile(r"\.(gif|jpe?g|png|xbm|ico|svg|css|js)$", re.IGNORECASE)
STOPPED_CLOCK = datetime(2000, 1, 1, tzinfo=UTC)  # A replay must not close windows by wall time.

model = DBSTREAM(clustering_threshold=1.0)


@lru_cache(1024)
def parse_time(text):
    return datetime.strptime(text, "%d/%b/%Y:%H:%M:%S %z").astimezone(UTC)


def parse(lines):
    clicks = []
    for match in filter(None, map(LINE.match, lines)):
        visitor, time, page, status = match.groups()
        if (status < "300" or status == "304") and not ASSET.search(page):
            clicks.append((visitor, (parse_time(time), page)))
    return clicks


def segment(window):
    _, (_, clicks) = window
    seconds = (clicks[-1][0] - clicks[0][0]).total_seconds()
    point = {
        "pages": math.log(len(clicks)),
        "dwell": math.log(seconds / max(len(clicks) - 1, 1) + 10),
        "revisits": 1 - len({page for _, page in clicks}) / len(clicks),
    }
    model.learn_one(point)
    return model.predict_one(point)


if __name__ == "__main__":
    flow, labels = Dataflow("segments"), []
    lines = op.input("lines", flow, FileSource(sys.argv[1], batch_size=100_000))
    clock = EventClock(lambda click: click[0], timedelta(minutes=1), lambda: STOPPED_CLOCK)
    clicks = op.flat_map_batch("parse", lines, parse)
    windows = collect_window("sessions", clicks, clock, SessionWindower(timedelta(minutes=30)))
    op.output("labels", op.map("segment", windows.down, segment), TestingSink(labels))
    run_main(flow)
    print(len(labels))
