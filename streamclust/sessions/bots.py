"""Recognizes bots by the length and speed of their sessions, whatever their user agent."""

from streamclust.columns.arrays import Bools
from streamclust.sessions.batch import Sessions
from streamclust.sessions.features import DURATION, PAGES
from streamclust.settings.sessions import BotSettings


def find_bots(sessions: Sessions, settings: BotSettings) -> dict[str, Bools]:
    """For each reason, which sessions are dropped for it. No session has two reasons."""
    pages, seconds = sessions.features[:, PAGES], sessions.features[:, DURATION]
    too_long = pages > settings.max_pages
    too_fast = (pages >= settings.rate_min_pages) & (pages - 1 > settings.max_rate * seconds)
    return {"bot_length": too_long, "bot_rate": too_fast & ~too_long}
