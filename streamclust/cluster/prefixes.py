"""The inverted index that joins a set with every similar one, without comparing all pairs.

Put all items in one order, rare ones first. Two similar sets differ in few items, so each can
skip only a few before their first common item, and no more than those in all before their second,
third and so on. A set is *posted* on the list of each item that may be the first common one. If
that list is crowded, it goes to the lists of the pairs that may come first, and so on down a trie.
A *probe* walks the same paths, so it meets every similar set.

The smaller set of a similar pair can skip fewer items than the larger. Hence there are two tries:
a set is posted in one as the smaller partner and in the other as the larger, and probes each in
the opposite role.
"""

from typing import NamedTuple

import numpy as np

from consumers.arrays import Bools, Codes, Ints, Records, grown
from consumers.jit import inlined, kernel
from streamclust.cluster.lanes import count_bits
from streamclust.cluster.sets import SEED, Sets, scrambled
from streamclust.cluster.unionfind import find, union

SMALLER, LARGER = 0, 1

CROWDED = 128
_MAX_DEPTH = 8
_MAX_PATHS = 40  # The most lists of one depth that a set may be posted on, below the first.

_LIST = np.dtype(
    [
        ("key", np.uint64),  # The hash of its path, or 0 if free. A collision only merges lists.
        ("start", np.int64),
        ("length", np.int32),  # It has room up to the next power of two.
        ("settled", np.int32),  # This many postings at its front are known to be one component.
        ("deeper", np.int64),  # The size of the largest set posted below it.
    ]
)
_POSTING = np.dtype([("signature", np.uint64), ("node", np.int32), ("size", np.int32)])
TALLY = np.dtype(
    [
        (name, np.int64)
        for name in ("numerator", "denominator", "crowded", "seed")  # Settings.
        + ("lists", "postings", "ranks", "work", "merges")
    ]
)


class Index(NamedTuple):
    lists: Records  # Open addressing, a power of two long and at most half full.
    postings: Records
    ranks: Codes  # Of each item: the higher the rarer, and 0 until it is first seen.
    marks: Bools  # The items of the set in hand.
    tally: Records  # One row.


class Forest(NamedTuple):
    """The components found so far."""

    parent: Codes
    compared: Codes  # For each node, the last one that it was compared with, plus one.
    sizes: Ints  # Of each root's component.


class _Visit(NamedTuple):
    """A node in hand, and scratch space to walk a trie with."""

    node: int
    size: int
    signature: np.uint64  # A bit for each item: sets differ in at least as many items as bits.
    ranks: Ints  # Of its items, rarest first.
    stack: Ints  # [depth, (the key of the path so far, the next position to try)]


def new_index(numerator: int, denominator: int, items: Codes) -> Index:
    """An empty index for a threshold, with the items ordered by their frequency in `items`."""
    frequencies = np.bincount(items)
    ranks = np.empty(len(frequencies), np.int32)
    ranks[np.argsort(-frequencies, kind="stable")] = np.arange(1, len(ranks) + 1)
    tally = np.array([(numerator, denominator, CROWDED, SEED, 0, 0, len(ranks), 0, 0)], TALLY)
    lists = np.zeros(1 << int(4 * np.count_nonzero(frequencies) + 64).bit_length(), _LIST)
    return Index(
        lists, np.zeros(len(items) + 64, _POSTING), ranks, np.zeros(len(ranks), bool), tally
    )


def with_items(index: Index, item_count: int) -> Index:
    return index._replace(
        ranks=grown(index.ranks, item_count), marks=grown(index.marks, item_count)
    )


def with_more_room(index: Index) -> Index:
    """An index that has more of whatever `link` ran out of."""
    if 2 * index.tally["lists"][0] < len(index.lists):
        return index._replace(postings=grown(index.postings, 2 * len(index.postings)))
    larger = index._replace(lists=np.zeros(4 * len(index.lists), _LIST))
    _move_lists(index.lists, larger.lists)
    return larger


@inlined
def _slot_of(lists: Records, key: np.uint64) -> int:
    slot = int(key >> np.uint64(1)) & (len(lists) - 1)
    while lists[slot].key != key and lists[slot].key:
        slot = (slot + 1) & (len(lists) - 1)
    return slot


@kernel
def _move_lists(old: Records, new: Records) -> None:
    for slot in range(len(old)):
        if old[slot].key:
            new[_slot_of(new, old[slot].key)] = old[slot]


@inlined
def _skips(index: Index, size: int, role: int) -> int:
    """How many of its items a set may lack in a similar set, as the smaller or larger of them."""
    above, below = index.tally[0].numerator, index.tally[0].denominator
    return int(size * (below - above) // (below if role == LARGER else below + above))


@inlined
def _sort_descending(values: Ints, length: int) -> None:
    """Shell sort: an insertion sort when short, and quick to compile."""
    stride = length
    while stride > 1:
        stride = stride * 4 // 11 if stride > 24 else 1
        for at in range(stride, length):
            value, to = values[at], at
            while to >= stride and values[to - stride] < value:
                values[to] = values[to - stride]
                to -= stride
            values[to] = value


@inlined
def _take_in_hand(index: Index, sets: Sets, node: int, ranks: Ints) -> np.uint64:
    """Mark the node's items and put their ranks in order. Returns its signature."""
    signature, start = np.uint64(0), sets.offsets[node]
    for at in range(start, sets.offsets[node + 1]):
        item = sets.items[at]
        if not index.ranks[item]:
            index.tally[0].ranks += 1
            index.ranks[item] = index.tally[0].ranks
        index.marks[item] = True
        ranks[at - start] = index.ranks[item]
        signature ^= np.uint64(1) << np.uint64(index.ranks[item] & 63)
    _sort_descending(ranks, sets.offsets[node + 1] - start)
    return signature


@inlined
def _is_similar(index: Index, sets: Sets, size: int, other: int) -> bool:
    """Whether the set in hand, of `size` items, is similar to node `other`."""
    above, below = index.tally[0].numerator, index.tally[0].denominator
    start, end = sets.offsets[other], sets.offsets[other + 1]
    spare = (end - start) * below - size * above
    for at in range(start, end):
        spare -= (above + below) * (not index.marks[sets.items[at]])
        if spare < 0:
            return False
    return True


@inlined
def _join(index: Index, sets: Sets, forest: Forest, visit: _Visit, other: int) -> bool:
    """Whether `other` is in the component of the node in hand, after joining them if similar."""
    ours, theirs = find(forest.parent, visit.node), find(forest.parent, other)
    if ours == theirs:
        return True
    if forest.compared[other] == visit.node + 1:
        return False
    forest.compared[other] = visit.node + 1
    if not _is_similar(index, sets, visit.size, other):
        return False
    forest.sizes[union(forest.parent, ours, theirs)] = forest.sizes[ours] + forest.sizes[theirs]
    index.tally[0].merges += 1
    return True


@inlined
def _scan(index: Index, sets: Sets, forest: Forest, visit: _Visit, slot: int, shared: int) -> None:
    """Join the node in hand with the similar sets of a list, which share at most `shared` items.

    Postings of its own component are gathered at the front, so that its other nodes skip them.
    """
    above, below = index.tally[0].numerator, index.tally[0].denominator
    postings, header, parent = index.postings, index.lists[slot], forest.parent
    largest = shared * (above + below) // above - visit.size
    start, end, rivals = header.start, header.start + header.length, 0
    ours = not header.settled or find(parent, np.int64(postings[start].node)) == find(
        parent, visit.node
    )
    at = start + header.settled if ours else start
    index.tally[0].work += end - at
    while at < end:
        posting = postings[np.uint64(at)]
        differences = count_bits(posting.signature ^ visit.signature)
        allowance = (below - above) * (posting.size + visit.size)
        close = (differences * (above + below) <= allowance) & (posting.size <= largest)
        if close and _join(index, sets, forest, visit, np.int64(posting.node)):
            if at < start + header.settled:
                ours, at = True, start + header.settled - 1
            elif ours:
                _swap(postings, at, start + header.settled)
                header.settled += 1
            else:
                rivals += 1
        at += 1
    if rivals > header.settled:
        header.settled = 0


@inlined
def _swap(postings: Records, one: int, other: int) -> None:
    a, b = postings[one], postings[other]
    a.signature, b.signature = b.signature, a.signature
    a.node, b.node = b.node, a.node
    a.size, b.size = b.size, a.size


@inlined
def _append(index: Index, visit: _Visit, slot: int, key: np.uint64) -> bool:
    """Post the node in hand on a list. False if there is no room."""
    tally, header, postings = index.tally[0], index.lists[slot], index.postings
    if header.length & (header.length - 1) == 0:
        room = max(1, 2 * header.length)
        if tally.postings + room > len(postings) or 2 * tally.lists >= len(index.lists):
            return False
        for at in range(header.length):
            postings[tally.postings + at] = postings[header.start + at]
        tally.lists += not header.key
        header.key, header.start = key, tally.postings
        tally.postings += room
    posting = postings[header.start + header.length]
    posting.signature, posting.node, posting.size = visit.signature, visit.node, visit.size
    header.length += 1
    return True


@inlined
def _deepest(size: int, skips: int) -> int:
    """How long a set's paths may be: within the items it must share, and not too many."""
    depth, paths = 1, skips + 1
    while depth < min(size - skips, _MAX_DEPTH):
        paths = paths * (skips + depth + 1) // (depth + 1)
        if paths > _MAX_PATHS:
            break
        depth += 1
    return depth


@kernel
def _walk(index: Index, sets: Sets, forest: Forest, visit: _Visit, trie: int, post: bool) -> bool:
    """Post the node in hand in a trie, or probe it. False if there is no room to post."""
    skips = _skips(index, visit.size, trie if post else 1 - trie)
    deepest, stack, depth = _deepest(visit.size, skips), visit.stack, 0
    stack[0, 0], stack[0, 1] = index.tally[0].seed + (trie << 40), 0
    while depth >= 0:
        position = stack[depth, 1]
        if position - depth > skips or position == visit.size:
            depth -= 1
            continue
        stack[depth, 1] += 1
        key = scrambled(stack[depth, 0] + visit.ranks[position]) | np.uint64(1)
        slot = _slot_of(index.lists, key)
        header = index.lists[slot]
        if post:
            descend = header.length >= index.tally[0].crowded and depth + 1 < deepest
            if descend:
                header.deeper = max(header.deeper, visit.size)
            elif not _append(index, visit, slot, key):
                return False
        else:
            _scan(index, sets, forest, visit, slot, visit.size - position + depth)
            descend = header.deeper >= visit.size - skips and depth + 1 < _MAX_DEPTH
        if descend:
            depth += 1
            stack[depth, 0], stack[depth, 1] = np.int64(key), position + 1
    return True


@kernel
def link(index: Index, sets: Sets, forest: Forest, node: int, probes: int, posts: int) -> bool:
    """Probe the first `probes` tries with `node`, then post it in the first `posts`.

    Returns False if the index lacked room; it does no harm to call again with more.
    """
    size = sets.offsets[node + 1] - sets.offsets[node]
    ranks = np.empty(size, np.int64)
    signature = _take_in_hand(index, sets, node, ranks)
    visit = _Visit(node, size, signature, ranks, np.empty((_MAX_DEPTH, 2), np.int64))
    done = True
    for step in range(probes + posts):
        post = step >= probes
        done = done and _walk(index, sets, forest, visit, step - probes if post else step, post)
    for at in range(sets.offsets[node], sets.offsets[node + 1]):
        index.marks[sets.items[at]] = False
    return done
