import pytest

from streamclust.shop import SETTINGS, Shop
from tests.segments.teaching import shop_sessions


@pytest.fixture(scope="session")
def sessions():
    """Steady shop traffic of five days. Each session's user id is its true persona."""
    return shop_sessions(Shop(5000, sessions_per_day=1000), SETTINGS)[0]
