"""What each event is, by its name: a view, an action, an order, an automatic event and so on."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import translate
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.distinct import Distinct
from streamclust.formats.catalog import FORMATS
from streamclust.formats.catalog.usual import USUAL_EVENTS, Kind, bare_name
from streamclust.settings import Settings

type _Patterns = list[tuple[Kind, re.Pattern[str]]]


class EventKinds:
    """The settings decide first, then the record's format, then the usual names."""

    def __init__(self, settings: Settings) -> None:
        events = settings.events
        self._configured = _patterns(
            {
                Kind.IGNORED: events.ignore,
                Kind.VIEW: settings.pages.view_events,
                Kind.ORDER: events.orders,
                Kind.REFUND: events.refunds,
                Kind.AUTOMATIC: events.automatic,
                Kind.ACTION: events.actions,
            }
        )
        self.kind_of = lru_cache(maxsize=1 << 14)(self._kind_of)

    def of(self, names: Distinct, formats: NDArray[np.int8]) -> NDArray[np.int8]:
        """The `Kind` of each event, given its name and the index of its format."""
        texts, kinds = names.to_list(), np.zeros((len(FORMATS), names.texts.size), np.int8)
        is_one = len(formats) > 0 and formats.min() == formats.max()
        for form in (formats[:1] if is_one else np.unique(formats)).tolist():
            kinds[form] = [self.kind_of(name, form) for name in texts]
        return kinds[formats[0]].take(names.codes) if is_one else kinds[formats, names.codes]

    def _kind_of(self, name: str, form: int) -> Kind:
        if not name:
            return Kind.VIEW
        tried = self._configured + _built_in(form)
        return next((kind for kind, names in tried if names.match(bare_name(name))), Kind.ACTION)


@lru_cache
def _built_in(form: int) -> _Patterns:
    tables = FORMATS[form].events, USUAL_EVENTS
    return [pair for it in tables for pair in _patterns({k: it[k].split() for k in it})]


def _patterns(names: Mapping[Kind, Sequence[str]]) -> _Patterns:
    return [
        (kind, re.compile("|".join(translate(bare_name(name)) for name in listed)))
        for kind, listed in names.items()
        if listed
    ]
