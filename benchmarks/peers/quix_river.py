"""Quix Streams session windows feeding river's DBSTREAM, exactly once, for a limited time.

Takes BROKERS TOPIC SECONDS STATE_DIR, and prints the events a second.
"""

import math
import sys
import time
from datetime import datetime, timedelta

from quixstreams import Application
from quixstreams.dataframe.windows import Collect
from river.cluster import DBSTREAM

brokers, topic, seconds, state = sys.argv[1:]
app = Application(
    brokers,
    consumer_group="quix",
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    state_dir=state,
    loglevel="ERROR",
)
model, read_at = DBSTREAM(clustering_threshold=1.0), []


def event_time(click, *_):
    return int(1000 * datetime.fromisoformat(click["timestamp"]).timestamp())


def count(_):
    read_at.append(time.perf_counter())
    if read_at[-1] - read_at[0] > float(seconds):
        app.stop()


def segment(session):
    pages = session["pages"]
    point = {
        "pages": math.log(len(pages)),
        "dwell": math.log((session["end"] - session["start"]) / 1000 / len(pages) + 10),
        "revisits": 1 - len(set(pages)) / len(pages),
    }
    model.learn_one(point)
    return session | {"segment": model.predict_one(point)}


clicks = app.dataframe(app.topic(topic, timestamp_extractor=event_time)).update(count)
windows = clicks.session_window(timedelta(minutes=30), grace_ms=timedelta(minutes=1))
# By default a visitor who never comes back has a session that never closes.
sessions = windows.agg(pages=Collect("url")).final(closing_strategy="partition")
sessions.apply(segment).to_topic(app.topic("quix.sessions"))
app.run()
print(len(read_at) / (read_at[-1] - read_at[0]))
