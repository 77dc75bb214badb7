"""The settings that would mend what `inspect` saw, and the config that has them."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import polars as pl

from streamclust.cli.survey import Survey
from streamclust.formats.catalog.usual import Kind, bare_name
from streamclust.report.wording import counted
from streamclust.runner.checks.names import looks_automatic, looks_like_a_view, looks_like_an_order
from streamclust.sessions.intake.channels import site_of
from streamclust.settings.input import InputSettings

_MAX_NAMES = 10  # In one suggestion.
_TEMPLATE_PAGES = 20  # So many pages that differ only in a number are worth a template.
_MAX_TEMPLATES = 5
_OWN_PAGES = 2  # A referrer must name so many of the site's pages to be taken for the site.


class Suggestion(NamedTuple):
    key: tuple[str, ...]  # The parts of the setting's dotted name.
    value: bool | list[str]
    reason: str


def suggest(survey: Survey) -> list[Suggestion]:
    merged = list(_merged_spellings(survey))
    merges_slashes = any(each.key[-1] == "merge_slashes" for each in merged)
    rules = _respelt_rules(survey, merges_slashes)
    return [*merged, *_own_hosts(survey), *_event_kinds(survey), *rules]


def _merged_spellings(survey: Survey) -> Iterator[Suggestion]:
    """Each setting is suggested if there are fewer pages with both than with only the other."""
    respelt = [survey.respelt[page] for page in survey.pages]
    fewest = len({each.both for each in respelt})
    for name, others, difference in (
        ("ignore_case", {each.merge_slashes for each in respelt}, "in letter case"),
        ("merge_slashes", {each.ignore_case for each in respelt}, "by a slash or an index file"),
    ):
        if len(others) > fewest and name not in survey.settings.pages.model_fields_set:
            fewer = counted(len(others) - fewest, "page")
            reason = f"It leaves {fewer} fewer, by merging names that differ only {difference}."
            yield Suggestion(("pages", name), True, reason)


def _own_hosts(survey: Survey) -> Iterator[Suggestion]:
    given = survey.settings.pages.own_hosts
    known = set(map(site_of, given))
    sites = [site for site in survey.referrers if site not in known and _is_own(site, survey)]
    if sites := sites[:_MAX_NAMES]:
        links = counted(sum(survey.referrers[site].total() for site in sites), "event")
        reason = f"It looks like your own site, but counts as a referral on {links}."
        yield Suggestion(("pages", "own_hosts"), [*given, *sites], reason)


def _is_own(site: str, survey: Survey) -> bool:
    """Whether records are on that site too, or it refers mostly from pages that are viewed here."""
    # Every site has a home page, and browsers tell another site no more of a referrer than that.
    named = {page: count for page, count in survey.referrers[site].items() if page != "/"}
    ours = [count for page, count in named.items() if page in survey.pages]
    return site in survey.sites or (len(ours) >= _OWN_PAGES and 2 * sum(ours) > sum(named.values()))


def _event_kinds(survey: Survey) -> Iterator[Suggestion]:
    events, kinds = survey.settings.events, {kind for _, kind in survey.events}
    views = []
    if Kind.VIEW not in kinds and (views := _names(survey, looks_like_a_view, Kind.AUTOMATIC)):
        reason = "No event is a page view, and these names look like one."
        views = views[:_MAX_NAMES]
        yield Suggestion(
            ("pages", "view_events"), [*survey.settings.pages.view_events, *views], reason
        )
    if automatic := [name for name in _names(survey, looks_automatic) if name not in views]:
        reason = "A tracker seems to send these by itself. As actions, they hide bounces."
        yield Suggestion(
            ("events", "automatic"), [*events.automatic, *automatic[:_MAX_NAMES]], reason
        )
    has_outcome = survey.settings.features.has_outcome or Kind.ORDER in kinds
    if not has_outcome and (orders := _names(survey, looks_like_an_order)):
        # Two names may be steps of one order, and would add its value twice.
        best = max(orders, key=survey.with_value.__contains__)
        reason = "There is no outcome, and this name looks like an order."
        yield Suggestion(("events", "orders"), [*events.orders, best], reason)


def _names(survey: Survey, looks_right: Callable[[str], bool], *more: Kind) -> list[str]:
    """The actions that look right, the commonest first, but none whose kind the user has set."""
    events = survey.settings.events
    settled = set(map(bare_name, (*events.actions, *events.automatic)))
    names = (
        name
        for (name, kind), _ in survey.events.most_common()
        if kind in (Kind.ACTION, *more) and looks_right(name) and bare_name(name) not in settled
    )
    # In a setting, a star would stand for any text.
    return [name for name in dict.fromkeys(names) if "*" not in name]


def _respelt_rules(survey: Survey, merges_slashes: bool) -> Iterator[Suggestion]:
    """The counters and the outcome, with their names as they will be under the new config."""
    features = survey.settings.features
    rules = {f"features.counters.{name}": rule for name, rule in features.counters.items()}
    respelt = {each.setting: each.respelt for each in survey.checks.findings(is_complete=True)}
    for setting, rule in (rules | {"features.outcome": features.outcome}).items():
        for field, given in rule:
            names = respelt.get(setting, {}).get(field, given)
            if field == "page" and merges_slashes:
                pages = survey.respelt
                names = tuple(pages[it].merge_slashes if it in pages else it for it in names)
            if names != given:
                key = (*setting.split(".", 2), field)
                yield Suggestion(key, list(dict.fromkeys(names)), "Only this spelling will match.")


def starting_config(survey: Survey, suggestions: Sequence[Suggestion]) -> str:
    """TOML with the settings that were given and the suggestions. The comments are options."""
    settings = survey.settings.model_copy(update={"input": survey.input})
    tables: dict[str, dict[str, Any]] = {
        name: getattr(settings, name).model_dump(mode="json", exclude_defaults=True)
        for name in ("input", "pages", "events", "filters", "features")
    }
    tables["input"].pop("schema_registry", None)  # It may hold a password.
    for (*path, name), value, _ in suggestions:
        table: dict[str, Any] = tables
        for part in path:
            table = table[part]
        table[name] = value
    options: dict[str, dict[str, Any]] = {
        "input": {
            # Without `auto`, a record that lacks the visitor's field would be rejected.
            role: ", ".join([*names, *["auto"] * (role == "visitor")])
            for role, names in survey.fields.items()
            if role in InputSettings.model_fields
        },
        "pages": {"keep_parameters": []},
        "filters": {"exclude": ["/admin/*"]},
    }
    if templates := _templates(survey, tables["pages"].get("merge_slashes", False)):
        options["pages"] = {"templates": templates} | options["pages"]
    sections = []
    for name, table in tables.items():
        unset = {key: value for key, value in options.get(name, {}).items() if key not in table}
        if table or name in options:
            comments = (f"# {line}" for line in _pairs(unset))
            sections.append("\n".join([f"[{name}]", *_pairs(table), *comments]))
    return "\n\n".join(sections)


def _templates(survey: Survey, merges_slashes: bool) -> list[str]:
    names = (survey.respelt[it].merge_slashes if merges_slashes else it for it in survey.pages)
    pages = pl.Series(list(dict.fromkeys(names)), dtype=pl.String)
    shapes = Counter(pages.str.replace_all(r"\d+", "{id}"))
    common = [shape for shape, count in shapes.most_common() if count >= _TEMPLATE_PAGES]
    valid = [shape for shape in common if re.fullmatch(r"/(?:[^{}]|\{id\})*", shape)]
    return valid[:_MAX_TEMPLATES]


def _pairs(table: dict[str, Any]) -> list[str]:
    return [
        f"{key if re.fullmatch(r'[\w-]+', key, re.ASCII) else toml(key)} = {toml(value)}"
        for key, value in table.items()
    ]


def toml(value: object) -> str:
    """JSON's strings and arrays are also TOML's, if whatever can't be printed is escaped.

    >>> print(toml({"a b": {"on": True, "names": ["é"]}}))
    {"a b" = {on = true, names = ["é"]}}
    """
    if isinstance(value, dict):
        return "{" + ", ".join(_pairs(value)) + "}"
    text = json.dumps(value, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)
