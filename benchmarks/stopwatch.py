"""Times a piece of work in this process."""

import time


def fastest(work, runs=3):
    """The least seconds that `work` took, which leaves compiling out, and its last result."""
    seconds = []
    for _ in range(runs):
        started = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - started)
    return min(seconds), result
