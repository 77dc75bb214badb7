"""The kernels of the mixture of multinomials, which infer and count a session's interests."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamclust.cluster.lanes import (
    LANES,
    first_lane,
    greatest,
    larger,
    load,
    rough_power,
    splat,
    store,
    total,
)
from streamclust.cluster.sets import Sets
from streamclust.columns.arrays import Codes, Floats
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.scan import i64

MAX_LENGTH = 50  # Of a session's distinct pages, only this many count.

# Smoothing gives each interest some extra views, spread over the pages as the whole site's are.
# Their number is a constant plus a share of all views.
_SMOOTHING, _SMOOTHING_SHARE = 5.0, 0.004

_LENGTHS = np.arange(MAX_LENGTH + 1).clip(1)

# A session's pages are not independent draws, so each one of a long session weighs less, both
# when counted and as evidence. A lone page says nothing of which pages go together.
WEIGHT_BY_LENGTH = np.where(_LENGTHS == 1, 0.3, _LENGTHS**-0.3)
_EVIDENCE_BY_LENGTH = _LENGTHS**-0.15


class Tally(NamedTuple):
    """The counts of a mixture. The axis of interests is padded with zeros to whole `LANES`."""

    counts: Floats  # [page, interest]
    views: Floats  # [page], summed over the interests.
    totals: Floats  # [interest], summed over the pages.
    priors: Floats  # [interest], its sessions weighted by length.
    sizes: Floats  # [interest], its sessions.


class Pages(NamedTuple):
    """The mapping between the caller's item codes and the rows of a tally."""

    rows: Codes  # For each item, its row plus one, or 0.
    items: Codes  # For each row, with room for more.
    used: Codes  # One number: the rows in use.


def pages_of(items: Codes) -> Pages:
    rows = np.zeros(items.max(initial=0) + 1, np.int32)
    rows[items] = np.arange(1, len(items) + 1)
    return Pages(rows, items.astype(np.int32), np.array([len(items)], np.int32))


def padded(columns: NDArray[np.floating]) -> Floats:
    """A copy whose last axis is filled up with zeros to whole `LANES`."""
    *rows, width = columns.shape
    wider = np.zeros((*rows, max(LANES, width + -width % LANES)))
    wider[..., :width] = columns
    return wider


def empty_tally(pages: int, interests: int) -> Tally:
    totals, priors, sizes = padded(np.zeros((3, interests)))
    return Tally(np.zeros((pages, len(totals))), np.zeros(pages), totals, priors, sizes)


@inlined
def _infer(tally: Tally, pages: Codes, start: int, end: int, own: Floats, shares: Floats) -> float:
    """Fill `shares` with the chance of each interest for the rows `pages[start:end]`.

    `own` is what this session has added to each count, which is left out. Returns the logarithm
    of the pages' likelihood.
    """
    blocks, length, site, sessions = len(shares) // LANES, end - start, 0.0, 0.0
    for block in range(blocks):
        site += total(load(tally.totals, block))
        store(shares, block, splat(1.0))
    log_scale, smoothing = 0.0, _SMOOTHING + _SMOOTHING_SHARE * site
    for first in range(start, end, 8):  # Few enough factors not to underflow.
        top = 0.0
        for block in range(blocks):
            product, mine = load(shares, block), load(own, block)
            others = load(tally.totals, block) - mine * splat(length)
            per_view = splat(1.0) / (others + splat(smoothing))
            for at in range(first, min(first + 8, end)):
                counts = larger(load(tally.counts, pages[at] * blocks + block) - mine, splat(0.0))
                start_views = splat(tally.views[pages[at]] * (smoothing / site))
                product = product * (counts + start_views) * per_view
            store(shares, block, product)
            top = max(top, greatest(product))
        if first + 8 < end:
            log_scale += np.log(top)
            for block in range(blocks):
                store(shares, block, larger(load(shares, block) * splat(1 / top), splat(1e-150)))
    likelihood, tempered = 0.0, 0.0
    for block in range(blocks):
        priors = load(tally.priors, block)
        priors = larger(priors - load(own, block), priors * splat(1e-6))
        sessions += total(priors)
        likelihood += total(load(shares, block) * priors)
        chances = rough_power(load(shares, block), _EVIDENCE_BY_LENGTH[length]) * priors
        tempered += total(chances)
        store(shares, block, chances)
    for block in range(blocks):
        store(shares, block, load(shares, block) * splat(1 / tempered))
    return float(log_scale + np.log(likelihood / sessions))


@inlined
def _count(tally: Tally, pages: Codes, start: int, end: int, shares: Floats, weight: float) -> None:
    """Add `weight` sessions of the rows `pages[start:end]`, shared out among the interests."""
    blocks = len(shares) // LANES
    for block in range(blocks):
        sessions = load(shares, block) * splat(weight)
        views = sessions * splat(WEIGHT_BY_LENGTH[end - start])
        store(tally.sizes, block, load(tally.sizes, block) + sessions)
        store(tally.priors, block, larger(load(tally.priors, block) + views, splat(0.0)))
        store(tally.totals, block, load(tally.totals, block) + views * splat(end - start))
        for at in range(start, end):
            row = pages[at] * blocks + block
            store(tally.counts, row, load(tally.counts, row) + views)


@inlined
def _count_views(tally: Tally, pages: Codes, start: int, end: int, weight: float) -> None:
    for at in range(start, end):
        tally.views[pages[at]] += weight * WEIGHT_BY_LENGTH[end - start]


@kernel
def count_all(tally: Tally, sets: Sets, shares: Floats) -> None:
    """Add sets of rows to `tally`, each shared out as in its row of `shares`."""
    for row in range(len(shares)):
        start, end = sets.offsets[row], sets.offsets[row + 1]
        _count(tally, sets.items, start, end, shares[row], sets.weights[row])
        _count_views(tally, sets.items, start, end, sets.weights[row])


@kernel
def sweep(tally: Tally, sets: Sets, shares: Floats) -> float:
    """One pass of leave-one-out EM, which updates `tally` and `shares`.

    Each set's shares in the interests are inferred again from the counts of all other sessions.
    Returns the weighted sum of the leave-one-out log-likelihoods.
    """
    blocks, score = shares.shape[1] // LANES, 0.0
    own, change = np.empty(shares.shape[1]), np.empty(shares.shape[1])
    for row in range(len(shares)):
        start, end, weight = sets.offsets[row], sets.offsets[row + 1], sets.weights[row]
        one = min(weight, 1.0) * WEIGHT_BY_LENGTH[end - start]
        for block in range(blocks):
            store(own, block, load(shares, row * blocks + block) * splat(one))
        likelihood = _infer(tally, sets.items, start, end, own, change)
        score += weight * WEIGHT_BY_LENGTH[end - start] * likelihood
        for block in range(blocks):
            fresh = load(change, block)
            store(change, block, fresh - load(shares, row * blocks + block))
            store(shares, row * blocks + block, fresh)
        _count(tally, sets.items, start, end, change, weight)
    return score


@inlined
def _gather(pages: Pages, sequences: Sets, row: int, found: Codes) -> int:
    """Put the distinct rows of a sequence in `found`, and return how many.

    An item without a row gets one if `pages` has room, and is otherwise left out.
    """
    length = 0
    for at in range(sequences.offsets[row], sequences.offsets[row + 1]):
        item = sequences.items[at]
        if not 0 <= item < len(pages.rows):
            continue
        if not pages.rows[item] and pages.used[0] < len(pages.items):
            pages.items[pages.used[0]] = item
            pages.used[0] += 1
            pages.rows[item] = pages.used[0]
        found[length], earlier = pages.rows[item] - 1, 0
        while found[earlier] != found[length]:
            earlier += 1
        length += earlier == length and found[length] >= 0
        if length == MAX_LENGTH:
            break
    return length


@inlined
def _likeliest(shares: Floats) -> int:
    best = 0
    for block in range(len(shares) // LANES):
        top = greatest(load(shares, block))
        if top > shares[best]:
            best = block * LANES + first_lane(splat(top) <= load(shares, block))
    return best


class Reading(NamedTuple):
    """The outputs of `read`. Each has a row for each sequence, or is empty if it isn't wanted."""

    labels: Codes
    chances: Floats
    shares: Floats
    log_likelihoods: Floats  # Of the pages that the tally knows.


NO_READING = Reading(np.empty(0, np.int32), np.empty(0), np.empty((0, 0)), np.empty(0))
NO_TALLY = empty_tally(0, 0)


@kernel
def read(tally: Tally, pages: Pages, sequences: Sets, reading: Reading, target: Tally) -> None:
    """Infer each sequence's interests from `tally`, and write them to `reading`.

    The sequences are also counted in `target`, unless that is `NO_TALLY`.
    """
    found, known = np.empty(MAX_LENGTH, np.int32), np.empty(MAX_LENGTH, np.int32)
    no_own, shares = np.zeros(len(tally.totals)), np.empty(len(tally.totals))
    for row in range(len(sequences.offsets) - 1):
        length, evidence = _gather(pages, sequences, row, found), i64(0)
        for at in range(length):
            known[evidence] = found[at]
            evidence += tally.views[found[at]] > 0
        log_likelihood = _infer(tally, known, i64(0), evidence, no_own, shares)
        if len(reading.log_likelihoods):
            reading.log_likelihoods[row] = log_likelihood
        if len(reading.labels) and evidence:
            best = _likeliest(shares)
            reading.labels[row], reading.chances[row] = best, shares[best]
        if len(reading.shares):
            for interest in range(reading.shares.shape[1]):
                reading.shares[row, interest] = shares[interest]
        if len(target.views) and length:
            _count(target, found, i64(0), length, shares, sequences.weights[row])
            _count_views(target, found, i64(0), length, sequences.weights[row])
