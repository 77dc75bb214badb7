import itertools
import os
from contextlib import closing
from importlib.util import find_spec

import pytest

from consumers.kafka.connect import connect
from consumers.kafka.settings import KafkaSettings
from tests.kafka.broker import missing_tools, running_broker
from tests.kafka.daemons import Site

_numbers = itertools.count()


def _unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def broker():
    if missing := missing_tools(("java", "mvn", "openssl")):
        _unavailable(f"the tests on a real Kafka broker need {' and '.join(missing)}")
    with running_broker(secure=True) as running:
        yield running


@pytest.fixture(params=["kafka-python", "confluent-kafka"])
def driver(request):
    if request.param == "confluent-kafka" and not find_spec("confluent_kafka"):
        _unavailable("install confluent-kafka to test its driver")
    return request.param


@pytest.fixture
def cluster(broker, driver):
    """A connection through the driver under test."""
    settings = KafkaSettings(client=driver, timeout="20s", session_timeout="1s")
    with closing(connect(broker.address, settings)) as connected:
        yield connected


@pytest.fixture
def name():
    """A name for topics and groups that no other test has."""
    return f"t{next(_numbers)}"


@pytest.fixture
def site(broker, cluster, driver, name):
    return Site(broker, cluster, driver, name)
