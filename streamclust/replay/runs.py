"""Clicks in time order, packed for the wait between reading and sessionizing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Bools, Codes, Ints, Records, as_bytes, offsets_of
from streamclust.columns.distinct import Distinct
from streamclust.columns.jit import kernel
from streamclust.columns.strings import Strings, u64
from streamclust.sessions.clicks import CLICK, Clicks

type Words = NDArray[np.int32]  # A row for each click, which is cut into four bytes at a time.

_NAMED = ("visitor", "page", "event", "user", "campaign", "category")


def _words_of(rows: Records) -> Words:
    return as_bytes(rows).view(np.int32).reshape(len(rows), CLICK.itemsize // 4)


def _are_of(*fields: str) -> Bools:
    """Which words of a click the integer `fields` take up."""
    click = np.zeros(1, CLICK)
    for field in fields:
        click[field] = -1
    found: Bools = _words_of(click)[0] != 0
    return found


_IS_TIME, _IS_NAME = _are_of("time"), _are_of(*_NAMED)


class Run(NamedTuple):
    """No source fills every field of a click, so the words that are 0 in all are left out.

    That halves what is held or spilled. Sorting and packing are one copy, as are merging and
    unpacking.
    """

    times: Ints
    words: Words
    places: Ints  # For each column of `words`, which word of a click it is.
    names: Strings

    @staticmethod
    def of(clicks: Clicks) -> Run:
        """Clicks of equal time keep their order."""
        times, words = clicks.rows["time"].copy(), _words_of(clicks.rows)
        order = _in_order(times)
        places = np.flatnonzero((_bits_in_use(words) != 0) & ~_IS_TIME)
        return Run(times.take(order), _pack(words, order, places), places, clicks.names)

    @property
    def size(self) -> int:
        return len(self.times)

    def take(self, rows: slice) -> Run:
        return self._replace(times=self.times[rows], words=self.words[rows])


def merged(runs: Sequence[Run]) -> Clicks:
    """The clicks of all the runs in time order, and in a tie in the order of the runs."""
    times = np.concatenate([run.times for run in runs])
    order = times.argsort(kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    used = list(map(_names_to_keep, runs))
    listed = [run.names.take(codes) for run, codes in zip(runs, used, strict=True)]
    names = Distinct.of(Strings.concat([Strings.blank(1), *listed]))
    rows = np.zeros(len(times), CLICK)
    rows["time"] = times.take(order)
    starts = offsets_of(np.array([run.size for run in runs]))
    first_codes = 1 + offsets_of(np.array([each.size for each in listed]))
    for run, codes, start, first in zip(runs, used, starts, first_codes, strict=False):
        new_code = np.empty(run.names.size, np.int32)
        new_code[codes] = names.codes[first : first + len(codes)]
        _unpack(run.words, run.places, _IS_NAME, new_code, ranks[start:], _words_of(rows))
    return Clicks(rows, names.texts)


def _in_order(times: Ints) -> Ints:
    """As a stable `argsort`, which is several times slower than a `sort` on times in disorder."""
    bits = len(times).bit_length()
    if not len(times) or int(times.max()) - int(times.min()) >> (63 - bits):
        return times.argsort(kind="stable")
    keys: Ints = (times - times.min()) << bits | np.arange(len(times))
    keys.sort()
    return keys & ((1 << bits) - 1)


def _names_to_keep(run: Run) -> Ints:
    """The codes of all the run's names or, if it is a small part of its batch, of those in use."""
    if 2 * run.size >= run.names.size:
        return np.arange(run.names.size)
    is_used = np.zeros(run.names.size, np.bool_)
    is_used[run.words[:, _IS_NAME[run.places]]] = True
    return np.flatnonzero(is_used)


@kernel
def _bits_in_use(words: Words) -> Codes:
    bits = np.zeros(words.shape[1], np.int32)
    for row in range(len(words)):
        for place in range(len(bits)):
            bits[place] |= words[row, place]
    return bits


@kernel
def _pack(words: Words, order: Ints, places: Ints) -> Words:
    packed = np.empty((len(order), len(places)), np.int32)
    for row in range(len(order)):
        source = u64(order[row])
        for column in range(len(places)):
            packed[row, column] = words[source, u64(places[column])]
    return packed


@kernel
def _unpack(
    packed: Words, places: Ints, is_name: Bools, new_code: Codes, ranks: Ints, words: Words
) -> None:
    """Write each row to `words` at its rank, with the new codes of its names."""
    for row in range(len(packed)):
        target = u64(ranks[row])
        for column in range(len(places)):
            word, place = packed[row, column], u64(places[column])
            words[target, place] = new_code[u64(word)] if is_name[place] else word
