"""Workers come, go, die and freeze, and the learner dies; every session must then be there once."""

import json
import random
import signal
import sys
import time
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain

import click
import polars as pl

from benchmarks.kafka_chaos import SETTINGS
from consumers.kafka.client import Batch
from streamclust.columns.strings import Strings
from streamclust.columns.threads import on_a_thread
from streamclust.shop import Shop, json_lines
from tests.consumers.kafka.broker import running_broker
from tests.consumers.kafka.clients import eventually
from tests.daemon.kafka import checks
from tests.daemon.kafka.daemons import open_site

PARTITIONS = 12


class Group:
    """Two learners and some workers. Clicks keep coming during each change."""

    def __init__(self, site, processes):
        self.site, self.processes = site, processes
        self.learners = [self.start("learner") for _ in range(2)]
        self.workers = [self.start("worker")]

    def start(self, role):
        return self.processes.enter_context(self.site.member(role, *SETTINGS))

    def learner(self):
        return eventually(lambda: next((it for it in self.learners if it.is_ready()), None), 300)

    def settle(self):
        def is_shared_out():
            shares = [worker.shards() for worker in self.workers]
            return all(shares) and sorted(chain(*shares)) == list(range(PARTITIONS))

        self.learner()
        eventually(is_shared_out, 300)

    def add_two_workers(self):
        self.workers += [self.start("worker") for _ in range(2)]

    def stop_a_worker(self):
        self.workers[0].terminate()
        assert self.workers.pop(0).wait(60) == 0

    def kill_a_worker(self):
        self.workers.pop(0).kill()
        self.settle()
        self.workers.append(self.start("worker"))

    def freeze_a_worker(self):
        victim = self.workers.pop(0)
        victim.send_signal(signal.SIGSTOP)
        self.settle()
        victim.send_signal(signal.SIGCONT)
        self.workers.append(victim)

    def kill_the_learner(self):
        victim = self.learner()
        self.learners.remove(victim)
        victim.kill()

    def stop(self):
        for member in self.workers + self.learners:
            member.terminate()
        assert not any(member.wait(60) for member in self.workers + self.learners)


def survive(site, lines, keys):
    with ExitStack() as processes:
        group = Group(site, processes)
        changes = [
            *(group.settle, group.add_two_workers, group.stop_a_worker, group.kill_a_worker),
            *(group.freeze_a_worker, group.kill_the_learner, group.settle),
        ]
        try:
            group.settle()
            for number, change in enumerate(changes):
                rows = range(len(lines) * number // 7, len(lines) * (number + 1) // 7)
                sending = on_a_thread(partial(trickle, site, lines, keys, rows))
                time.sleep(random.uniform(1, 2))
                change()
                group.settle()
                sending.result()
                print(f"{site.name}: {change.__name__}", file=sys.stderr)
            group.stop()
        finally:
            logs = [member.log for member in group.workers + group.learners]
            if sys.exception() or "Traceback" in "".join(logs):
                print(*logs, sep="\n", file=sys.stderr)
    in_roles = len(site.read("sessions"))
    site.run_to_end(*SETTINGS)  # Closes those that are still open.
    return in_roles


def trickle(site, lines, keys, rows):
    with closing(site.cluster.writer()) as writer:
        for start in rows[::1000]:
            part = slice(start, min(start + 1000, rows.stop))
            writer.send(Batch(site.name, lines[part], Strings.of(keys[part])))
            writer.flush()
            time.sleep(0.15)


@click.command()
@click.option("--client", default="auto")
def main(client):
    log = json_lines(pl.concat(Shop(sessions=60_000).events()))
    lines, expected = log.splitlines(), checks.essentials(checks.replayed(log))
    spreads = {
        "keyed": [json.loads(line)["visitor_id"] for line in lines],
        "unkeyed": list(map(str, range(len(lines)))),  # Each click goes to any partition.
    }
    with running_broker() as broker:
        for name, keys in spreads.items():
            with open_site(broker, client, name) as site:
                site.send([], partitions=PARTITIONS)
                in_roles = survive(site, lines, keys)
                sessions, models = site.read("sessions"), site.read("models")
                moves = site.read("audiences")
            assert checks.essentials(sessions) == expected
            checks.assert_ids_keep_their_meaning(models, sessions)
            checks.assert_audiences_follow(moves, sessions)
            print(
                f"{name}: {len(sessions):,} sessions ({in_roles:,} closed in roles), each once and "
                f"equal to replay's; {len(models)} Models; {len(moves):,} moves, in turn."
            )


if __name__ == "__main__":
    main()
