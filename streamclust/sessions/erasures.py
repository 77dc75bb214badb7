"""Remembers who was erased, without remembering their ids."""

import hashlib
import secrets
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Ints
from streamclust.columns.strings import Strings
from streamclust.errors import UserError
from streamclust.sessions.event_time.watermarks import BEGINNING

# An id is first looked up by a cheap hash. With this many buckets, few ids need the slow keyed
# hash as well, yet far too many ids share a bucket for it to reveal who was erased.
_BUCKETS = 1 << 20


class Erasure(NamedTuple):
    """One id's erasure, as JSON values from which the id cannot be read back."""

    bucket: int
    key: str
    digest: str
    cutoff: int  # Events up to this time stay erased when they are read again.

    @staticmethod
    def of(name: str, cutoff: int) -> Erasure:
        key = secrets.token_hex(16)
        return Erasure(int(_buckets(Strings.of([name]))[0]), key, _digest(name, key), cutoff)


class Erasures:
    """Every erasure so far, in order. None expires, or reading old input again could undo it."""

    def __init__(self) -> None:
        self.entries: list[Erasure] = []
        self._by_bucket: dict[int, list[Erasure]] = defaultdict(list)
        self._bucket_used = np.zeros(_BUCKETS, np.bool_)

    def __len__(self) -> int:
        return len(self.entries)

    def add(self, erasure: Erasure) -> None:
        self.entries.append(erasure)
        self._by_bucket[erasure.bucket].append(erasure)
        self._bucket_used[erasure.bucket] = True

    def check_room(self, count: int, limit: int) -> None:
        """Raise a `UserError` if `count` more erasures would make more than `limit`."""
        if len(self) + count > limit:
            raise UserError(
                f"erasing {count:,} more after {len(self):,} would pass privacy.max_erasures "
                f"({limit:,}): raise it, at about 500 bytes of memory each"
            )

    def cutoffs(self, names: Strings) -> Ints:
        """For each name, the time up to which it is erased, or `BEGINNING`."""
        cutoffs = np.full(names.size, BEGINNING)
        buckets = _buckets(names)
        for row in np.flatnonzero(self._bucket_used[buckets]).tolist():
            for erasure in self._by_bucket[buckets[row]]:
                if _digest(names.text(row), erasure.key) == erasure.digest:
                    cutoffs[row] = max(cutoffs[row], erasure.cutoff)
        return cutoffs


def _buckets(names: Strings) -> Ints:
    return (names.hashes() % _BUCKETS).astype(np.int64)


def _digest(name: str, key: str) -> str:
    return hashlib.blake2b(name.encode(), key=key.encode(), digest_size=16).hexdigest()
