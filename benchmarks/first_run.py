"""The first replay of a small log, with nothing compiled, beside the second."""

import filecmp
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.logs import access_log

ROUNDS = 3


def processor_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def replay(log, out, kernels):
    """The seconds on the clock, and those of the processor in all of the run's processes."""
    command = [sys.executable, "-m", "streamclust", "replay", log, "--out", out]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(kernels)}
    started, used = time.perf_counter(), processor_seconds()
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return time.perf_counter() - started, processor_seconds() - used


def first_and_second(log):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        runs = [replay(log, folder / out, folder / "kernels") for out in ("first", "second")]
        if filecmp.dircmp(folder / "first", folder / "second", shallow=False).diff_files:
            sys.exit("the two runs wrote different results")
    return *runs[0], *runs[1]


def main():
    # An installed package has its bytecode, so the second run must not pay for that either.
    packages = [Path(__file__).parents[1] / name for name in ("streamclust", "consumers")]
    subprocess.run([sys.executable, "-m", "compileall", "-q", *packages], check=True)
    rounds = [first_and_second(access_log(1000)) for _ in range(ROUNDS)]
    first, first_used, second, second_used = map(median, zip(*rounds, strict=True))
    print("| `replay` of 1,000 lines | First, s | Second, s | Ratio |")
    print("|---|--:|--:|--:|")
    for name, cold, warm in [("Clock", first, second), ("Processor", first_used, second_used)]:
        print(f"| {name} | {cold:.1f} | {warm:.2f} | {cold / warm:.1f} |")


if __name__ == "__main__":
    main()
