"""Says in plain words how a period differs from the one before it."""

from collections.abc import Sequence

from streamclust.report.charts import Json
from streamclust.report.wording import amount, count, counted, money, sentence

_MOST_TOLD = 3
_SUBJECTS = {
    "sessions": "visits a day",
    "bounce_rate": "the bounce rate",
    "conversion": "the conversion rate",
    "value": "the value per visit",
    "share": "the share",
}


def comparison_text(description: Json, redrawn: Sequence[str] = ()) -> str:
    """`redrawn` are the kinds of label that don't mean the same in both periods."""
    if not description["sessions"]:
        return "There are no visits in this period."
    days, previous, changes = (description[key] for key in ("range", "previous", "changes"))
    before = "the day before" if days["days"] == 1 else f"the {count(days['days'])} days before"
    if not previous:
        return f"There are no visits from {before} to compare with."
    # The site's own figures come first, since a change in them shows in many of its parts.
    ranked = sorted(changes, key=lambda change: change["kind"] != "site")
    told = [_told(change, description) for change in ranked[:_MOST_TOLD]]
    if more := len(changes) - len(told):
        told.append(f"{counted(more, 'other figure')} changed")
    said = [f"Against {before}, {_listed(told) or 'nothing changed by more than chance'}."]
    periods = {"this period": days, "the period before": previous["range"]}
    if partial := [name for name, it in periods.items() if not it["is_whole"]]:
        verb = "is" if len(partial) == 1 else "are"
        said.append(f"{sentence(_listed(partial))} {verb} incomplete, so only rates are compared.")
    if redrawn:
        kinds = _listed([f"{kind}s" for kind in redrawn])
        said.append(f"The {kinds} were redrawn meanwhile, so they are not compared.")
    return " ".join(said)


def _told(change: Json, description: Json) -> str:
    kind, label, measure = change["kind"], change["id"], change["measure"]
    if kind == "step":
        step = description["funnel"]["steps"][label]["label"]
        subject = f"the share that went on to “{step}”"
    elif kind == "site":
        subject = _SUBJECTS[measure]
    else:
        name = next(it["name"] for it in description[f"{kind}s"] if it["id"] == label)
        subject = f"{_SUBJECTS[measure]} of the {kind} “{name}”"
    before, now = (_figure(change, key, description["currency"]) for key in ("before", "now"))
    verb = "rose" if change["now"] > change["before"] else "fell"
    return f"{subject} {verb} from {before} to {now}"


def _figure(change: Json, key: str, currency: str) -> str:
    if change["measure"] == "value":
        return money(change[key], currency)
    if change["measure"] == "sessions":
        return amount(change[key])
    # Fewer digits could hide the least change that is told.
    return f"{change[key]:.1%}" if change["before"] >= 0.03 else f"{change[key]:.2%}"


def _listed(parts: Sequence[str]) -> str:
    """
    >>> _listed(["a"]), _listed(["a", "b"]), _listed(["a", "b", "c"])
    ('a', 'a and b', 'a, b, and c')
    """
    return " and ".join(parts) if len(parts) < 3 else f"{', '.join(parts[:-1])}, and {parts[-1]}"
