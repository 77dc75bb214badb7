"""Times a piece of work in this process, such as river's usual loop."""

import time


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
