"""The site's totals, and which visits they cover, as both the page and the terminal say them."""

from collections import Counter
from typing import NamedTuple

from streamclust.report.charts import Json
from streamclust.report.wording import action_text, amount, count, counted, money, percent, span
from streamclust.segments.labelling.wording import ACTION


class Figure(NamedTuple):
    label: str
    value: str
    note: str = ""
    measure: str = ""  # Its name among the `changes`, if it is compared with the period before.


def site_figures(description: Json) -> list[Figure]:
    """What a site's owner checks first. A stored Model may have no totals until its next refit."""
    visits, totals = description["sessions"], description.get("totals")
    figures = [Figure("Visits", count(visits), measure="sessions")]
    if not (visits and totals):
        return figures
    views, bounces, converted = totals["views"], totals["bounces"], totals["converted"]
    figures += [
        Figure("Page views", count(views), f"{amount(views / visits)} a visit"),
        Figure("Bounce rate", percent(bounces / visits), counted(bounces, "visit"), "bounce_rate"),
    ]
    if description["has_outcome"]:
        # The outcome may be a sign-up or the like. Only money shows that it is a purchase.
        label = "Purchases" if totals["value"] else "Conversions"
        figures.append(Figure(label, count(converted), f"{percent(converted / visits)} of visits"))
    if value := totals["value"]:
        currency = description.get("currency", "")
        mean = money(value / visits, currency)
        figures.append(Figure("Revenue", money(value, currency), f"{mean} a visit"))
    if totals["devices"]["unknown"] < visits:
        devices = Counter(totals["devices"]).most_common()
        shares = {device: percent(sessions / visits) for device, sessions in devices if sessions}
        others = (f"{share} {device}" for device, share in shares.items() if device != "mobile")
        figures.append(Figure("Mobile", shares.get("mobile", "0%"), ", ".join(others)))
    return figures


def earlier_values(description: Json) -> dict[str, str]:
    """The `site_figures` of the period before, by their labels."""
    if not (previous := description["previous"]):
        return {}
    return {it.label: it.value for it in site_figures({**description, **previous})}


def coverage(description: Json) -> str:
    """A sentence or two on which visits the figures of a description are of."""
    if "uncounted_sessions" not in description:
        return f"These figures cover {retained_visits(description)}."
    visits = counted(description["sessions"], "visit") + _during(description["period"])
    if description.get("query"):  # A period was chosen, so they are not all of the source's.
        return f"These figures cover {visits}."
    if uncounted := description["uncounted_sessions"]:
        return (
            f"These figures cover {visits}. They leave out {counted(uncounted, 'more visit')} "
            "in the sessions file, for which earlier runs kept no totals."
        )
    return f"These figures cover {description['source']}: {visits}."


def told_apart_by(description: Json) -> str:
    """A sentence or two on the features that the segments rest on, the actions first."""
    actions, others = [], []
    for feature in description["features"]:
        if feature["feature"].startswith(ACTION):
            actions.append(action_text(feature["feature"].removeprefix(ACTION)))
        else:
            others.append(feature["label"])
    if not actions:
        return f"Segments are told apart by {', '.join(others)}, and by no named action."
    also = f" They also differ in {', '.join(others)}." if others else ""
    return f"Segments are told apart by these actions: {', '.join(actions)}.{also}"


def retained_visits(description: Json) -> str:
    """The visits from which the pages, paths and map come, whatever the other figures cover."""
    visits, period = _retained(description)
    return f"the {counted(visits, 'visit')} that the Model last learnt from{_during(period)}"


def has_two_periods(description: Json) -> bool:
    """Whether the `retained_visits` are others than those that the figures cover."""
    return _retained(description) != (description["sessions"], description.get("period"))


def _retained(description: Json) -> tuple[int, Json | None]:
    prefix = "profiled_" if "profiled_sessions" in description else ""
    return description[f"{prefix}sessions"], description.get(f"{prefix}period")


def _during(period: Json | None) -> str:
    return f" ({span(period['start'], period['end'])} UTC)" if period else ""
