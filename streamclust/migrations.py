"""Brings state of an older format up to the newest. No other module knows an older one.

A migration works on plain data and imports nothing from the engine, so it stays right however the
engine changes. It is given each thing that is stored: a snapshot, a journal entry or a message.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from consumers.section import parse_duration

Stored: TypeAlias = dict[str, Any]

_BEGINNING = -(2**62)


def migrated(stored: Stored, version: int) -> Stored:
    """`stored`, which has format `version`, in the newest format. It may be changed in place."""
    for migrate in _MIGRATIONS[version - 1 :]:
        migrate(stored)
    return stored


def _to_format_2(stored: Stored) -> None:
    if "engine" in stored:
        _add_late_clicks(stored["engine"])
    if "inputs" in stored:
        _add_settling(stored)


def _add_late_clicks(engine: Stored) -> None:
    """Format 1 rejected late clicks, so it had no need to remember the clicks that it had seen.

    Those that it would have rejected are still rejected, since they may be counted already.
    """
    watermarks, shard = engine["watermarks"], engine["shard"]
    counted_until = watermarks["watermark"]
    if len(ends := engine["learner"]["retained"]["table"]["rows"]["end"]):
        # A wrong clock may have taken the watermark far beyond anything that was counted.
        counted_until = min(counted_until, int(ends.max()) + 1)
    gap = parse_duration(engine["settings"]["sessions"]["gap"])
    shard["seen"] = {
        "runs": [],
        "forgotten_before": _BEGINNING,
        "refused_before": min(counted_until, watermarks["watermark"] - gap),
        "closed_until": _BEGINNING,
    }
    shard["delayed"] = shard["delays"] = np.empty(0, np.int64)
    watermarks["lagging"] = np.zeros_like(watermarks["idle"])
    engine["clocks"] = engine["timeline"] = None


def _add_settling(entry: Stored) -> None:
    """Format 1 believed every clock at once. Settling after each batch closes the same sessions."""
    inputs = []
    for noted in entry["inputs"]:
        inputs.append(noted | {"lagging": []} if "idle" in noted else noted)
        if "received" in noted:
            inputs.append({"caught_up": [True] * len(entry["offsets"]), "at": noted["received"]})
    entry["inputs"] = inputs


_MIGRATIONS: list[Callable[[Stored], None]] = [_to_format_2]
FORMAT_VERSION = len(_MIGRATIONS) + 1
