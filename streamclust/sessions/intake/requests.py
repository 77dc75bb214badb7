"""Which records are left out as requests: only a document that was served is a view."""

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Bools, Codes
from streamclust.columns.scan import AMPERSAND
from streamclust.columns.text import only, parameter
from streamclust.formats.events import METHODS, Events
from streamclust.sessions.intake.urls import Parts, extension_code, has_extension
from streamclust.sessions.patterns import fits
from streamclust.settings.intake import FilterSettings

# An event that is left out is counted under the first of these reasons that applies.
FILTER_REASONS = (
    *("crawler", "static", "redirect", "failed", "not_a_page", "prefetch", "excluded", "ignored"),
)
CRAWLER, STATIC, REDIRECT, FAILED, NOT_A_PAGE, PREFETCH, EXCLUDED, IGNORED, KEPT = np.arange(
    len(FILTER_REASONS) + 1, dtype=np.int8
)

CHANGES = np.isin(METHODS, ("POST", "PUT", "PATCH", "DELETE"))  # By method.

# By method and status, of which 0 means that the record has none.
_VERDICTS = np.full((len(METHODS), 1000), NOT_A_PAGE)
_VERDICTS[:, 300:400], _VERDICTS[:, 304], _VERDICTS[:, 400:] = REDIRECT, NOT_A_PAGE, FAILED
_VERDICTS[np.ix_(np.isin(METHODS, ("", "GET")), [0, 200, 304])] = KEPT
# A form that is accepted is usually answered with a redirect to the next page.
_VERDICTS[np.ix_(CHANGES, [0, *range(200, 304)])] = KEPT
# The status of a named event is whatever its sender meant by it.
_OF_NAMED = np.where(_VERDICTS[0] == NOT_A_PAGE, KEPT, _VERDICTS[0])


class Requests:
    def __init__(self, settings: FilterSettings) -> None:
        self._settings = settings
        self._static = np.fromiter(map(extension_code, settings.static_extensions), np.uint64)

    def verdicts(
        self, events: Events, is_named: Bools | None, parts: Parts, url_codes: Codes
    ) -> NDArray[np.int8]:
        """An index of `FILTER_REASONS`, or `KEPT`, for each event. `parts` are by distinct URL.

        A tracker sends only what it means, so an event with a name is judged by its status alone.
        """
        if is_named is not None and is_named.all():
            return _OF_NAMED.take(events.status)
        verdicts = _VERDICTS.take(1000 * events.method.astype(np.int16) + events.status)
        is_file = has_extension(parts.path, self._static)
        paths, queries = only(parts.path, ~is_file), only(parts.query, ~is_file)
        is_static = fits(paths, self._settings.static_paths)
        is_data = is_file | fits(paths, self._settings.data_paths)
        is_data |= parameter(queries, "_rsc", AMPERSAND).lengths > 0  # Next.js's server components.
        is_fetch = is_data.take(url_codes) & ~CHANGES.take(events.method)
        mark(verdicts, is_static.take(url_codes) | is_fetch, STATIC)
        mark(verdicts, events.is_prefetch, PREFETCH)
        if is_named is None:
            return verdicts
        return np.where(is_named, _OF_NAMED.take(events.status), verdicts)


def mark(verdicts: NDArray[np.int8], rows: Bools, reason: np.int8) -> None:
    """Give `rows` this reason, unless they have one that comes earlier in `FILTER_REASONS`."""
    np.minimum(verdicts, KEPT - rows * (KEPT - reason), out=verdicts)
