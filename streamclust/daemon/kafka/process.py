"""The daemon as a process: its server, its signals and its exit."""

import gc
import logging
import os
import re
import socket
import threading
from concurrent.futures import wait
from contextlib import closing
from functools import partial

from consumers.kafka.connect import connect
from streamclust.columns.threads import on_a_thread
from streamclust.daemon.http.server import serve
from streamclust.daemon.kafka.access import AccessGuard
from streamclust.daemon.kafka.loop import Daemon
from streamclust.daemon.kafka.options import RunOptions
from streamclust.daemon.kafka.runtime import Runtime
from streamclust.daemon.kafka.wire.directory import follow_directory
from streamclust.daemon.kafka.wire.probe import probe_brokers
from streamclust.daemon.live import stop_on_signals
from streamclust.daemon.memory import return_freed_memory
from streamclust.daemon.warmup import warm_up
from streamclust.engine.roles import live_engine
from streamclust.runner.service import Directory, Service

log = logging.getLogger(__name__)

STOP_SECONDS = 25  # Kubernetes kills after 30.


def run_daemon(brokers: str, options: RunOptions, listen: str) -> None:
    runtime = Runtime(stop_on_signals())
    # A worker that is asked to stop must still learn who has taken over its shards.
    lasting = Runtime(threading.Event())
    service = Service(live_engine(options.settings, options.role))
    connecting = partial(connect, brokers, options.settings.kafka, options.group)
    guard = AccessGuard(connecting, brokers, options)

    daemon = Daemon(guard.connect, service, options, runtime)

    @guard.explaining()
    def work(url: str) -> None:
        # Connect first, so that a bad option is reported without waiting for the kernels to
        # compile. Join the group only after that, when this instance is able to work.
        with closing(daemon.connect()) as cluster:
            topics = daemon.prepare(cluster).topics
            origin = cluster.first_topic_id
        own = options.settings.server.advertise or _reachable(url)
        service.directory = Directory(own, group=f"{options.group}/{origin}")
        log.info("serving %s", url)
        on_a_thread(partial(follow_directory, connecting, topics.owners.name, service, lasting))
        on_a_thread(partial(probe_brokers, connecting, topics.owners.name, service.status, runtime))
        warm_up(options.settings)
        gc.freeze()  # The clients make an object for each record, and none is part of a cycle.
        return_freed_memory()
        daemon.run()

    with serve(service, listen) as url:
        working = on_a_thread(partial(work, url))
        working.add_done_callback(lambda _: runtime.stopping.set())
        working.add_done_callback(lambda _: lasting.stopping.set())
        runtime.stopping.wait()
        if not wait([working], STOP_SECONDS).done:
            log.warning("stopping without a snapshot; the next start recovers from the journal")
            os._exit(0)  # A client may be stuck in a call, and an exit is safe at any moment.
        working.result()


def _reachable(url: str) -> str:
    """Replace a wildcard address with the host name, which other machines can connect to."""
    return re.sub(r"(?<=//)(0\.0\.0\.0|\[::\])(?=:)", socket.gethostname(), url)
