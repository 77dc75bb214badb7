"""The public sets of transactions that several benchmarks and tests read."""

import gzip
from pathlib import Path

import numpy as np

FILES = {
    "T10I4D100K": "T10I4D100K.dat.gz",
    "BMS-WebView-1": "bms_webview1.spmf.gz",
    "Kosarak subset": "kosarak_subset.spmf.gz",
}


def read_transactions(data: Path, name: str) -> list[list[int]]:
    with gzip.open(data / "sets" / FILES[name], "rt") as lines:
        rows = [[int(word) for word in line.split() if word[0] != "-"] for line in lines]
    return [row for row in rows if 6 <= len(row) <= 15] if name == "T10I4D100K" else rows


def as_arrays(rows):
    """The offsets and items of a list of sequences."""
    offsets = np.cumsum([0, *map(len, rows)])
    return offsets, np.array([item for row in rows for item in row], np.int32)
