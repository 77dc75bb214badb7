"""Times a piece of work, such as river's usual loop."""

import os
import time
from pathlib import Path


def cpu_seconds(processes):
    stats = [Path(f"/proc/{process.pid}/stat").read_text().split() for process in processes]
    return sum(int(stat[13]) + int(stat[14]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def fastest(work, runs=3):
    """The least seconds that `work` took, which leaves compiling out, and its last result."""
    seconds = []
    for _ in range(runs):
        started = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - started)
    return min(seconds), result


def predict_then_learn(model, samples):
    """River's usual loop. Returns the predictions."""
    labels = []
    for sample in samples:
        labels.append(model.predict_one(sample))
        model.learn_one(sample)
    return labels
