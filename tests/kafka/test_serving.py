"""The daemon on a real broker, as an application and a real Prometheus see it."""

import polars as pl
import pytest

from streamclust import shop
from tests.kafka.clients import eventually
from tests.serving.prometheus import await_data


@pytest.mark.parametrize("driver", ["kafka-python"])
def test_a_visitor_is_served_while_open_then_erased_and_prometheus_scrapes(site, tmp_path):
    events = pl.concat(shop.Shop(500).events())
    site.send(shop.json_lines(events).splitlines(), partitions=1)
    visitor = events.filter(~pl.col("persona").is_in(["crawler", "scraper"]))["visitor_id"][-1]
    with site.process() as daemon:

        def look_up():
            return daemon.http.get(f"/v1/visitors/{visitor}")

        eventually(lambda: daemon.is_ready() and look_up().json().get("segment_name"), seconds=300)
        assert look_up().json()["provisional"]
        queries = [
            f"sum(streamclust_events_total) == {len(events)}",
            "streamclust_lag_records == 0",
        ]
        await_data(daemon.http.base_url.netloc.decode(), queries, tmp_path)

        status = daemon.http.delete(f"/v1/visitors/{visitor}").headers["location"]
        assert look_up().status_code == 404
        eventually(lambda: daemon.http.get(status).json()["completed"])
