import polars as pl
import pytest

from streamclust.shop import Shop, json_lines


@pytest.fixture(scope="session")
def shop_lines():
    """Three days of a small shop, a line of JSON each, in order of arrival."""
    shop = Shop(sessions=1500, sessions_per_day=500, seed=1)
    return json_lines(pl.concat(shop.events())).splitlines(keepends=True)
