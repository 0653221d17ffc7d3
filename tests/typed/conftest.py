import pytest

from tests.support.registry import Confluent, Proxy, shared_registry


@pytest.fixture
def registry():
    return shared_registry()


@pytest.fixture
def confluent(registry):
    return Confluent(registry)


@pytest.fixture
def proxy(registry):
    with Proxy(registry) as proxy:
        yield proxy
