"""The catalog's notation for a field that counts only in some records."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from streamclust.columns.arrays import Bools
from streamclust.columns.strings import Strings
from streamclust.columns.text import only
from streamclust.formats.catalog.usual import plain_name
from streamclust.formats.fields.words import Words

type Fields = Mapping[str, Strings]  # The text of each field in a batch, by its plain name.


class Condition(NamedTuple):
    field: str
    word: str  # What the field must hold. If this is empty, any value will do.
    is_negated: bool

    def holds(self, fields: Fields, size: int) -> Bools:
        column = fields.get(plain_name(self.field))
        if column is None:
            return np.full(size, self.is_negated)
        found = _words(self.word).find(column) > 0 if self.word else column.end > column.start
        return ~found if self.is_negated else found


class Candidate(NamedTuple):
    """A field, and the conditions that a record must meet for it to count."""

    field: str
    conditions: tuple[Condition, ...] = ()

    @property
    def key(self) -> str:
        return plain_name(self.field)

    @property
    def names(self) -> list[str]:
        """All the fields that must be read to use it."""
        return [self.field, *(condition.field for condition in self.conditions)]

    def text(self, fields: Fields) -> Strings:
        """The field's text, which is empty in the records that fail a condition."""
        column = fields[self.key]
        for condition in self.conditions:
            column = only(column, condition.holds(fields, column.size))
        return column

    def is_present(self, fields: Fields) -> Bools:
        """Which records meet the conditions and have the field, even if it is empty."""
        rows: Bools = fields[self.key].end > 0
        for condition in self.conditions:
            rows &= condition.holds(fields, len(rows))
        return rows


@cache
def parse_candidates(listed: str) -> tuple[Candidate, ...]:
    """Read a list of the catalog, whose notation `Format` describes.

    >>> [each.names for each in parse_candidates("url name&type=screen&!event")]
    [['url'], ['name', 'type', 'event']]
    """
    terms = (term.split("&") for term in listed.split())
    return tuple(Candidate(field, tuple(map(_condition, rest))) for field, *rest in terms)


def _condition(text: str) -> Condition:
    field, _, word = text.removeprefix("!").partition("=")
    return Condition(field, word, text.startswith("!"))


@cache
def _words(word: str) -> Words:
    return Words([word])
