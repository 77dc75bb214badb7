"""Tells the user when a run rejects so many of its records that its results are in doubt."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from streamclust.formats.events import Rejection
from streamclust.report.wording import counted, percent

MAX_SHARE = 0.05  # The alert in deploy/prometheus/alerts.yml uses the same share.

_MAX_DETAILS = 1000  # Distinct details for each reason. Some quote the record, so all may differ.
_CHECK_THE_INPUT = "`streamclust inspect` shows how the input is read"
_ADVICE = {
    "late": "raise retention.age or sessions.remembered_events, and send them again",
    "malformed": f"check input.format; {_CHECK_THE_INPUT}",
    "empty": "have the producer leave out null and empty values",
    "too_large": "have the producer send one event in each record, with short ids",
    "missing_field": f"have the producer send that field; {_CHECK_THE_INPUT}",
}


class Rejections:
    """Counts the rejected records of one run by their cause, in bounded memory.

    >>> rejections = Rejections()
    >>> rejections.add([Rejection(7, "bad_time", "'x' is no time; set input.time")])
    >>> rejections.warning(read=20) is None
    True
    >>> print(*rejections.warning(read=10).split(". "), sep="\\n")
    1 of 10 records (10%) rejected
    The commonest cause is bad_time (1): 'x' is no time; set input.time.
    """

    def __init__(self) -> None:
        self._reasons: Counter[str] = Counter()
        self._details: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def add(self, rejections: Iterable[Rejection]) -> None:
        for _, reason, detail in rejections:
            self._reasons[reason] += 1
            details = self._details[reason]
            if detail in details or len(details) < _MAX_DETAILS:
                details[detail] += 1

    def warning(self, read: int) -> str | None:
        """A one-line warning, if more than `MAX_SHARE` of the `read` records were rejected."""
        rejected = self._reasons.total()
        if rejected <= MAX_SHARE * read:
            return None
        [(reason, count)] = self._reasons.most_common(1)
        [(cause, _)] = self._details[reason].most_common(1)
        if ";" not in cause:  # Some details already give advice, after a semicolon.
            cause += f"; {_ADVICE.get(reason, _CHECK_THE_INPUT)}"
        return (
            f"{rejected:,} of {counted(read, 'record')} ({percent(rejected / read)}) rejected. "
            f"The commonest cause is {reason} ({count:,}): {cause}."
        )
