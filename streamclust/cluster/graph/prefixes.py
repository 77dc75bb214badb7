"""The inverted index that joins a set with every similar one, without comparing all pairs.

This is prefix filtering. Put all items in one order, rare ones first. Two similar sets differ in
few items, so their first common item is among the first few of each, and so are their second and
third. A set is *posted* on the list of each item that may be the first common one. If that list is
crowded, the set goes to the lists of the pairs that may be the first two, and so on down a trie. A
*probe* walks the same paths, so it meets every similar set. The set that is being posted or probed
for is called the current set.

The smaller set of a similar pair can skip fewer items than the larger. Hence there are two tries:
a set is posted in one as the smaller partner and in the other as the larger, and probes each in
the opposite role.
"""

from typing import NamedTuple

import numpy as np

from streamclust.cluster.graph.postings import (
    Lists,
    append,
    empty_lists,
    slot_of,
    swap,
    with_more_room,
)
from streamclust.cluster.graph.unionfind import find, union
from streamclust.cluster.lanes import count_bits
from streamclust.cluster.sets import NO_SET, SEED, Sets
from streamclust.columns.arrays import Bools, Codes, Ints, Records, grown
from streamclust.columns.jit import inlined, kernel
from streamclust.columns.scan import i64
from streamclust.columns.strings import mix, u64

SMALLER, LARGER = range(2)  # The tries, by the role of the sets posted there.
# What a walk does: add the set to the lists, merge its component with those of similar sets, or
# only find the least root that it would be merged with.
POST, JOIN, LOOK = range(3)

CROWDED = 512  # Reading this many postings costs about as much as finding a few deeper lists.
_MAX_DEPTH = 8
_MAX_PATHS = 40  # The most lists of one depth that a set may be posted on, below the first.

_STATUS = np.dtype(
    [
        ("numerator", np.int64),  # Of the threshold.
        ("denominator", np.int64),
        ("crowded", np.int64),
        ("seed", np.int64),
        ("ranks", np.int64),  # How many have been given out.
        ("work", np.int64),  # The postings read.
        ("visits", np.int64),  # The sets walked. The fields below describe the current one.
        ("size", np.int64),
        ("smallest", np.int64),  # The least size of a similar set.
        ("signature", np.uint64),  # Sets differ in at least as many items as these do in bits.
        ("root", np.int64),
    ]
)


class Index(NamedTuple):
    lists: Lists  # By the hash of their path. A collision merely merges two.
    ranks: Codes  # Of each item: the higher the rarer, and 0 until it is first seen.
    marks: Bools  # The items of the current set.
    compared: Ints  # For each node, the last visit that compared itself with it.
    status: Records  # One row.


class Forest(NamedTuple):
    """The indexed sets, and their components so far."""

    sets: Sets
    parent: Codes
    sizes: Ints  # The rows counted in each root's component.
    merges: Ints  # Has one element: how many merges were made.


class Job(NamedTuple):
    """A batch of rows to process, each of which is the number of a set or `NO_SET`.

    A set is walked only at the first row that names it. Sets must first appear in rising order.
    """

    sets: Sets
    rows: Codes
    walks: Ints  # [walk, (trie, action)]
    roots: Codes  # The output: each row's root just after that row was processed.


def new_index(numerator: int, denominator: int, items: Codes) -> Index:
    """An empty index for a threshold, with the items ordered by their frequency in `items`."""
    frequencies = np.bincount(items)
    ranks = np.empty(len(frequencies), np.int32)
    ranks[np.argsort(-frequencies, kind="stable")] = np.arange(1, len(ranks) + 1)
    status = np.array([(numerator, denominator, CROWDED, SEED, len(ranks), *[0] * 6)], _STATUS)
    lists = empty_lists(2 * int(np.count_nonzero(frequencies)), 2 * len(items))
    return Index(lists, ranks, np.zeros(len(ranks), bool), np.zeros(0, np.int64), status)


def run(index: Index, forest: Forest, job: Job, walked: int) -> tuple[Index, int]:
    """Do a job, given that the first `walked` sets were walked before.

    Returns the index, which may have grown, and the new value of `walked`.
    """
    lengths = np.diff(job.sets.offsets[walked : max(walked, int(job.rows.max(initial=0)) + 1) + 1])
    items = job.sets.items[job.sets.offsets[walked] :][: lengths.sum()]
    item_count = int(items.max(initial=0)) + 1
    index = index._replace(
        ranks=grown(index.ranks, item_count),
        marks=grown(index.marks, item_count),
        compared=grown(index.compared, forest.sets.size),
    )
    ranks, done = np.empty(lengths.max(initial=0), np.int64), 0
    while True:
        done, walked = _run(index, forest, job, done, walked, ranks)
        if done == len(job.rows):
            return index, walked
        index = index._replace(lists=with_more_room(index.lists))


@inlined
def _skips(index: Index, size: int, role: int) -> int:
    """How many of its items a set may lack in a similar set, as the smaller or larger of them."""
    above, below = index.status[0].numerator, index.status[0].denominator
    return int(size * (below - above) // (below if role == LARGER else below + above))


@inlined
def _deepest(size: int, skips: int) -> int:
    """The deepest level at which a set may be posted.

    A path can't be longer than the items that the set must share, and there must not be too many.
    """
    depth, paths = 1, skips + 1
    while depth < min(size - skips, _MAX_DEPTH):
        paths = paths * (skips + depth + 1) // (depth + 1)
        if paths > _MAX_PATHS:
            break
        depth += 1
    return depth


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
def _make_current(index: Index, sets: Sets, row: int, ranks: Ints) -> None:
    """Make a set the current one: mark its items, fill in the status, and sort its `ranks`."""
    status, start = index.status[0], sets.offsets[row]
    status.visits += 1
    status.size, status.signature = sets.offsets[row + 1] - start, 0
    status.smallest = status.size - _skips(index, status.size, i64(LARGER))
    for at in range(status.size):
        item = sets.items[start + at]
        if not index.ranks[item]:
            status.ranks += 1
            index.ranks[item] = status.ranks
        index.marks[item], ranks[at] = True, index.ranks[item]
        status.signature ^= np.uint64(1) << np.uint64(ranks[at] & 63)
    _sort_descending(ranks, status.size)


@inlined
def _is_similar(index: Index, sets: Sets, other: int) -> bool:
    """Whether the current set is similar to node `other`."""
    status, start, end = index.status[0], sets.offsets[other], sets.offsets[other + 1]
    spare = (end - start) * status.denominator - status.size * status.numerator
    cost = status.numerator + status.denominator
    for at in range(np.uint64(start), np.uint64(end)):
        spare -= cost * (not index.marks[np.uint32(sets.items[at])])
        if spare < 0:
            return False
    return True


@inlined
def _is_reached(root: int, ours: int, action: int) -> bool:
    """Whether meeting a set of the component `root` would change nothing."""
    return root == ours or (action == LOOK and root > ours)


@inlined
def _meet(index: Index, forest: Forest, other: int, action: int) -> bool:
    """Do `action` if node `other` is similar. Returns whether its component can now be skipped."""
    status, root = index.status[0], find(forest.parent, other)
    if _is_reached(root, status.root, action):
        return True
    if index.compared[other] == status.visits:
        return False
    index.compared[other] = status.visits
    if not _is_similar(index, forest.sets, other):
        return False
    if action == JOIN:
        size = forest.sizes[root] + forest.sizes[status.root]
        root = union(forest.parent, root, status.root)
        forest.sizes[root] = size
        forest.merges[0] += 1
    status.root = root
    return True


@inlined
def _next_close(index: Index, start: int, end: int, largest: int) -> int:
    """The first posting from `start` that its signature and size don't rule out, or `end`."""
    status, postings = index.status[0], index.lists.postings
    cost, gain = status.denominator + status.numerator, status.denominator - status.numerator
    signature, size, smallest = status.signature, status.size, status.smallest
    for at in range(np.uint64(start), np.uint64(end)):
        differences = count_bits(postings[at].signature ^ signature)
        other = postings[at].size
        if differences * cost <= gain * (other + size) and smallest <= other <= largest:
            return i64(at)
    return end


@inlined
def _root_at(index: Index, forest: Forest, posting: int) -> int:
    return find(forest.parent, i64(index.lists.postings[posting].node))


@inlined
def _scan(index: Index, forest: Forest, slot: np.uint64, shared: int, action: int) -> None:
    """Compare the current set with those of a list, which share at most `shared` items with it."""
    status, header = index.status[0], index.lists.headers[slot]
    largest = shared * (status.numerator + status.denominator) // status.numerator - status.size
    at, unsettled, end = header.start, header.start + header.settled, header.start + header.length
    if header.settled and _is_reached(_root_at(index, forest, at), status.root, action):
        at = unsettled
    while True:
        close = _next_close(index, at, end, largest)
        status.work += close - at + 1
        if close == end:
            return
        reached = _meet(index, forest, i64(index.lists.postings[close].node), action)
        at = max(close + 1, unsettled) if reached else close + 1


@inlined
def _settle(index: Index, forest: Forest, slot: np.uint64) -> None:
    """Move postings of the current set's component to the front of a list.

    Later sets of that component then skip them all at once. Postings are drawn at random until one
    is of another component, so a list of many components costs little.
    """
    status, header = index.status[0], index.lists.headers[slot]
    while header.length - header.settled > 4:
        draw = i64(mix(u64(status.visits + header.settled)) >> np.uint64(33))
        drawn = header.start + header.settled + (draw * (header.length - header.settled) >> 31)
        if _root_at(index, forest, drawn) != status.root:
            return
        if header.settled and _root_at(index, forest, header.start) != status.root:
            if 8 * header.settled > header.length:
                return
            header.settled = 0
        swap(index.lists.postings, drawn, header.start + header.settled)
        header.settled += 1


@inlined
def _post(index: Index, slot: np.uint64, key: np.uint64, node: int) -> bool:
    place = append(index.lists, slot, key)
    if place >= 0:
        status, posting = index.status[0], index.lists.postings[place]
        posting.signature, posting.node, posting.size = status.signature, node, status.size
    return place >= 0


@inlined
def _walk(
    index: Index, forest: Forest, node: int, ranks: Ints, stack: Ints, trie: int, action: int
) -> bool:
    """Walk the current set's paths in a trie. Returns False if there is no room to post it.

    For each depth, `stack` holds the key of the path so far and the next position to try.
    """
    status = index.status[0]
    skips = _skips(index, status.size, trie if action == POST else 1 - trie)
    deepest, depth = _deepest(status.size, skips) if action == POST else _MAX_DEPTH, 0
    stack[0, 0], stack[0, 1] = status.seed + (trie << 40), 0
    while depth >= 0:
        position = stack[depth, 1]
        if position - depth > skips or position == status.size:
            depth -= 1
            continue
        stack[depth, 1] += 1
        key = mix(u64(stack[depth, 0] + ranks[position])) | np.uint64(1)
        slot = slot_of(index.lists.headers, key)
        header, descend = index.lists.headers[slot], False
        if action == POST:
            descend = header.length >= status.crowded and depth + 1 < deepest
            if descend:
                header.deeper = max(header.deeper, status.size)
            elif not _post(index, slot, key, node):
                return False
        elif header.length:
            _scan(index, forest, slot, status.size - position + depth, action)
            if action == JOIN and status.root != node:
                _settle(index, forest, slot)
            descend = header.deeper >= status.size - skips and depth + 1 < deepest
        if descend:
            depth += 1
            stack[depth, 0], stack[depth, 1] = i64(key), position + 1
    return True


@kernel
def _run(
    index: Index, forest: Forest, job: Job, first: int, walked: int, ranks: Ints
) -> tuple[int, int]:
    """Do the job's rows from `first` while the index has room. Returns the next row and `walked`.

    It does no harm that a set which lacked room is walked again.
    """
    status, stack = index.status[0], np.empty((_MAX_DEPTH, 2), np.int64)
    looking, (offsets, items, _) = job.walks[0, 1] == LOOK, job.sets
    for row in range(first, len(job.rows)):
        node = i64(job.rows[row])
        if node == NO_SET:
            continue
        status.root = len(forest.parent) if looking else find(forest.parent, node)
        if node == walked:
            _make_current(index, job.sets, node, ranks)
            fits = True
            for walk in range(len(job.walks)):
                trie, action = job.walks[walk, 0], job.walks[walk, 1]
                fits = fits and _walk(index, forest, node, ranks, stack, trie, action)
            for at in range(offsets[node], offsets[node + 1]):
                index.marks[items[at]] = False
            if not fits:
                return row, walked
            walked += 1
        if status.root < len(forest.parent):
            job.roots[row] = status.root
            forest.sizes[status.root] += not looking
    return len(job.rows), walked
