"""The page's rows of segments and interests, with those that convert best first."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from streamclust.report.charts import Json, colours
from streamclust.report.wording import amount, count, counted, money, percent, sentence

type Verdict = Literal["best", "above", "rarely", ""]

_RARELY = 0.25  # A group rarely converts if its rate is under this share of the site's.
_LEAST_CONVERTED = 5  # With fewer, an interval is too rough to call a group good by.
_LABELS = {
    "share": "Share of visits",
    "views": "Pages a visit",
    "conversion": "Converts",
    "value": "Value per visit",
}
_NOTHING = "\N{EN DASH}"
_MIX_SHOWN = 4
_LEAST_TREND = 2  # In points of share.


class Cell(NamedTuple):
    """One figure of a row."""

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
    ranked = sorted(current, key=lambda it: (measure(it), _progress(it)), reverse=True)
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
        for place, group in enumerate(ranked + others)
    ]


def columns(description: Json) -> list[str]:
    """The labels of each row's cells."""
    return [_LABELS[measure] for measure in _measures(description)]


def headline(segments: Sequence[Row], description: Json) -> list[str]:
    """Who converts and who doesn't, a sentence for each, as far as the figures are sure."""
    visits, converted, said = description["sessions"], description["totals"]["converted"], []
    if above := [row for row in segments if row.verdict in ("best", "above")]:
        names = " and ".join(f"“{row.name}”" for row in above)
        subject = names if len(above) < 3 else counted(len(above), "segment")
        share = sum(row.group["sessions"] for row in above) / visits
        won = sum(row.group["totals"]["converted"] for row in above) / converted
        verb = "brings" if len(above) == 1 else "bring"
        said.append(
            f"{subject} {verb} {percent(won)} of conversions from {percent(share)} of visits."
        )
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
    """ "rose" or "fell" if this figure changed by more than chance, and else nothing."""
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
    below = [label for label, it in rates.items() if it["high"] < site["rate"]]
    rarely = [label for label in below if rates[label]["rate"] < _RARELY * site["rate"]]
    proven = (it["id"] for it in groups if it["totals"]["converted"] >= _LEAST_CONVERTED)
    above = [label for label in proven if rates[label]["low"] > site["high"]]
    verdicts: dict[int, Verdict] = dict.fromkeys(rarely, "rarely")
    for place, label in enumerate(sorted(above, key=lambda it: -rates[it]["low"])):
        verdicts[label] = "above" if place else "best"
    return verdicts


def _progress(group: Json) -> list[float]:
    """The shares of its visits that reached each step of the funnel, from the last to the first."""
    funnel = group["funnel"] or {"reached": []}
    return [reached / max(funnel["sessions"], 1) for reached in reversed(funnel["reached"])]


def _measures(description: Json) -> list[str]:
    """Those that the input can give."""
    if not description["has_outcome"]:
        return ["share", "views"]
    return ["share", "conversion", *["value"] * bool(description["totals"]["value"])]


def _cells(group: Json, kind: str, description: Json) -> Iterator[Cell]:
    earlier, currency = _earlier(group, kind, description["previous"]), description["currency"]
    for measure in _measures(description):
        value, note = _written(group, measure, currency)
        before = _written(earlier, measure, currency)[0] if earlier else ""
        if before == _NOTHING or before == value == percent(0):
            before = ""
        if measure == "share" and not description["previous"]:
            note += _trend(group["trend"])
        yield Cell(value, note, before, change_in(description, kind, group["id"], measure))


def _earlier(group: Json, kind: str, previous: Json | None) -> Json | None:
    """The same group in the period before, if it had visits then."""
    listed = [*previous[f"{kind}s"], previous["unassigned"] | {"id": None}] if previous else []
    return next((it for it in listed if it["id"] == group["id"] and it["sessions"]), None)


def _written(group: Json, measure: str, currency: str) -> tuple[str, str]:
    """A measure's value, and the total that it comes from."""
    visits, totals = group["sessions"], group["totals"]
    match measure:
        case "share":
            return percent(group["share"]), counted(visits, "visit")
        case "views" if visits:
            return amount(totals["views"] / visits), counted(totals["views"], "view")
        case "conversion" if visits:
            return percent(totals["converted"] / visits), f"{count(totals['converted'])} converted"
        case "value" if value := totals["value"]:
            return money(value / visits, currency), f"{money(value, currency)} in all"
    return _NOTHING, ""


def _trend(change: float) -> str:
    points = round(100 * abs(change))
    return "" if points < _LEAST_TREND else f", {'growing' if change > 0 else 'shrinking'}"
