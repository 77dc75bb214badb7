"""Brings state of an older format up to the newest. No other package knows an older one.

Each module converts the previous format to the one that it is named for. It is called for
everything that is stored: a snapshot, a journal entry or a message. It works on plain data and may
import only `columns` and `errors`, so it stays right however the engine changes.
"""

from typing import Any

from streamclust.state.migrations import format_2

_MIGRATIONS = [format_2.migrate]
FORMAT_VERSION = len(_MIGRATIONS) + 1


def migrated(stored: dict[str, Any], version: int) -> dict[str, Any]:
    """`stored`, which has format `version`, in the newest format. It is changed in place."""
    for migrate in _MIGRATIONS[version - 1 :]:
        migrate(stored)
    return stored
