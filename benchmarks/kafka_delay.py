"""The delay from sending a new visitor's clicks until their label can be read."""

import json
import re
import threading
import time
from contextlib import closing
from functools import partial
from itertools import islice

import numpy as np

from benchmarks.clicks import json_clicks
from benchmarks.stopwatch import cpu_seconds
from consumers.kafka.client import Batch
from consumers.kafka.produce import ensure_topic
from streamclust.columns.threads import on_a_thread
from streamclust.formats.values import ValueDecoder
from streamclust.settings.input import InputSettings
from tests.consumers.kafka.clients import eventually
from tests.daemon.kafka.daemons import open_site

SECONDS = 20


def send_with_probes(site, rate, sent, has_model):
    """Once there is a Model, a new visitor makes three clicks at once, fifty times a second."""
    with json_clicks().open("rb") as lines, closing(site.cluster.writer()) as writer:
        started, decoder = time.perf_counter(), ValueDecoder(InputSettings())
        for number in range(SECONDS * 50):
            time.sleep(max(0, started + number / 50 - time.perf_counter()))
            values, probe = list(islice(lines, rate // 50)), f"probe{number}"
            if is_probed := has_model.is_set():
                values += [json.dumps(json.loads(values[-1]) | {"visitor_id": probe}).encode()] * 3
            batch = Batch(site.name, values, decoder.decode(values).visitor)
            if is_probed:
                sent[probe] = time.perf_counter()
            writer.send(batch)
            writer.flush()


def watch_topic(site, sending):
    """When each probe's early label could be read. One that is not sure enough is never written."""
    seen, [topic] = {}, site.cluster.describe([f"{site.name}.assignments"]).values()
    with closing(site.cluster.reader(topic.name, dict.fromkeys(range(6), 0))) as reader:
        while (polled := reader.poll(1)) or not sending.done():
            text = b"".join(fetched.values.data for fetched in polled.values())
            for probe in re.findall(rb'(probe\d+)[^}]*"provisional":true', text):
                seen.setdefault(probe.decode(), time.perf_counter())
    return seen


def watch_http(daemon, sent, sending, has_model):
    """When HTTP had a label for each probe. They are asked for in turn, every 10 ms."""
    eventually(lambda: daemon.http.get("/v1/segments").json()["model_version"])
    has_model.set()
    seen = {}
    while not sending.done() or len(seen) < len(sent):
        time.sleep(0.01)
        for probe in list(sent)[len(seen) :]:
            assert time.perf_counter() < sent[probe] + 60
            if not daemon.http.get(f"/v1/visitors/{probe}").json().get("model_version"):
                break
            seen[probe] = time.perf_counter()
    return seen


def measure_delays(site, client, rate):
    """Seconds from sending a new visitor's clicks until their label is out, by interface.

    Also the cores that the daemon kept busy.
    """
    ensure_topic(site.cluster, site.name, 6)
    sent, has_model = {}, threading.Event()
    with site.process(f"kafka.client={client}", "filters.enabled=false") as daemon:
        eventually(daemon.is_ready, seconds=600)
        started, spent = time.perf_counter(), cpu_seconds([daemon])
        sending = on_a_thread(partial(send_with_probes, site, rate, sent, has_model))
        on_topic = on_a_thread(partial(watch_topic, site, sending))
        seen = {
            "HTTP": watch_http(daemon, sent, sending, has_model),
            "the topic": on_topic.result(),
        }
        sending.result()
        cores = (cpu_seconds([daemon]) - spent) / (time.perf_counter() - started)
    delays = {name: [at - sent[probe] for probe, at in each.items()] for name, each in seen.items()}
    return delays, cores


def print_delays(broker, rates):
    """`rates` are pairs of a client and the events a second to send it."""
    print("\n| Client | Events/s | Cores | Label on | Probes | Median, ms | p99, ms |")
    print("|---|--:|--:|---|--:|--:|--:|")
    for driver, rate in rates:
        with open_site(broker, "auto", f"{driver}-{rate}") as site:
            measured, cores = measure_delays(site, driver, rate)
        for name, delays in measured.items():
            cells = " | ".join(f"{ms:,.0f}" for ms in 1000 * np.percentile(delays, [50, 99]))
            print(f"| {driver} | {rate:,} | {cores:.2f} | {name} | {len(delays)} | {cells} |")
