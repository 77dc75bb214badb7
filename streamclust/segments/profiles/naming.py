"""Names that say how a segment or an interest differs from the rest of the site."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

_MOST = 0.7
_LONGEST_PAGE = 40


def interest_name(pages: Sequence[dict[str, Any]]) -> str:
    """The folder of its distinguishing pages if it is mostly about one, or else the first page.

    >>> interest_name([{"page": "/tea/green/1", "share": 0.3}, {"page": "/tea/2", "share": 0.2}])
    '/tea/*'
    """
    if not pages:
        return "other pages"
    first, *rest = pages
    reach = sum(entry["share"] for entry in rest)
    if first["share"] < _MOST * (first["share"] + reach) and (folder := _common_folder(pages)):
        return folder
    if reach > first["share"] / 2 and (folder := _common_folder(rest)):
        return f"{folder} and {_shortened(first['page'])}"
    return _shortened(first["page"])


def _common_folder(pages: Sequence[dict[str, Any]]) -> str | None:
    shares: Counter[str] = Counter()
    for entry in pages:
        parts = entry["page"].split("/")
        shares.update({"/".join(parts[:end]): entry["share"] for end in range(2, len(parts))})
    most = _MOST * sum(entry["share"] for entry in pages)
    folders = [folder for folder, share in shares.items() if share >= most and folder.strip("/")]
    return f"{_shortened(max(folders, key=len))}/*" if folders else None


def distinguish_interests(entries: Sequence[dict[str, Any]]) -> None:
    """Add to equal names a page of each interest's own, or else the id."""
    for twins in _twins(entries):
        taken: set[str] = set()
        for entry in twins:
            folder = entry["name"].removesuffix("*")
            hints = [_shortened(page["page"].removeprefix(folder)) for page in entry["pages"]]
            hint = next((hint for hint in hints if hint and hint not in taken), str(entry["id"]))
            taken.add(hint)
            entry["name"] += f" ({hint})"


def _twins(entries: Sequence[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    by_name = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry["id"]):
        by_name[entry["name"]].append(entry)
    return [twins for twins in by_name.values() if len(twins) > 1]


def _shortened(page: str) -> str:
    return page if len(page) <= _LONGEST_PAGE else f"…{page[1 - _LONGEST_PAGE :]}"
