"""Numbers, times and reasons as a reader who is no engineer expects them."""

from datetime import datetime

from streamclust.segments.labelling.wording import deed_of

_SHOWS_CENTS_BELOW = 10_000
_TIME_UNITS = (("days", 86_400), ("h", 3600), ("min", 60))

DROP_REASONS = {
    "static": ("Images, scripts, media and data", "A browser loads these by itself."),
    "redirect": ("Redirects", "The page that they lead to is counted instead."),
    "failed": ("Failed requests", "The visitor got an error, not a page."),
    "not_a_page": ("Other requests", "They ask about a page, or for a part of a file."),
    "prefetch": ("Prefetches", "A browser loaded them in case the visitor would click."),
    "ignored": ("Ignored events", "The settings leave them out."),
    "no_view": ("Background events", "They came with no page view or action near them."),
    "excluded": ("Excluded pages", "The settings leave them out."),
    "crawler": ("Crawlers", "Search engines and other programs that say what they are."),
    "bot_rate": ("Bots, by their speed", "Visits with pages faster than a person can click."),
    "bot_length": ("Bots, by their stamina", "Visits with more pages than a person views."),
    "duplicate": ("Duplicates", "The same event was sent more than once."),
    "erased": ("Erased visitors", "They asked to be forgotten."),
    "late": ("Too late", "They came too long afterwards to be checked for repeats."),
    "malformed": ("Unreadable", "They are not in the format of the rest."),
    "empty": ("Empty", "There was nothing in them."),
    "too_large": ("Too large", "They are far longer than any real event."),
    "missing_field": ("Incomplete", "They lack the visitor, the time or the page."),
    "bad_time": ("Unreadable time", "Their time could not be understood."),
}

LABEL_REASONS = {
    "no_model": "There are no segments yet.",
    "bounce": "The visit had at most one page and no action, and lasted under 10 seconds.",
    "nearest_leaf": "The visit is most like the others in this segment.",
    "fits_nothing": "The visit is unlike every segment.",
    "forecast": "Most visits that begin like this one end in this segment.",
}


def count(number: float) -> str:
    return f"{number:,.0f}"


def counted(number: int, noun: str) -> str:
    """
    >>> counted(1, "visit"), counted(1200, "visit")
    ('1 visit', '1,200 visits')
    """
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(fraction: float) -> str:
    """Never rounds to none or to all.

    >>> [percent(fraction) for fraction in (0, 0.0001, 0.0412, 0.416, 0.9999, 1)]
    ['0%', '<0.1%', '4.1%', '42%', '>99%', '100%']
    """
    if 0 < fraction < 0.001:
        return "<0.1%"
    if 0.99 < fraction < 1:
        return ">99%"
    return f"{_short(100 * fraction)}%"


def amount(value: float, unit: str = "") -> str:
    """
    >>> amount(2.04), amount(0.031), amount(1234.5), amount(45, "s"), amount(150, "s")
    ('2', '0.03', '1,234', '45 s', '2.5 min')
    """
    if unit == "%":
        return percent(value)
    if unit == "s":
        name, size = next((each for each in _TIME_UNITS if value >= each[1]), ("s", 1))
        return f"{_short(value / size)} {name}"
    return _short(value)


def money(value: float, currency: str) -> str:
    """
    >>> money(12.5, ""), money(28_589.4, "USD"), money(0.001, "EUR")
    ('12.50', '28,589 USD', '<0.01 EUR')
    """
    number = f"{value:,.2f}" if abs(value) < _SHOWS_CENTS_BELOW else count(value)
    return f"{'<0.01' if 0 < value < 0.005 else number} {currency}".rstrip()


def day(time: str) -> str:
    """
    >>> day("1995-07-01T04:05:00Z"), moment("1995-07-01T04:05:00Z")
    ('1 Jul 1995', '1 Jul 1995, 04:05')
    """
    instant = datetime.fromisoformat(time)
    # Unlike `strftime`, `ctime` names months the same in every locale.
    return f"{instant.day} {instant.ctime().split()[1]} {instant.year}"


def moment(time: str) -> str:
    return f"{day(time)}, {datetime.fromisoformat(time):%H:%M}"


def span(start: str, end: str) -> str:
    """From one time to another, with the date only once if they share it.

    >>> span("2027-01-04T09:00:00Z", "2027-01-04T16:22:00Z")
    '4 Jan 2027, 09:00 to 16:22'
    """
    return f"{moment(start)} to {moment(end).removeprefix(f'{day(start)}, ')}"


def days(first: str, last: str) -> str:
    """
    >>> days("2027-01-04", "2027-01-04"), days("2027-01-04", "2027-01-10")
    ('4 Jan 2027', '4 Jan 2027 to 10 Jan 2027')
    """
    return day(first) if first == last else f"{day(first)} to {day(last)}"


def action_text(event: str) -> str:
    """What a visitor did, and the event that shows it unless that says the same.

    >>> action_text("view_search_results"), action_text("scroll")
    ('searched (view_search_results)', 'scroll')
    """
    deed = deed_of(event)
    return deed if deed == event else f"{deed} ({event})"


def sentence(text: str) -> str:
    """With a capital first, unless the first word has its own way with capitals.

    >>> sentence("left a cart"), sentence("iPhone cases")
    ('Left a cart', 'iPhone cases')
    """
    return text[:1].upper() + text[1:] if text.partition(" ")[0].islower() else text


def _short(value: float) -> str:
    decimals = 0 if abs(value) >= 10 else 1 if abs(value) >= 0.1 else 2
    return f"{round(value, decimals):,.10g}"
