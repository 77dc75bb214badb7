"""The page's rows of segments and interests, with those that convert best first."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from streamclust.report.charts import Json, colours
from streamclust.report.wording import amount, count, counted, money, percent, sentence

type Verdict = Literal["best", "above", "rarely", ""]

_RARELY = 0.25  # A group rarely converts if its rate is surely under this share of the site's.
_MIX_SHOWN = 4
_LEAST_TREND = 2  # In points of share.


class Cell(NamedTuple):
    """One figure of a row."""

    label: str
    value: str
    note: str = ""
    before: str = ""  # The value in the period before.
    change: str = ""  # "rose" or "fell", if it did so by more than chance.


class Row(NamedTuple):
    id: int | None
    name: str
    colour: str
    is_current: bool  # Whether the Model has it, so that it can be renamed and has a profile.
    verdict: Verdict
    cells: list[Cell]
    bar: float  # From 0 to 1: its conversion rate against the best, or else its size.
    group: Json


def rows(description: Json, kind: str) -> list[Row]:
    """The Model's groups of this kind, and then any that the period's other visits are in."""
    current, measure = description[f"{kind}s"], _rate if description["has_outcome"] else _share
    others = [it | {"name": f"former {kind}"} for it in description[f"ended_{kind}s"]]
    if kind == "segment" and description["unassigned"]["sessions"]:
        others.append(description["unassigned"] | {"id": None, "name": "no segment"})
    verdicts = _verdicts(current, description["site"]["conversion"])
    palette = colours([it["id"] for it in current]) if kind == "segment" else {}
    longest = max(map(measure, current + others), default=0) or 1
    return [
        Row(
            group["id"],
            sentence(group["name"]),
            palette.get(group["id"], "none"),
            place < len(current),
            verdicts.get(group["id"], ""),
            [*_cells(group, kind, description)],
            measure(group) / longest,
            group,
        )
        for place, group in enumerate(sorted(current, key=measure, reverse=True) + others)
    ]


def headline(segments: Sequence[Row], description: Json) -> list[str]:
    """Who converts and who doesn't, a sentence for each, as far as the figures are sure."""
    visits, converted, said = description["sessions"], description["totals"]["converted"], []
    if above := [row for row in segments if row.verdict in ("best", "above")]:
        names = " and ".join(f"“{row.name}”" for row in above)
        subject = names if len(above) < 3 else counted(len(above), "segment")
        share = sum(row.group["sessions"] for row in above) / visits
        won = sum(row.group["totals"]["converted"] for row in above) / converted
        verb = "brings" if len(above) == 1 else "bring"
        said.append(f"{subject} {verb} {percent(won)} of conversions from {percent(share)} of visits.")
    if rarely := [row for row in segments if row.verdict == "rarely"]:
        share = sum(row.group["sessions"] for row in rarely) / visits
        verb = "converts" if len(rarely) == 1 else "convert"
        subject = f"“{rarely[0].name}”" if len(rarely) == 1 else counted(len(rarely), "segment")
        said.append(f"{subject}, with {percent(share)} of visits, rarely or never {verb}.")
    return said


def mix(interest: Json, description: Json) -> list[tuple[str, str]]:
    """The segments that most of an interest's visits are in, each with its share of them."""
    table, visits = description["crosstab"], interest["sessions"]
    column = table["interests"].index(interest["id"])
    counts = [row[column] for row in table["sessions"]]
    named = zip((it["name"] for it in description["segments"]), counts, strict=True)
    most = [it for it in sorted(named, key=lambda it: -it[1])[:_MIX_SHOWN] if it[1]]
    if rest := visits - sum(sessions for _, sessions in most):
        most.append(("other ways", rest))
    return [(sentence(name), percent(sessions / visits)) for name, sessions in most]


def change_in(description: Json, kind: str, label: int | None, measure: str) -> str:
    """"rose" or "fell" if this figure changed by more than chance, and else nothing."""
    for change in description["changes"]:
        if change["id"] == label and change["kind"] == kind and change["measure"] == measure:
            return "rose" if change["now"] > change["before"] else "fell"
    return ""


def _rate(group: Json) -> float:
    return float(group["conversion"]["rate"]) if group["conversion"] else 0


def _share(group: Json) -> float:
    return float(group["share"])


def _verdicts(groups: Sequence[Json], site: Json | None) -> dict[int, Verdict]:
    """They go by the intervals, so that a few lucky visits don't make a group the best."""
    if not site:
        return {}
    rates = {it["id"]: it["conversion"] for it in groups if it["conversion"]}
    rarely = [label for label, it in rates.items() if it["high"] < _RARELY * site["rate"]]
    above = [label for label, it in rates.items() if it["low"] > site["high"]]
    verdicts: dict[int, Verdict] = dict.fromkeys(rarely, "rarely")
    for place, label in enumerate(sorted(above, key=lambda it: -rates[it]["low"])):
        verdicts[label] = "above" if place else "best"
    return verdicts


def _cells(group: Json, kind: str, description: Json) -> Iterator[Cell]:
    earlier = _earlier(group, kind, description["previous"])
    before = _values(earlier, description) if earlier else {}
    for measure, (label, value, note) in _values(group, description).items():
        was = before[measure][1] if measure in before else ""
        if measure == "share" and not description["previous"]:
            note += _trend(group["trend"])
        yield Cell(label, value, note, was, change_in(description, kind, group["id"], measure))


def _earlier(group: Json, kind: str, previous: Json | None) -> Json | None:
    """The same group in the period before, if it had visits then."""
    listed = [*previous[f"{kind}s"], previous["unassigned"] | {"id": None}] if previous else []
    return next((it for it in listed if it["id"] == group["id"] and it["sessions"]), None)


def _values(group: Json, description: Json) -> dict[str, tuple[str, str, str]]:
    """The label, value and note of each measure that the input can give."""
    visits, totals = group["sessions"], group["totals"]
    found = {"share": ("Share of visits", percent(group["share"]), counted(visits, "visit"))}
    if not visits:
        return found
    if not description["has_outcome"]:
        views = totals["views"]
        return found | {"views": ("Pages a visit", amount(views / visits), counted(views, "view"))}
    converted = totals["converted"]
    found["conversion"] = "Converts", percent(converted / visits), f"{count(converted)} converted"
    if description["totals"]["value"]:
        value, currency = totals["value"], description["currency"]
        mean, total = money(value / visits, currency), f"{money(value, currency)} in all"
        found["value"] = ("Value per visit", mean, total) if value else ("Value per visit", "None", "")
    return found


def _trend(change: float) -> str:
    points = round(100 * abs(change))
    return "" if points < _LEAST_TREND else f", {'growing' if change > 0 else 'shrinking'}"
