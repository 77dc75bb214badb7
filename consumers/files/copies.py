"""Finds the files whose whole content is also at the start of another."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby, pairwise

from consumers.files.decompress import PEEK_BYTES, CutOffError, Source, read_blocks


def find_copies(sources: Sequence[Source]) -> dict[Source, Source]:
    """Map each copy to the file to read in its place: the longest, or the first of equal ones.

    Only files that begin alike are read here. Those are hashed in full, so that two different files
    are never taken for one.
    """
    # Sorted by their first bytes, a file comes just before the files that it is a prefix of.
    files = sorted((each for each in sources if each.can_reread and each.head), key=_head)
    groups = [list(group) for _, group in groupby(files, _head)]
    copies: dict[Source, Source] = {}
    for group, following in pairwise([*groups, []]):
        first = group[0]
        if len(first.head) == PEEK_BYTES:
            copies |= _copies_among(group) if len(group) > 1 else {}
            continue
        copies |= dict.fromkeys(group[1:], first)
        if following and following[0].head.startswith(first.head):
            copies[first] = following[0]
    for copy in copies:
        while copies[copy] in copies:
            copies[copy] = copies[copies[copy]]
    return copies


def _head(source: Source) -> bytes:
    return source.head


def _copies_among(group: list[Source]) -> dict[Source, Source]:
    copies = {}
    distinct: dict[tuple[int, bytes], Source] = {}
    for source in group:
        (whole,) = _digests(source, [])
        if distinct.setdefault(whole, source) is not source:
            copies[source] = distinct[whole]
    lengths = sorted({length for length, _ in distinct})
    for (size, _), source in distinct.items():
        if shorter := [length for length in lengths if length < size]:
            for start in _digests(source, shorter):
                if start[0] < size and start in distinct:
                    copies[distinct[start]] = source
    return copies


def _digests(source: Source, lengths: Iterable[int]) -> Iterator[tuple[int, bytes]]:
    """The length and hash of the content up to each of the rising `lengths`, and then of all."""
    running, done, ahead = hashlib.sha256(), 0, iter(lengths)
    length = next(ahead, None)
    with suppress(CutOffError):
        for block, _ in read_blocks(source):
            while length is not None and length <= done + len(block):
                running.update(block[: length - done].data)
                block, done = block[length - done :], length
                yield done, running.digest()
                length = next(ahead, None)
            running.update(block.data)
            done += len(block)
    yield done, running.digest()
