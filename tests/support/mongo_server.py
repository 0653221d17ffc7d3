"""A MongoDB of a test's own, on loopback."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pymongo

from provenance_plugin.local.process import Child, free_port
from tests.support.environments import program

PASSWORD = "planted-mongo-51d0e2"


@contextmanager
def mongo(folder: Path) -> Iterator[str]:
    """Gives its URL, which has a password."""
    mongod, port = program("mongod", "mongodb", "See mongodb.com for packages."), free_port()
    folder.mkdir(parents=True, exist_ok=True)
    options = ["--bind_ip", "127.0.0.1", "--port", str(port), "--nounixsocket", "--dbpath", folder]
    server = Child("MongoDB", [mongod, *options, "--wiredTigerCacheSizeGB=0.25"], folder / "log")
    try:
        server.wait_for("aiting for connections")
        with pymongo.MongoClient("127.0.0.1", port) as client:
            client.shop.command("createUser", "app", pwd=PASSWORD, roles=["dbOwner"])
        yield f"mongodb://app:{PASSWORD}@127.0.0.1:{port}/shop"
    finally:
        server.kill()
