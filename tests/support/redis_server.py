"""A real Redis on loopback, which keeps nothing on disk."""

from pathlib import Path
from typing import Self

from provenance_plugin.local.process import LOOPBACK, Child, free_port
from tests.support.environments import program


class RedisServer:
    """`with RedisServer(folder) as server:` gives `server.url`. `options` are redis-server's."""

    def __init__(self, folder: Path, *options: str, password: str = "") -> None:
        self.port, self.password = free_port(), password
        self.url = f"redis://{password and f':{password}@'}{LOOPBACK}:{self.port}/0"
        self._folder = folder / f"redis-{self.port}"
        self._options = ["--bind", LOOPBACK, "--port", str(self.port), "--save", "", *options]
        if password:
            self._options += ["--requirepass", password]

    def __enter__(self) -> Self:
        command = [program("redis-server", "redis-server", ""), *self._options]
        self.child = Child("Redis", command, self._folder / "redis.log", cwd=self._folder)
        self.child.wait_for("Ready to accept connections")
        return self

    def stop(self) -> None:
        self.child.kill()

    def __exit__(self, *_: object) -> None:
        self.stop()
