import pytest

from tests.clusters.hosted import HostedKafka
from tests.clusters.issuer import Issuer
from tests.support.rig import Rig


@pytest.fixture(scope="session")
def hosted(tmp_path_factory):
    kafka = HostedKafka(tmp_path_factory.mktemp("hosted"))
    kafka.start()
    yield kafka
    kafka.kill()


@pytest.fixture
def rig(hosted, tmp_path):
    with Rig(hosted.address, tmp_path) as rig:
        yield rig


@pytest.fixture
def issuer():
    with Issuer(seconds=600) as issuer:
        yield issuer


@pytest.fixture
def sign_in(hosted, issuer, monkeypatch):
    """Sets the variables with which this process connects."""

    def sign_in(client, **changes):
        for name, value in issuer.settings(hosted, client, **changes).items():
            monkeypatch.setenv(name, value)

    return sign_in
