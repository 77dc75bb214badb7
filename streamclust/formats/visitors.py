"""Whose each record is: the visitor and the user, from the ids and addresses that it has."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Bools
from streamclust.columns.scan import SEMICOLON
from streamclust.columns.strings import Strings
from streamclust.columns.text import either, has_text, only, parameter
from streamclust.formats.catalog.trackers import DEVICE_PREFIX
from streamclust.formats.fields.addresses import Proxies, with_agent
from streamclust.formats.fields.ids import is_same, without_placeholders, without_zero
from streamclust.formats.fields.words import Words
from streamclust.formats.mapping import configured_fields
from streamclust.formats.readers.missing import tidy
from streamclust.settings.input import InputSettings

_PREFIX, _FALSE = Words([DEVICE_PREFIX]), Words(["false"])


class Identities(NamedTuple):
    """The columns of `Events` that have these names. `visitor` may still be empty."""

    visitor: Strings
    user_id: Strings
    is_user_only: Bools


class Visitors:
    def __init__(self, settings: InputSettings) -> None:
        self._cookie = settings.cookie
        self._detects_visitor = "auto" in configured_fields(settings, "visitor")
        self._detects_user = "auto" in configured_fields(settings, "user_id")
        self._proxies = Proxies(settings.trusted_proxies)

    def identify(self, columns: dict[str, Strings], size: int) -> Identities:
        """The visitor is the first identifier that a record has. `columns` are by role."""
        blank = Strings.blank(size)
        device = without_zero(columns.get("visitor", blank))
        user = person = without_zero(columns.get("user_id", blank))
        if "distinct_id" in columns:
            anonymous, named = _distinct_ids(columns, device)
            user = _first(user, named) if self._detects_user else user
            if self._detects_visitor:
                # Beside another id that is the user's, a distinct id can only be an anonymous one.
                is_other = (user.end > user.start) & ~is_same(named, user)
                device = _first(device, anonymous, only(named, is_other))
                person = _first(user, named)
        visitor, is_user_only = blank, np.zeros(size, np.bool_)
        for column, is_user in self._identifiers(columns, device, person):
            if column and has_text(column):
                if is_user:
                    is_user_only = (visitor.end == visitor.start) & (column.end > column.start)
                visitor = column if visitor is blank else either(visitor, column)
                if (visitor.end > visitor.start).all():
                    break
        return Identities(visitor, user, is_user_only)

    def _identifiers(
        self, columns: dict[str, Strings], device: Strings, person: Strings
    ) -> Iterator[tuple[Strings | None, bool]]:
        """The columns that may identify the visitor, the best first, and which holds users."""
        if self._cookie and "cookies" in columns:
            cookie = parameter(columns["cookies"], self._cookie, SEMICOLON)
            tidy(*cookie)
            yield without_placeholders(cookie), False
        yield device, False
        if self._detects_visitor:
            yield person, True
            yield self._address(columns), False
            yield columns.get("session"), False
        # Only an id of 0 is left. A table that has nothing else just numbers its visitors from 0.
        yield columns.get("visitor"), False
        if self._detects_visitor:
            yield columns.get("user_id"), False

    def _address(self, columns: dict[str, Strings]) -> Strings | None:
        peer, forwarded_for = columns.get("address"), columns.get("forwarded_for")
        if peer is None:
            peer, forwarded_for = forwarded_for, None
        if peer is None:
            return None
        client = self._proxies.clients(peer, forwarded_for)
        return with_agent(client, columns["user_agent"]) if "user_agent" in columns else client


def _distinct_ids(columns: dict[str, Strings], device: Strings) -> tuple[Strings, Strings]:
    """The distinct ids of PostHog and Mixpanel that are anonymous, and those that name a user."""
    data, start, end = without_zero(columns["distinct_id"])
    has_prefix = _PREFIX.find(Strings(data, start, np.minimum(end, start + len(DEVICE_PREFIX)))) > 0
    ids = Strings(data, start + len(DEVICE_PREFIX) * has_prefix, end)
    is_anonymous = has_prefix | is_same(ids, device)
    if "is_identified" in columns:
        is_anonymous |= _FALSE.find(columns["is_identified"]) > 0
    return only(ids, is_anonymous), only(ids, ~is_anonymous)


def _first(column: Strings, *others: Strings) -> Strings:
    """In each row, the first text that is not empty."""
    for other in filter(has_text, others):
        column = either(column, other) if has_text(column) else other
    return column
