"""Names for interests, as a person would say them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from streamclust.columns.strings import Strings
from streamclust.segments.labelling.folders import Folders

_LONGEST_FOLDER = 40
_SMALL_WORDS = {"a", "an", "and", "at", "by", "for", "in", "of", "on", "or", "the", "to", "with"}
_INITIALS = re.compile("[b-df-hj-np-tv-xz]{2,4}")
_MOST = 0.7
_SECOND_PAGE = 0.5  # A name has a second page if that is viewed this much as often as the first.


def spoken(folder: str) -> str:
    """A folder's name as words.

    >>> spoken("shop+by+brand"), spoken("YouTube"), spoken("sts-71")
    ('Shop by Brand', 'YouTube', 'STS 71')
    """
    words = re.sub(r"[\s+_-]+", " ", folder).split()
    for at, word in enumerate(words):
        if word.islower() and not (at and word in _SMALL_WORDS):
            words[at] = word.upper() if _INITIALS.fullmatch(word) else word.capitalize()
    text = "".join(filter(str.isprintable, " ".join(words)))
    return text if len(text) <= _LONGEST_FOLDER else f"{text[: _LONGEST_FOLDER - 1].rstrip()}…"


def section_titles(trails: Sequence[Sequence[str]], before: Sequence[str]) -> list[str]:
    """A distinct title for each trail of folders. One that had a title `before` keeps it.

    >>> section_titles([["tea"], ["tea", "green"], ["tea", "tea-pots"]], ["Teas", "", ""])
    ['Teas', 'Tea: Green', 'Tea Pots']
    """
    titles = [title if title not in before[:at] else "" for at, title in enumerate(before)]
    for at, trail in enumerate(trails):
        titles[at] = titles[at] or _first_free(_trail_names(trail), titles)
    return titles


def name_interests(
    entries: Sequence[dict[str, Any]], titles: Mapping[int, str], before: Iterable[dict[str, Any]]
) -> None:
    """Give each entry of a profile its section's title, or else a name from its `pages`.

    The second kind is kept from the entries `before`, while it still has the pages named there.
    """
    earlier = {entry["id"]: (entry["name"], entry.get("named_after")) for entry in before}
    for entry in entries:
        name, pages = earlier.get(entry["id"], ("", None))
        if entry["id"] in titles:
            name, pages = titles[entry["id"]], []
        elif not pages or not {page["page"] for page in entry["pages"]}.issuperset(pages):
            name, pages = "", []
        entry.update(name=name, named_after=pages)
    folders = [_main_folder(entry["pages"]) for entry in entries]
    for entry, folder in zip(entries, folders, strict=True):
        if not entry["name"]:
            options = _page_names(entry["pages"])
            if folder and sum(it is not None and it[0] == folder[0] for it in folders) == 1:
                options = {folder[0]: [folder[1]]} | options
            options = {} if entry["id"] in titles else options
            taken = [other["name"] for other in entries]
            name = _first_free([*options, f"Interest {entry['id']}"], taken)
            entry.update(name=name, named_after=options.get(name, []))


def _trail_names(trail: Sequence[str]) -> list[str]:
    """The last folder with the one above it, unless it repeats that, and then with more of them."""
    words = [*map(spoken, trail)]
    is_clear = len(words) == 1 or words[-2].lower() in words[-1].lower()
    return [": ".join(words[-length:]) for length in range(2 - is_clear, len(words) + 1)]


def _trails(pages: Sequence[dict[str, Any]]) -> Iterator[tuple[list[str], dict[str, Any]]]:
    """The folders of each page that not everyone passes, with the page's entry."""
    folders = Folders.of(Strings.of(entry["page"] for entry in pages))
    for row, (entry, depth) in enumerate(zip(pages, folders.depths.tolist(), strict=True)):
        if not folders.is_common[row]:
            trail = [folders.spelling(row, at) for at in range(depth)]
            # A page that is known only by its number is called by all of its path.
            yield trail or [entry["page"].replace("/", " ")], entry


def _main_folder(pages: Sequence[dict[str, Any]]) -> tuple[str, str] | None:
    """The name of the deepest folder that holds most of a group's pages, and the first of those."""
    under = defaultdict(list)
    for trail, entry in _trails(pages):
        for depth in range(1, len(trail) + 1):
            under[tuple(trail[:depth])].append(entry)
    most = _MOST * sum(entry["share"] for entry in pages)
    for folders, inside in sorted(under.items(), key=lambda pair: -len(pair[0])):
        if len(inside) > 1 and sum(entry["share"] for entry in inside) >= most:
            return spoken(folders[-1]), inside[0]["page"]
    return None


def _page_names(pages: Sequence[dict[str, Any]]) -> dict[str, list[str]]:
    """Names for a group of pages, the best first, each with the pages that it tells of."""
    trails = [*_trails(pages)]
    if not trails:
        return {}
    (trail, first), *others = trails
    name = _trail_names(trail)[0]
    others = [(it, entry) for it, entry in others if spoken(it[-1]) != spoken(trail[-1])]
    pairs = [
        (f"{name} and {spoken(trail[-1])}", [first["page"], entry["page"]])
        for trail, entry in others
    ]
    has_second = bool(others) and others[0][1]["share"] >= _SECOND_PAGE * first["share"]
    pairs.insert(has_second, (name, [first["page"]]))
    return dict(pairs)


def _first_free(names: Sequence[str], taken: Sequence[str]) -> str:
    def options() -> Iterator[str]:
        yield from names
        yield from (f"{names[0]} ({number})" for number in count(2))

    return next(name for name in options() if name and name not in taken)
