"""Saves the state of the checked-out release, for every later one to open.

`python -m tests.state.save tests/state/format_N` runs the commands as a user would, on a real
broker. Each job reads two thirds of `clicks.jsonl.gz`, and is given a name, a pin and an erasure.
"""

import gzip
import json
import shutil
import subprocess
import sys
import time
from base64 import b64encode
from contextlib import ExitStack
from pathlib import Path

import polars as pl

from streamclust.shop import Shop, json_lines
from tests.consumers.kafka.broker import running_broker
from tests.consumers.kafka.clients import admin, committed_records, eventually, read_all
from tests.daemon.kafka.daemons import COMMAND, open_site

# State holds the path of its outputs, so the job runs where the path says nothing of a machine.
JOB = Path("/tmp/job")
NEVER_IDLE = "sessions.idle_after=1h"


def command(*arguments):
    return subprocess.run([*COMMAND, *map(str, arguments)], check=True, capture_output=True).stdout


def manage(target, erased):
    """Returns the Model as the release describes it afterwards."""
    command("erase", erased, *target)
    first = json.loads(command("segments", "list", "--json", *target))["segments"][0]["id"]
    command("segments", "rename", first, "Window shoppers", *target)
    command("segments", "pin", *target)
    return json.loads(command("segments", "list", "--json", *target))


def save_folder(folder, clicks, erased):
    JOB.mkdir()
    (JOB / "first.jsonl").write_bytes(b"\n".join([*clicks, b""]))
    command("replay", JOB / "first.jsonl", "--state", JOB / "state", "--out", JOB / "out")
    model = manage(["--state", JOB / "state"], erased)
    (JOB / "out" / "report.html").unlink()
    shutil.make_archive(folder / "folder", "xztar", JOB, owner="root", group="root")
    shutil.rmtree(JOB)
    return model


def save_group(folder, site, clicks, erased, roles, *, is_killed=False):
    """The last hundred clicks come after the changes. In roles the learner has stopped by then."""
    reader = site.name if roles == ["all"] else f"{site.name}.workers"

    def send(values, total):
        site.send(values, [json.loads(value)["visitor_id"] for value in values])
        with admin(site.broker) as client:
            eventually(lambda: committed_records(client, reader, site.name) == total)
        time.sleep(5)  # For the reconciles, and the shards' inboxes.

    site.send([])
    with ExitStack() as stack:
        members = [stack.enter_context(site.member(role, NEVER_IDLE)) for role in roles]
        eventually(lambda: all(member.is_ready() for member in members), 300)
        send(clicks[:-100], len(clicks) - 100)
        model = manage(["--url", members[0].http.base_url], erased)
        for member in members[:-1]:
            member.terminate()
            assert member.wait() == 0
        for sent in range(len(clicks) - 100, len(clicks), 50):
            send(clicks[sent : sent + 50], sent + 50)
        if not is_killed:
            members[-1].terminate()
            assert members[-1].wait() == 0
    path = folder / f"{site.name}.json.gz"
    path.write_bytes(gzip.compress(json.dumps(dump(site)).encode(), mtime=0))
    return model


def dump(site):
    """All that the broker holds of the group, with the offsets and ids that its state names."""
    with admin(site.broker) as client:
        names = [name for name in client.list_topics() if name.split(".")[0] == site.name]
        offsets = [
            [group, place.topic, place.partition, at.offset, at.metadata]
            for group in (site.name, f"{site.name}.workers")
            for place, at in client.list_group_offsets(group)[group].items()
        ]
    topics = {}
    for name, topic in site.cluster.describe(names).items():
        records = [
            [partition, int(offset), int(stamp), b64encode(value).decode()]
            for partition, fetched in read_all(site.cluster, name).items()
            for offset, stamp, value in zip(*fetched, strict=True)
        ]
        config = site.cluster.config(name)
        topics[name] = {
            "id": topic.id,
            "config": {k: config[k] for k in ("cleanup.policy", "retention.ms", "retention.bytes")},
            "first": site.cluster.first_offsets(topic),
            "end": site.cluster.end_offsets(topic),
            "records": records,
        }
    return {"saved_at": time.time_ns() // 1000, "topics": topics, "offsets": offsets}


def main(folder):
    folder.mkdir(exist_ok=True)
    lines = json_lines(pl.concat(Shop(sessions=400).events()))
    (folder / "clicks.jsonl.gz").write_bytes(gzip.compress(lines, mtime=0))
    clicks = lines.splitlines()
    clicks = clicks[: len(clicks) * 2 // 3]
    erased = json.loads(clicks[0])["visitor_id"]
    models = {"folder": save_folder(folder, clicks, erased)}
    with running_broker() as broker:
        for name, roles in [
            ("all", ["all"]),
            ("killed", ["all"]),
            ("roles", ["learner", "worker"]),
        ]:
            with open_site(broker, "kafka-python", name) as site:
                models[name] = save_group(
                    folder, site, clicks, erased, roles, is_killed=name == "killed"
                )
    facts = {"read": len(clicks), "erased": erased, "models": models}
    (folder / "facts.json.gz").write_bytes(gzip.compress(json.dumps(facts).encode(), mtime=0))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
