"""Open sessions as chains of clicks, and the kernels that extend, join and close them.

A chain is a run of one visitor's clicks with no pause longer than the gap. Its clicks are linked
in no particular order, so adding one or joining two chains takes constant time whatever the
disorder. A chain is one session, unless it outgrows the longest duration and is cut.

A chain waits a gap for its next click, counted from when its last one arrived. So a visitor whose
clicks come hours late, one by one, still gets whole sessions.
"""

from typing import Any, NamedTuple

import numpy as np

from streamclust.columns.arrays import Codes, Ints, Records
from streamclust.columns.durations import SECOND
from streamclust.columns.jit import inlined, kernel
from streamclust.formats.catalog.usual import Kind
from streamclust.sessions.clicks import NO_NAME
from streamclust.sessions.event_time.watermarks import END

NONE = -1

CHAIN = np.dtype(
    [
        ("start", np.int64),
        ("end", np.int64),
        ("delay", np.int64),  # How far `end` was behind the watermark when the last click arrived.
        ("filed", np.int64),  # Its bucket in the sessionizer's index. Never after its deadline.
        ("head", np.int32),
        ("tail", np.int32),
        ("length", np.int32),  # 0 once the chain has closed or joined another.
        ("visitor", np.int32),
        ("sibling", np.int32),  # The same visitor's next chain.
        ("touched", np.bool_),  # Whether it got a click in this step.
        ("changed", np.bool_),  # Whether it has grown enough to be labelled again.
    ],
    align=True,
)

TALLY = np.dtype([("chains", np.int64), ("closed", np.int64), ("touched", np.int64)])

# Labelling takes time in proportion to a chain's length. So beyond this length, a chain is
# labelled again only when it has grown by a certain share.
_ALWAYS_LABELLED = 64
# An action may move a visitor into or out of an audience, so it is labelled at once up to this one.
_ACTIONS_LABELLED = 2048
_ACTION, _REQUEST = int(Kind.ACTION), int(Kind.REQUEST)
# Every click walks through its visitor's open chains, so their number must be bounded. When a
# visitor has more late chains than this, those that were begun first are closed.
_MAX_LATE_CHAINS = 64


class Store(NamedTuple):
    """The open clicks and their chains. A slot is a row of `clicks` or of `chains`.

    Slots are handed out in order. Those of closed sessions stay unused until `close_up`.
    """

    clicks: Records  # Of `CLICK`.
    next_click: Codes
    chains: Records  # Of `CHAIN`.
    first_chain: Codes  # By visitor code.
    gap_us: int
    max_duration_us: int


class Step(NamedTuple):
    """What the kernels report of one step. `tally[0]` says how much of each array is filled."""

    tally: Records  # One `TALLY`; its `chains` counts the store's used slots.
    closed: Records  # Of `CHAIN`.
    touched: Codes  # The chains that got a click.


@inlined
def _deadline(store: Store, chain: Any) -> int:
    """The chain is over once the watermark has passed this time."""
    on_time = min(chain["end"] + store.gap_us, chain["start"] + store.max_duration_us)
    return int(on_time + chain["delay"])


@inlined
def _append(store: Store, chain: Any, click: int) -> None:
    time = store.clicks[click]["time"]
    store.next_click[click] = NONE
    if chain["length"] == 0:
        chain["head"] = click
        chain["start"] = chain["end"] = time
    else:
        store.next_click[chain["tail"]] = click
        chain["start"] = min(chain["start"], time)
        chain["end"] = max(chain["end"], time)
    chain["tail"] = click
    chain["length"] += 1


@inlined
def _absorb(store: Store, chain: Any, other: Any) -> None:
    """Move all the clicks of `other` into `chain`."""
    store.next_click[chain["tail"]] = other["head"]
    chain["tail"] = other["tail"]
    chain["start"] = min(chain["start"], other["start"])
    chain["end"] = max(chain["end"], other["end"])
    chain["length"] += other["length"]
    other["length"] = 0


@inlined
def _close_due(store: Store, step: Step, slot: int, now: int) -> None:
    """Move the sessions of a chain whose deadline is before `now` to `step.closed`."""
    chain = store.chains[slot]
    while chain["length"] and _deadline(store, chain) < now:
        step.closed[step.tally[0]["closed"]] = chain
        session = step.closed[step.tally[0]["closed"]]
        step.tally[0]["closed"] += 1
        chain["length"] = 0
        cut = session["start"] + store.max_duration_us
        if session["end"] > cut:
            click = session["head"]
            session["length"] = 0
            while click != NONE:
                following = store.next_click[click]
                _append(store, session if store.clicks[click]["time"] <= cut else chain, click)
                click = following


@inlined
def _join(store: Store, step: Step, click: int, watermark: int) -> int:
    """Merge the visitor's open chains within a gap of `click`, and return that chain or `NONE`.

    Chains that were due before the click arrived close first, as if it were a batch of its own.
    """
    visitor, time = store.clicks[click]["visitor"], store.clicks[click]["time"]
    joined = previous = NONE
    others = 0
    slot = store.first_chain[visitor]
    while slot != NONE:
        chain = store.chains[slot]
        _close_due(store, step, slot, watermark)
        if chain["length"] and chain["start"] - store.gap_us <= time <= chain["end"] + store.gap_us:
            if joined == NONE:
                joined = slot
            else:
                _absorb(store, store.chains[joined], chain)
        elif chain["length"] and chain["delay"] > store.gap_us:
            others += 1
            if others > _MAX_LATE_CHAINS:
                _close_due(store, step, slot, END)
        if chain["length"]:
            previous = slot
        elif previous == NONE:
            store.first_chain[visitor] = chain["sibling"]
        else:
            store.chains[previous]["sibling"] = chain["sibling"]
        slot = chain["sibling"]
    return joined


@inlined
def _enrol(store: Store, slot: int, visitor: int) -> None:
    """Put the chain first in its visitor's list, and mark it as not yet in the deadline index."""
    store.chains[slot]["visitor"] = visitor
    store.chains[slot]["filed"] = END
    store.chains[slot]["sibling"] = store.first_chain[visitor]
    store.first_chain[visitor] = slot


@inlined
def _arrival(click: Any, watermark: int) -> int:
    """The watermark from which a click's chain waits for the next. It uses `seconds_late` up.

    On a backlog the click's partition may be hours ahead of the others. The next click can only
    come when that partition is read on, and by then the watermark may have caught up with it.
    """
    late, click["seconds_late"] = click["seconds_late"], 0
    return int(max(watermark, click["time"] + late * SECOND))


@inlined
def _is_milestone(length: int, kind: int) -> bool:
    """Whether a chain is due to be labelled again, now that a click has given it this length."""
    if _ACTION <= kind <= _REQUEST and length <= _ACTIONS_LABELLED:
        return True
    stride = 1
    while stride * _ALWAYS_LABELLED < length:
        stride *= 2
    return length & (stride - 1) == 0


@kernel
def add_clicks(store: Store, step: Step, first: int, watermarks: Ints) -> None:
    """Add the clicks from `first` on to chains. Each has the watermark at its arrival."""
    for click in range(first, first + len(watermarks)):
        slot = _join(store, step, click, watermarks[click - first])
        if slot == NONE:
            slot = step.tally[0]["chains"]
            step.tally[0]["chains"] += 1
            _enrol(store, slot, store.clicks[click]["visitor"])
        chain = store.chains[slot]
        _append(store, chain, click)
        chain["delay"] = max(
            _arrival(store.clicks[click], watermarks[click - first]) - chain["end"], 0
        )
        chain["changed"] |= _is_milestone(chain["length"], store.clicks[click]["kind"])
        if not chain["touched"]:
            chain["touched"] = True
            step.touched[step.tally[0]["touched"]] = slot
            step.tally[0]["touched"] += 1


@kernel
def close_chains(store: Store, step: Step, slots: Codes, now: int) -> None:
    """Close whatever is due before `now` in the chains at `slots`."""
    for slot in slots:
        _close_due(store, step, slot, now)


@kernel
def deadlines_of(store: Store, chains: Records) -> Ints:
    deadlines = np.empty(len(chains), np.int64)
    for row in range(len(chains)):
        deadlines[row] = _deadline(store, chains[row])
    return deadlines


@kernel
def clicks_of(store: Store, chains: Records, offsets: Ints) -> Ints:
    """The indexes of the chains' clicks, one chain after another."""
    indexes = np.empty(offsets[-1], np.int64)
    for row in range(len(chains)):
        click = chains[row]["head"]
        for position in range(offsets[row], offsets[row + 1]):
            indexes[position] = click
            click = store.next_click[click]
    return indexes


@kernel
def close_up(store: Store, click_count: int, slots: Codes) -> None:
    """Compact the store: move the chains at the ascending `slots` and their clicks to the front."""
    places = np.full(click_count, NONE, np.int32)
    for slot in slots:
        click = store.chains[slot]["head"]
        while click != NONE:
            places[click] = 0
            click = store.next_click[click]
    kept = 0
    for click in range(click_count):
        if places[click] != NONE:
            store.clicks[kept] = store.clicks[click]
            store.next_click[kept] = store.next_click[click]
            places[click] = kept
            kept += 1
    for click in range(kept):
        if store.next_click[click] != NONE:
            store.next_click[click] = places[store.next_click[click]]
    for place, slot in enumerate(slots):
        store.chains[place] = store.chains[slot]
        chain = store.chains[place]
        chain["head"], chain["tail"] = places[chain["head"]], places[chain["tail"]]


@kernel
def enrol_chains(store: Store, count: int) -> None:
    """Rebuild the visitors' lists for the first `count` chains, after names were renumbered."""
    for slot in range(count):
        _enrol(store, slot, store.clicks[store.chains[slot]["head"]]["visitor"])


@kernel
def open_chains(store: Store, visitors: Codes) -> Codes:
    """The slots of all the open chains of these visitors."""
    slots = [np.int32(slot) for slot in range(0)]
    for visitor in visitors:
        slot = store.first_chain[visitor] if visitor > NO_NAME else NONE
        while slot != NONE:
            if store.chains[slot]["length"]:
                slots.append(np.int32(slot))
            slot = store.chains[slot]["sibling"]
    return np.array(slots, np.int32)
