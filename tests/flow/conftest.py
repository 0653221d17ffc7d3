import pytest

from tests.flow.bench import processes


@pytest.fixture(scope="module")
def apart():
    with processes() as pool:
        yield lambda function, *arguments: pool.apply(function, arguments)
