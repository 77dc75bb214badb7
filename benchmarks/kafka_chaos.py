"""Kills, freezes and outages on a real broker; afterwards every session must be there once."""

import random
import signal
import sys
import time
from collections import Counter

import click
import polars as pl

from streamclust.shop import Shop, json_lines
from tests.consumers.kafka.broker import running_broker
from tests.consumers.kafka.clients import eventually
from tests.daemon.kafka import checks
from tests.daemon.kafka.daemons import open_site

TRANSACTION_SECONDS = 10
SETTINGS = (
    f"kafka.transaction_timeout={TRANSACTION_SECONDS}s",
    "kafka.session_timeout=2s",
    "kafka.timeout=5s",
    "kafka.max_redo=300ms",  # So that many kills strike during a snapshot,
    "retention.sessions=8000",  # and during a reconcile.
    "sessions.idle_after=1h",  # The traffic is sped up, so a pause in it is no real silence.
    *(f"{key}={value}" for key, value in checks.AUDIENCES.items()),
)


class Chaos:
    """An active instance and a standby, fed a little more of the log before each blow."""

    def __init__(self, site, seed):
        self.site, self.random = site, random.Random(seed)
        self.daemons = [site.process(*SETTINGS) for _ in range(2)]

    def active(self):
        return eventually(lambda: next(filter(lambda d: d.is_ready(), self.daemons), None), 300)

    def kill(self):
        with self.active() as victim:
            self.daemons.remove(victim)
        self.daemons.append(self.site.process(*SETTINGS))

    def freeze(self):
        victim = self.active()
        victim.send_signal(signal.SIGSTOP)
        self.daemons.remove(victim)
        self.active()
        self.daemons.append(victim)
        victim.send_signal(signal.SIGCONT)
        eventually(lambda: not victim.is_ready())

    def restart_broker(self, seconds=0):
        with self.site.broker.down():
            time.sleep(seconds)

    def long_outage(self):
        self.restart_broker(2 * TRANSACTION_SECONDS)

    def strike(self, blow, lines):
        self.active()
        for part in range(10):
            self.site.send(lines[part * len(lines) // 10 : (part + 1) * len(lines) // 10])
        time.sleep(self.random.uniform(0, 0.4))
        blow()


@click.command()
@click.option("--client", default="auto")
@click.option("--kills", default=50)
@click.option("--seed", default=0)
def main(client, kills, seed):
    log = json_lines(pl.concat(Shop(sessions=2000 * (kills + 6), seed=seed).events()))
    lines = log.splitlines()

    with running_broker() as broker, open_site(broker, client, "chaos") as site:
        site.send([], partitions=6)
        chaos = Chaos(site, seed)
        blows = [chaos.kill] * kills + [chaos.freeze] * 3
        blows += [chaos.restart_broker] * 2 + [chaos.long_outage]
        chaos.random.shuffle(blows)
        share = -(-len(lines) // len(blows))
        try:
            for number, blow in enumerate(blows):
                chaos.strike(blow, lines[number * share : (number + 1) * share])
                print(f"{number + 1} of {len(blows)}: {blow.__name__}", file=sys.stderr)
        except BaseException:
            print(*(daemon.log for daemon in chaos.daemons), sep="\n", file=sys.stderr)
            raise
        finally:
            for daemon in chaos.daemons:
                daemon.__exit__()
        site.run_to_end(*SETTINGS)
        sessions, models = site.read("sessions"), site.read("models")
        moves = site.read("audiences")

    assert checks.essentials(sessions) == checks.essentials(checks.replayed(log))
    checks.assert_ids_keep_their_meaning(models, sessions)
    checks.assert_audiences_follow(moves, sessions)
    print(f"After {dict(Counter(blow.__name__ for blow in blows))}:")
    print(f"{len(sessions):,} sessions, each once and equal to replay's; {len(models)} Models.")
    print(f"{len(moves):,} entries and exits, in turn for each visitor and right in the end.")


if __name__ == "__main__":
    main()
