"""Runs the named benchmarks, or all of them, each in a process of its own."""

import os
import subprocess
import sys

BENCHMARKS = (
    "replay", "growth", "tenfold", "formats", "cftree", "graph", "dbscan", "lookups", "kafka",
    "kafka_roles", "kafka_recovery", "soak", "sizing", "segments", "interests", "audiences",
    "flags", "conversion", "figures", "first_run",
)  # fmt: skip
NEED_PUBLIC_DATA = {"graph", "interests", "conversion"}

failed = []
for name in sys.argv[1:] or BENCHMARKS:
    print(f"\n## {name}\n", flush=True)
    if name in NEED_PUBLIC_DATA and "STREAMCLUST_DATA" not in os.environ:
        print("Skipped: set STREAMCLUST_DATA to the folder of public data sets.")
    elif subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
        failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
