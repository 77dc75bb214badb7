"""Runs case after case, logs each distinct finding once, and exits non-zero if there was any."""

import argparse
import itertools
import logging
import sys
import time
import traceback
from collections import Counter

from numba.core import config

from tests.formats.fuzz import CASES, run_case

log = logging.getLogger("fuzz")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.formats.fuzz", description=__doc__)
    parser.add_argument("seconds", type=float, help="how long to go on after the first round")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first round")
    parser.add_argument("--case", choices=CASES, action="append", help="by default, all")
    options = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.INFO)
    log.info("bounds checks are %s", "on" if config.BOUNDSCHECK else "OFF")

    cases, findings, records = Counter(), Counter(), 0
    deadline = next_report = None
    for seed in itertools.count(options.seed):
        for name in options.case or CASES:
            cases[name] += 1
            try:
                records += run_case(name, seed)
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                kind = f"{name}: {type(error).__name__} at {place.filename}:{place.lineno}"
                findings[kind] += 1
                if findings[kind] == 1:
                    log.exception("FINDING; to see it again: 0 --case %s --seed %d", name, seed)
        now = time.monotonic()
        if deadline is None:  # The first round's time goes into compiling.
            deadline, next_report = now + options.seconds, now
        if now >= min(next_report, deadline):
            counts = seed, cases.total(), records, findings.total(), len(findings)
            log.info("seed %d: %d cases, %d records, %d failures of %d kinds", *counts)
            next_report = now + 60
        if now >= deadline:
            break
    for kind, count in findings.items():
        log.info("%d times %s", count, kind)
    log.info("finished: %s", ", ".join(f"{count} {name}" for name, count in cases.items()))
    sys.exit(bool(findings))


if __name__ == "__main__":
    main()
