"""The whole job from Kafka to Kafka, beside its peers; and the delay from click to label."""

import json
import re
import subprocess
import sys
import tempfile
import time
import venv
from contextlib import closing
from functools import partial
from importlib.metadata import version
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.logs import CACHE, access_log
from benchmarks.stopwatch import cpu_seconds
from consumers.files.chunks import Chunk
from consumers.files.read import read_chunks
from consumers.kafka.client import Batch
from consumers.kafka.produce import ensure_topic
from streamclust.columns.threads import on_a_thread
from streamclust.formats.values import ValueDecoder
from streamclust.output.tables import write_table
from streamclust.settings.input import InputSettings
from tests.consumers.kafka.broker import fetch_jars, running_broker
from tests.consumers.kafka.clients import admin, committed_records, eventually, read_all
from tests.daemon.kafka.daemons import COMMAND, open_site

EVENTS = 12 * 267_838
DELAY_SECONDS = 15
PEER = Path(__file__).parent / "peers" / "kafka_streams"


def json_clicks():
    """The benchmarks' access log as plain events, of which there are `EVENTS`."""
    path = CACHE / f"{access_log(EVENTS).stem}-clicks.jsonl"
    if not path.exists():
        frames = [
            pl.DataFrame(
                {
                    "visitor_id": events.visitor.to_series(),
                    "timestamp": pl.Series(events.time).cast(pl.Datetime("us", "UTC")),
                    "url": events.url.to_series(),
                }
            )
            for events in map(Chunk.decode, read_chunks(access_log(EVENTS), InputSettings()))
        ]
        write_table(pl.concat(frames), path)
    return path


def count_records(cluster, topic):
    return sum(len(fetched.values) for fetched in read_all(cluster, topic).values())


def run_peer(site):
    """Events a second from its first record to its last, and its sessions."""
    ensure_topic(site.cluster, "peer.sessions", 6)
    java = ["java", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-XX:+UseParallelGC"]
    with tempfile.TemporaryDirectory() as state:
        program = ["-cp", fetch_jars(PEER / "pom.xml"), PEER / "Sessions.java"]
        arguments = [site.broker.address, site.name, str(EVENTS), state]
        seconds = float(subprocess.check_output([*java, *program, *arguments]))
    return EVENTS / seconds, count_records(site.cluster, "peer.sessions")


def run_quix(site):
    """Events a second. It wants other versions of our libraries, so it has its own environment."""
    python = CACHE / "quix" / "bin" / "python"
    if not python.exists():
        venv.create(CACHE / "quix", with_pip=True)
    packages = ["quixstreams==3.28.1", f"river=={version('river')}"]
    subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    with tempfile.TemporaryDirectory() as state:
        arguments = [PEER.with_name("quix_river.py"), site.broker.address, site.name, "15", state]
        return float(subprocess.check_output([python, *arguments]))


def run_ours(site):
    """Events a second from being ready until the offsets of all are committed, and the sessions."""
    group = f"backlog-{site.driver}"
    with site.process("filters.enabled=false", flags=["--group", group]) as daemon:
        eventually(daemon.is_ready, seconds=600)
        started = time.perf_counter()
        with admin(site.broker) as client:
            while committed_records(client, group, site.name) < EVENTS:
                time.sleep(0.1)
        seconds = time.perf_counter() - started
        daemon.terminate()
        daemon.wait()
    return EVENTS / seconds, count_records(site.cluster, f"{group}.sessions")


def send_with_probes(site, rate, sent):
    """Fifty times a second, a new visitor makes enough clicks at once for a sure label."""
    with json_clicks().open("rb") as lines, closing(site.cluster.writer()) as writer:
        started, decoder = time.perf_counter(), ValueDecoder(InputSettings())
        for number in range(DELAY_SECONDS * 50):
            time.sleep(max(0, started + number / 50 - time.perf_counter()))
            values, probe = list(islice(lines, rate // 50)), f"probe{number}"
            values += [json.dumps(json.loads(values[-1]) | {"visitor_id": probe}).encode()] * 3
            keys = decoder.decode(values).visitor
            sent[probe] = time.perf_counter()
            writer.send(Batch(site.name, values, keys))
            writer.flush()


def watch_topic(site, sending):
    """When each probe's first assignment could be read."""
    seen, [topic] = {}, site.cluster.describe([f"{site.name}.assignments"]).values()
    with closing(site.cluster.reader(topic.name, dict.fromkeys(range(6), 0))) as reader:
        while (polled := reader.poll(1)) or not sending.done():
            text = b"".join(value for fetched in polled.values() for value in fetched.values)
            for probe in re.findall(rb"probe\d+", text):
                seen.setdefault(probe.decode(), time.perf_counter())
    return seen


def watch_http(daemon, sent, sending):
    """When HTTP first answered for each of some probes."""
    seen = {}
    while not sending.done():
        time.sleep(0.01)
        for probe in list(sent)[-1:]:
            while daemon.http.get(f"/v1/visitors/{probe}").is_error:
                assert time.perf_counter() < sent[probe] + 60
                time.sleep(0.01)
            seen.setdefault(probe, time.perf_counter())
    return seen


def measure_delays(site, client, rate):
    """Seconds from sending a new visitor's clicks until their label is out, by interface.

    Also the cores that the daemon kept busy.
    """
    ensure_topic(site.cluster, site.name, 6)
    sent = {}
    with site.process(f"kafka.client={client}", "filters.enabled=false") as daemon:
        eventually(daemon.is_ready, seconds=600)
        started, spent = time.perf_counter(), cpu_seconds([daemon])
        sending = on_a_thread(partial(send_with_probes, site, rate, sent))
        on_topic = on_a_thread(partial(watch_topic, site, sending))
        seen = {"HTTP": watch_http(daemon, sent, sending), "the topic": on_topic.result()}
        sending.result()
        cores = (cpu_seconds([daemon]) - spent) / (time.perf_counter() - started)
    delays = {name: [at - sent[probe] for probe, at in each.items()] for name, each in seen.items()}
    return delays, cores


def main():
    half_rates = {}
    with running_broker() as broker:
        with open_site(broker, "auto", "clicks") as site:
            produce = [*COMMAND, "produce", json_clicks(), *site.options()]
            subprocess.run(produce, check=True, stdout=subprocess.DEVNULL)
            peer_rate, peer_sessions = run_peer(site)
            print("| Exactly once, Kafka to Kafka | Events/s | Ratio |\n|---|--:|--:|")
            print(f"| Kafka Streams, sessions only | {peer_rate:,.0f} | 1.00 |")
            rate = run_quix(site)
            print(f"| Quix Streams and river | {rate:,.0f} | {rate / peer_rate:.2f} |")
            for site.driver in ("confluent-kafka", "kafka-python"):
                rate, sessions = run_ours(site)
                # The peer is stopped at its last record, with up to a second's output unwritten.
                if abs(sessions - peer_sessions) > 1.5 * peer_rate * sessions / EVENTS:
                    sys.exit(f"streamclust closed {sessions} sessions and the peer {peer_sessions}")
                print(f"| streamclust, {site.driver} | {rate:,.0f} | {rate / peer_rate:.2f} |")
                half_rates[site.driver] = int(rate / 2)

        print("\n| Client | Events/s | Cores | Label on | Probes | Median, ms | p99, ms |")
        print("|---|--:|--:|---|--:|--:|--:|")
        for driver, rate in [*half_rates.items(), ("confluent-kafka", 10_000)]:
            with open_site(broker, "auto", f"{driver}-{rate}") as site:
                measured, cores = measure_delays(site, driver, rate)
            for name, delays in measured.items():
                cells = " | ".join(f"{ms:,.0f}" for ms in 1000 * np.percentile(delays, [50, 99]))
                print(f"| {driver} | {rate:,} | {cores:.2f} | {name} | {len(delays)} | {cells} |")


if __name__ == "__main__":
    main()
