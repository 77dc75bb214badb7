"""Compiles on two cores, when a run finds nothing compiled.

Numba compiles one kernel at a time, when it is first called. So while the run compiles those that
read clicks and make sessions, a second process rehearses the rest on made-up sessions. The run then
finds those kernels in the cache. It never waits for the rehearsal, and doesn't need it to succeed.
"""

import gc
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np

from streamclust.columns.arrays import offsets_of
from streamclust.columns.durations import SECOND
from streamclust.columns.jit import on_cold_start
from streamclust.columns.strings import Strings
from streamclust.columns.threads import on_a_thread
from streamclust.engine.core import Engine
from streamclust.engine.inputs import Closed, EndOfInput
from streamclust.engine.shard import Shard
from streamclust.output.schema import labelled_table
from streamclust.segments.labelling.labels import Labelled
from streamclust.segments.learner_kinds import DraftingLearner, FrozenLearner
from streamclust.sessions.clicks import CLICK, Clicks
from streamclust.sessions.features import Features
from streamclust.sessions.visits import Visits
from streamclust.settings import Settings

_VISITS = 200
_PAGES = [f"/{folder}/{page}" for folder in ("shop", "news", "help") for page in "abcdefgh"]


@contextmanager
def compiling_beside() -> Iterator[None]:
    """Run the rehearsal if the code within finds nothing compiled. It ends with that code."""
    with ExitStack() as stack:

        def start() -> None:
            # It must import the same files as this process, or it would fill another cache.
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            command, null = [sys.executable, "-P", "-m", __name__], subprocess.DEVNULL
            with suppress(OSError):
                process = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=null, stderr=null, env=environment
                )
                stack.enter_context(process)
                stack.callback(process.kill)

        if (os.process_cpu_count() or 1) > 1:
            stack.enter_context(on_cold_start(start))
        yield


def rehearse() -> Labelled:
    """Learn and label some sessions, and then close some.

    That is the reverse of a run's order, so the two processes meet in the middle.
    """
    settings, visits = Settings(), _visits()
    features, learner = Features(settings), DraftingLearner(settings)
    sessions = features.describe(visits, np.zeros(len(visits.clicks), np.bool_))
    learnt = learner.learn([sessions], last=True)
    while learnt.job:
        learnt = learner.adopt(learnt.job.run())
    labelled = Labelled(sessions, learner.model.label(sessions), learner.components(0, _VISITS))
    labelled_table(labelled, features.names)
    engine = Engine(Shard(settings), FrozenLearner(settings))
    engine.step(Closed(sessions))
    engine.step(EndOfInput(close_sessions=True))
    return labelled


def _visits() -> Visits:
    random = np.random.default_rng(0)
    lengths = random.integers(1, 9, _VISITS)
    clicks = np.zeros(lengths.sum(), CLICK)
    clicks["time"] = np.cumsum(random.integers(1, 60, len(clicks))) * SECOND
    clicks["page"] = 1 + random.integers(len(_PAGES), size=len(clicks))
    clicks["visitor"] = 1 + len(_PAGES) + np.repeat(np.arange(_VISITS), lengths)
    names = Strings.of(["", *_PAGES, *map(str, range(_VISITS))])
    endings = np.ones(_VISITS, np.int8)
    return Visits(Clicks(clicks, names), offsets_of(lengths), endings, duplicates=0)


if __name__ == "__main__":
    # The pipe closes when the run ends, even if that is killed and can't end this process.
    on_a_thread(lambda: os.read(0, 1)).add_done_callback(lambda _: os._exit(0))
    gc.disable()  # The process is short-lived.
    rehearse()
