"""The names of pages."""

import re
from collections.abc import Iterable

import numpy as np
import polars as pl

from streamclust.columns.arrays import Bools
from streamclust.columns.scan import AMPERSAND, SLASH
from streamclust.columns.strings import Strings
from streamclust.columns.text import either, has_text, joined, only, parameter
from streamclust.sessions.intake.emails import without_emails
from streamclust.sessions.intake.urls import MAX_PAGE_BYTES, Parts, clean_paths
from streamclust.sessions.patterns import page_spellings
from streamclust.settings.intake import PageSettings

_INDEX_FILE = r"(?i)/(index|default)\.(s?html?|php|aspx?|jsp)$"


def name_pages(parts: Parts, settings: PageSettings, is_caseless: Bools | None = None) -> Strings:
    """The page of each URL. Those that `is_caseless` marks have their path in lower case.

    >>> from streamclust.sessions.intake.urls import split_urls
    >>> settings = PageSettings(templates=("/p/{id}",), keep_parameters=("tab",))
    >>> name_pages(split_urls(Strings.of(["/p/7?token=x&tab=2", "/a%20b"])), settings).to_list()
    ['/p/{id}?tab=2', '/a b']
    """
    # Mask e-mail addresses first. Cutting the name or replacing an id could leave half of one.
    paths = masked(_with_routes(parts) if settings.keep_routes else parts.path, settings)
    names = clean_paths(parts._replace(path=paths), settings.collapse_ids)
    if is_caseless is not None:  # Only now, since a token is known partly by its mix of cases.
        lowered = only(names, is_caseless).to_series().str.to_lowercase()
        names = either(Strings.from_series(lowered), names)
    if settings.merge_slashes:
        names = _without_index(names)
    if settings.templates:
        names = _templated(names, settings.templates)
    if settings.keep_host:
        hosts = Strings.from_series(parts.host.to_series().str.to_lowercase().str.head(255))
        names = joined(only(hosts, names.lengths > 0), "", names)
    if settings.keep_parameters:
        names = joined(names, "?", masked(_kept(parts.query, settings.keep_parameters), settings))
    return names


def masked(names: Strings, settings: PageSettings) -> Strings:
    return without_emails(names) if settings.mask_emails else names


def with_hosts(urls: Strings, hosts: Strings) -> Strings:
    """The URLs, with the record's host before those that begin with a slash."""
    if not len(urls.data):
        return urls
    is_relative = (urls.data.take(urls.start, mode="clip") == SLASH) & (urls.lengths > 0)
    hosts = only(hosts, is_relative)
    schemes = Strings.of(["", "http://"]).take((hosts.lengths > 0).astype(np.int64))
    return joined(joined(schemes, "", hosts), "", urls)


def _with_routes(parts: Parts) -> Strings:
    if not has_text(parts.route):
        return parts.path
    roots = Strings.of(["", "/"]).take((parts.route.lengths > 0).astype(np.int64))
    return joined(either(parts.path, roots), "", parts.route)


def _without_index(names: Strings) -> Strings:
    folders = names.to_series().str.replace(_INDEX_FILE, "/").str.replace_all("//+", "/")
    return Strings.from_series(folders.str.replace(r"(.)/$", "$1"))


def _templated(names: Strings, templates: Iterable[str]) -> Strings:
    named = []
    for template in templates:
        shapes = "|".join(
            "[^/]+".join(map(pl.escape_regex, re.split(r"\{\w+\}", spelling.rstrip("/"))))
            for spelling in page_spellings((template,))
        )
        named.append(pl.when(pl.first().str.contains(f"^({shapes})/?$")).then(pl.lit(template)))
    frame = names.to_series().to_frame().select(pl.coalesce(*named, pl.first()))
    return Strings.from_series(frame.to_series())


def _kept(queries: Strings, names: Iterable[str]) -> Strings:
    kept = Strings.blank(queries.size)
    for name in names:
        values = parameter(queries, name, AMPERSAND)
        found = (values.lengths > 0) & (values.lengths <= MAX_PAGE_BYTES)
        start = np.where(found, values.start - len(name.encode()) - 1, values.end)
        kept = joined(kept, "&", Strings(values.data, start, values.end))
    return kept
