"""The storage of an inverted index: growing lists of postings, found by a 64-bit key.

A posting is one set's entry in a list.
"""

from typing import NamedTuple

import numpy as np

from streamclust.cluster.lanes import count_bits
from streamclust.columns.arrays import Ints, Records, grown
from streamclust.columns.jit import inlined, kernel

_HEADER = np.dtype(
    [
        ("key", np.uint64),  # 0 if the slot is free.
        ("start", np.int64),
        ("length", np.int32),  # The list has room up to the next power of two.
        ("settled", np.int32),  # This many postings at its front are known to be one component.
        ("deeper", np.int64),  # The size of the largest set that was posted below it instead.
    ]
)
_POSTING = np.dtype([("signature", np.uint64), ("node", np.int32), ("size", np.int32)])

_LISTS, _POSTINGS, _VACATED = range(3)


class Lists(NamedTuple):
    headers: Records  # Open addressing, a power of two long and at most half full.
    postings: Records
    # The numbers of lists and of postings in use, and then the heads of the free lists. The entry
    # `_VACATED + n` is the end of a free block of `2**n` postings, or 0. The signature of that
    # block's last posting holds the end of the next free block.
    used: Ints


def empty_lists(lists: int, postings: int) -> Lists:
    headers = np.zeros(1 << (2 * lists + 16).bit_length(), _HEADER)
    return Lists(headers, np.zeros(postings + 16, _POSTING), np.zeros(_VACATED + 32, np.int64))


def with_more_room(lists: Lists) -> Lists:
    """`lists` with more of whatever `append` ran out of."""
    if 2 * lists.used[_LISTS] < len(lists.headers):
        return lists._replace(postings=grown(lists.postings, 2 * len(lists.postings)))
    headers = np.zeros(4 * len(lists.headers), _HEADER)
    _move_headers(lists.headers, headers)
    return lists._replace(headers=headers)


@inlined
def slot_of(headers: Records, key: np.uint64) -> np.uint64:
    """The slot of the list with this key, or a free one, which reads as an empty list."""
    mask = np.uint64(len(headers) - 1)
    slot = (key >> np.uint64(1)) & mask
    while headers[slot].key != key and headers[slot].key:
        slot = (slot + np.uint64(1)) & mask
    return slot


@inlined
def _vacated(room: int) -> int:
    return int(_VACATED + count_bits(np.uint64(room - 1)))


@inlined
def _block(lists: Lists, room: int) -> int:
    """Take a vacated block of `room` postings, or else a new one. Returns its start."""
    _, postings, used = lists
    end = used[_vacated(room)]
    if end:
        used[_vacated(room)] = postings[end - 1].signature
        return int(end - room)
    used[_POSTINGS] += room
    return int(used[_POSTINGS] - room)


@inlined
def append(lists: Lists, slot: np.uint64, key: np.uint64) -> int:
    """Lengthen a list by one posting, and return its place, or -1 if there is no room."""
    headers, postings, used = lists
    header = headers[slot]
    if header.length & (header.length - 1) == 0:
        room = max(1, 2 * header.length)
        if used[_POSTINGS] + room > len(postings) or 2 * used[_LISTS] >= len(headers):
            return -1
        start = _block(lists, room)
        for at in range(header.length):
            postings[start + at] = postings[header.start + at]
        if header.length:
            vacated, end = _vacated(room // 2), header.start + header.length
            postings[end - 1].signature, used[vacated] = used[vacated], end
        used[_LISTS] += not header.key
        header.key, header.start = key, start
    header.length += 1
    return int(header.start + header.length - 1)


@inlined
def swap(postings: Records, one: int, other: int) -> None:
    a, b = postings[one], postings[other]
    a.signature, b.signature = b.signature, a.signature
    a.node, b.node = b.node, a.node
    a.size, b.size = b.size, a.size


@kernel
def _move_headers(old: Records, new: Records) -> None:
    for slot in range(len(old)):
        if old[slot].key:
            new[slot_of(new, old[slot].key)] = old[slot]
