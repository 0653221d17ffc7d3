from provenance_plugin.calls import Adapter, Request
from tests.calls.apps.lockers import Lockers

adapter = Adapter("lockers", "lockers", link="key")


@adapter.traces(Lockers, "fetch")
def fetch(client, name):
    return Request(reads=[name], server=client.folder)


@adapter.traces(Lockers, "store")
def store(client, name, text):
    return Request(writes=[name], replaces=True, server=client.folder, parameters=text)
