"""The names of pages."""

import re
from collections.abc import Iterable

import numpy as np
import polars as pl

from streamclust.columns.scan import AMPERSAND, SLASH
from streamclust.columns.strings import Strings
from streamclust.columns.text import joined, only, parameter
from streamclust.sessions.intake.emails import without_emails
from streamclust.sessions.intake.urls import MAX_PAGE_BYTES, Parts, clean_paths
from streamclust.settings.intake import PageSettings


def name_pages(parts: Parts, settings: PageSettings) -> Strings:
    """
    >>> from streamclust.sessions.intake.urls import split_urls
    >>> settings = PageSettings(templates=("/p/{id}",), keep_parameters=("tab",))
    >>> name_pages(split_urls(Strings.of(["/p/7?token=x&tab=2", "/a%20b"])), settings).to_list()
    ['/p/{id}?tab=2', '/a b']
    """
    # Mask e-mail addresses first. Cutting the name or replacing an id could leave half of one.
    paths = masked(parts.path, settings)
    names = clean_paths(parts._replace(path=paths), settings.collapse_ids)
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


def _templated(names: Strings, templates: Iterable[str]) -> Strings:
    named = []
    for template in templates:
        shape = "[^/]+".join(map(pl.escape_regex, re.split(r"\{\w+\}", template.rstrip("/"))))
        named.append(pl.when(pl.first().str.contains(f"^{shape}/?$")).then(pl.lit(template)))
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
