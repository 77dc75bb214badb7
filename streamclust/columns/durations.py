"""Times and durations, and the way that people write a duration."""

import re
import time

# Every time and duration is a whole number of microseconds.
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 1000, "us": 1}
_PART = re.compile(r"(\d+(?:\.\d+)?)\s*(ms|us|[dhms])\s*")
_LONGEST = 36_500 * DAY  # Keeps sums of times and durations far from overflow.


def parse_duration(text: object) -> int:
    """Microseconds from text such as `30m` or `1h30m`. Only zero may go without a unit.

    >>> parse_duration("1m30s")
    90000000
    """
    spelled = str(text).strip().lower()
    if spelled != "0" and (not spelled or _PART.sub("", spelled)):
        raise ValueError("expected a duration with a unit, such as 90s, 30m, 24h or 7d")
    length = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(spelled))
    if length > _LONGEST:
        raise ValueError("expected a duration of at most 100 years")
    return round(length)


def format_duration(length_us: int) -> str:
    """A duration as text, in the largest unit that divides it.

    >>> format_duration(90 * MINUTE)
    '90m'
    """
    return next(
        f"{length_us // size}{unit}" for unit, size in _UNITS.items() if not length_us % size
    )


def wall_time() -> int:
    """The time of the system's clock, in microseconds since 1970."""
    return time.time_ns() // 1000
