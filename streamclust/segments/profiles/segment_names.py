"""Says a segment's meaning in words."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import ceil, inf
from typing import Any

from streamclust.segments.labelling.wording import ACTION, ADDED_TO_CART, wording_of
from streamclust.segments.profiles.meanings import ANY, Claim, Meaning

_FEW_BUY = 0.05
_COUNTED = {"pages": "page", "distinct_pages": "different page"}
_TIMED = {"dwell": "a page", "duration": "in all"}
_REVISITS = "revisits/pages"
_NONE_AND_SOME = {
    _REVISITS: ("no revisits", "revisits pages"),
    "frequency": ("first visit", "returning"),
    "past_value": ("no past value", "with past value"),
}


def name_segments(entries: Sequence[dict[str, Any]], meanings: Mapping[int, Meaning]) -> None:
    """Fill in the `name` of each segment in a profile that has a meaning. No two are equal."""
    rates = [entry["conversion"]["rate"] if entry["conversion"] else 0 for entry in entries]
    for entry, rate in zip(entries, rates, strict=True):
        if entry["id"] in meanings:
            entry["name"] = segment_name(meanings[entry["id"]], rate < _FEW_BUY * max(rates))
    uses = Counter(entry["name"] for entry in entries)
    for entry in entries:
        entry["name"] += f" ({entry['id']})" * (uses[entry["name"]] > 1)


def segment_name(meaning: Meaning, few_buy: bool) -> str:
    """
    >>> segment_name((Claim("dwell", 60), Claim("pages", high=3)), few_buy=True)
    '1-2 pages, over 1 min a page'
    >>> segment_name((Claim("event:add_to_cart", ANY), Claim("event:search", high=ANY)), True)
    'Left a cart'
    >>> lacks = Claim("event:add_to_cart", high=ANY), Claim("event:search", high=ANY)
    >>> segment_name((*lacks, Claim("pages", 3)), few_buy=True)
    'Just looked, 3+ pages'
    """
    actions = [claim for claim in meaning if claim.trait.startswith(ACTION)]
    deeds = [wording_of(claim.trait).high for claim in actions if claim.low]
    if few_buy:
        deeds = ["left a cart" if deed == ADDED_TO_CART else deed for deed in deeds]
    others = sorted(set(meaning) - set(actions), key=lambda it: (it.trait != "pages", it.trait))
    lead = " and ".join(deeds) or ("just looked" if len(actions) > bool(others) else "")
    name = ", ".join(filter(None, [lead, *map(_phrase, others)])) or "ordinary visits"
    return name[0].upper() + name[1:]


def _phrase(claim: Claim) -> str:
    trait, low, high = claim
    wording = wording_of(trait)
    if trait in _COUNTED:
        return _pages(low, high, _COUNTED[trait])
    if trait in _TIMED:
        return f"{_time(low, high)} {_TIMED[trait]}"
    # A first visit counts as 30 days since the last, so no number would be true of `recency`.
    if wording.choice_of or trait == "recency":
        return wording.high if high == inf else wording.low
    # "Many" and "few" would be false of some bounds, and would not tell two segments apart.
    noun, scale, unit = ("revisits", 100, "%") if trait == _REVISITS else (wording.label, 1, "")
    none, some = _NONE_AND_SOME.get(trait, (f"no {noun}", f"with {noun}"))
    if high <= ANY:
        return none
    if low <= ANY and high == inf:
        return some
    least, below = (f"{bound * scale:g}{unit}" for bound in (low, high))
    if high == inf:
        return f"{least}+ {noun}"
    if low > ANY:
        return f"{least} to under {below} {noun}"
    return f"{'some but ' * bool(low)}under {below} {noun}"


def _pages(low: float, high: float, noun: str) -> str:
    if high <= 1:
        return "no pages"
    least = max(ceil(low), 1)
    if high == inf:
        return f"{least}+ {noun}s"
    most = ceil(high) - 1
    return f"{least}-{most} {noun}s" if most > least else f"{least} {noun}{'s' * (least != 1)}"


def _time(low: float, high: float) -> str:
    if high == inf:
        return f"over {_seconds(low)}"
    return f"{_seconds(low)} to {_seconds(high)}" if low >= 1 else f"under {_seconds(high)}"


def _seconds(seconds: float) -> str:
    return f"{seconds // 60:g} min" if seconds >= 60 else f"{ceil(seconds)} s"
