"""Tells the sessions of bots that no user agent gave away."""

from streamclust.columns.arrays import Bools
from streamclust.sessions.batch import Sessions
from streamclust.sessions.features import DURATION, PAGES
from streamclust.settings.sessions import BotSettings


def find_bots(sessions: Sessions, settings: BotSettings) -> dict[str, Bools]:
    """For each reason, the sessions that it gives away. No session has two."""
    pages, seconds = sessions.features[:, PAGES], sessions.features[:, DURATION]
    too_long = pages > settings.max_pages
    too_fast = (pages >= settings.rate_min_pages) & (pages - 1 > settings.max_rate * seconds)
    return {"bot_length": too_long, "bot_rate": too_fast & ~too_long}
