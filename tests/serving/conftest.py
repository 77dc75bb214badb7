import pytest

from tests.serving.daemons import daemon, learnt_service


@pytest.fixture
def service():
    return learnt_service()


@pytest.fixture
def client(service):
    with daemon(service) as client:
        yield client
