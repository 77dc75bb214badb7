"""Names that say how a segment or an interest differs from the rest of the site."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from streamclust.segments.traits import Wording

NOTABLE_EFFECT = 0.4  # Standard deviations.
_PHRASES = 3
_LONGEST_PAGE = 40


def segment_name(effects: Sequence[float], wordings: Sequence[Wording]) -> str:
    """
    >>> pages, cart = Wording("", "", "many pages", ""), Wording("", "", "", "no cart")
    >>> segment_name([0.6, -1.5], [pages, cart])
    'no cart, many pages'
    """
    ranked = sorted(zip(effects, wordings, strict=True), key=lambda pair: -abs(pair[0]))
    phrases = [
        wording.high if effect > 0 else wording.low
        for effect, wording in ranked
        if abs(effect) >= NOTABLE_EFFECT
    ]
    return ", ".join(phrases[:_PHRASES]) or "ordinary visits"


def interest_name(pages: Sequence[dict[str, Any]]) -> str:
    """The folder of its distinguishing pages if it is mostly about one, or else the first page.

    >>> interest_name([{"page": "/tea/green/1", "share": 0.3}, {"page": "/tea/2", "share": 0.2}])
    '/tea/*'
    """
    if not pages:
        return "other pages"
    shares: Counter[str] = Counter()
    for entry in pages:
        parts = entry["page"].split("/")
        shares.update({"/".join(parts[:end]): entry["share"] for end in range(2, len(parts))})
    most = 0.7 * sum(entry["share"] for entry in pages)
    folders = [folder for folder, share in shares.items() if share >= most and folder.strip("/")]
    if folders and pages[0]["share"] < most:
        return f"{_shortened(max(folders, key=len))}/*"
    return _shortened(pages[0]["page"])


def make_distinct(entries: Sequence[dict[str, Any]]) -> None:
    """Tell equal names apart: segments by degree, interests by a page, or else either by id."""
    repeats = Counter(entry["name"] for entry in entries)
    taken: set[str] = set()
    for entry in sorted(entries, key=lambda entry: entry["id"]):
        name = entry["name"]
        if "defining" in entry:
            hints = [_degree(trait) for trait in entry["defining"]]
        else:
            pages = [page["page"] for page in entry["pages"] if page["page"] != name]
            hints = [_shortened(page.rstrip("/").rpartition("/")[2]) for page in pages]
        options = [f"{name} ({hint})" for hint in (*hints, str(entry["id"])) if hint]
        if repeats[name] == 1 or "defining" not in entry:
            options.insert(0, name)
        entry["name"] = next(option for option in options if option not in taken)
        taken.add(entry["name"])


def _degree(trait: dict[str, Any]) -> str:
    value = float(f"{trait['value'] * (100 if trait['unit'] == '%' else 1):.2g}")
    return f"{trait['label']}: {value:g}{trait['unit']}"


def _shortened(page: str) -> str:
    return page if len(page) <= _LONGEST_PAGE else f"…{page[1 - _LONGEST_PAGE :]}"
