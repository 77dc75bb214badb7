"""The whole job from Kafka to Kafka, beside Flink and beside kafka-python's bare loop."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.clicks import EVENTS, json_clicks
from benchmarks.kafka_delay import print_delays
from consumers.kafka.produce import ensure_topic
from tests.consumers.kafka.broker import fetch_jars, running_broker
from tests.consumers.kafka.clients import read_all
from tests.daemon.kafka.daemons import COMMAND, open_site

PEER = Path(__file__).parent / "peers" / "flink"


def count_records(cluster, topic):
    return sum(len(fetched.values) for fetched in read_all(cluster, topic).values())


def run_flink(site, threads):
    """The seconds that its process takes, and its sessions."""
    output, jars = f"flink-{threads}.sessions", fetch_jars(PEER / "pom.xml")
    ensure_topic(site.cluster, output, 6)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["javac", "-cp", jars, "-d", folder, PEER / "Sessions.java"], check=True)
        java = ["java", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-XX:+UseParallelGC"]
        java += ["--enable-native-access=ALL-UNNAMED", "--sun-misc-unsafe-memory-access=allow"]
        arguments = [site.broker.address, site.name, output, str(threads), Path(folder).as_uri()]
        seconds = seconds_of([*java, "-cp", f"{jars}:{folder}", "Sessions", *arguments])
    return seconds, count_records(site.cluster, output)


def run_ours(site, driver, group):
    """The seconds that its process takes, a last reconcile included, and its sessions."""
    site.driver = driver
    options = [*site.options("filters.enabled=false"), "--group", group, "--until-end"]
    seconds = seconds_of([*COMMAND, "run", *options, "--listen", "127.0.0.1:0"])
    return seconds, count_records(site.cluster, f"{group}.sessions")


def run_bare_loop(site):
    ensure_topic(site.cluster, "bare", 6)
    arguments = [site.broker.address, site.name, "bare", str(EVENTS)]
    return seconds_of([sys.executable, "-m", "benchmarks.peers.bare_kafka_python", *arguments])


def seconds_of(command):
    started = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - started


def print_row(client, seconds, peer, peer_seconds):
    rates = f"{EVENTS / seconds:,.0f} | {peer} | {EVENTS / peer_seconds:,.0f}"
    print(f"| {client} | {rates} | {peer_seconds / seconds:.2f} |", flush=True)


def compare(site):
    """The seconds that streamclust takes with each client."""
    flink, ours = [], []
    for threads in (1, 2):  # In turn, since the machine's speed may drift.
        flink.append(run_flink(site, threads))
        ours.append(run_ours(site, "confluent-kafka", f"backlog-{threads}"))
    in_python, bare = run_ours(site, "kafka-python", "backlog-python"), run_bare_loop(site)
    if len(counts := {sessions for _, sessions in (*flink, *ours, in_python)}) > 1:
        sys.exit(f"the runs closed different numbers of sessions: {counts}")
    print("| Client | Events/s | Peer | Peer's events/s | Ratio |\n|---|--:|---|--:|--:|")
    print_row("confluent-kafka", min(ours)[0], "Flink", min(flink)[0])
    print_row("kafka-python", in_python[0], "Its bare loop", bare)
    return {"confluent-kafka": min(ours)[0], "kafka-python": in_python[0]}


def main():
    with running_broker() as broker:
        with open_site(broker, "auto", "clicks") as site:
            produce = [*COMMAND, "produce", json_clicks(), *site.options()]
            subprocess.run(produce, check=True, stdout=subprocess.DEVNULL)
            subprocess.run([sys.executable, "-m", "streamclust.daemon.warmup"], check=True)
            seconds = compare(site)
        half_rates = [(client, int(EVENTS / taken / 2)) for client, taken in seconds.items()]
        print_delays(broker, [*half_rates, ("confluent-kafka", 10_000)])


if __name__ == "__main__":
    main()
