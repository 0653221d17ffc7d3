"""An S3 server of a test's own, on loopback: SeaweedFS."""

import json
from pathlib import Path
from typing import Self

from provenance_plugin.local.process import LOOPBACK, Child, free_port
from tests.support.environments import program
from tests.support.waiting import wait_until

SECRET = "planted-s3-7be2c4"
_PORTS = ("master", "volume", "filer", "s3")
_RIGHTS = {"writer": ["Admin", "Read", "Write", "List"], "reader": ["Read", "List"]}


class S3Server:
    """It has one bucket, at `url`. The user `writer` may do anything, and `reader` only read."""

    url = "s3://lineage"

    def __init__(self, folder: Path) -> None:
        self._folder, self.child = folder, None
        self._ports = {name + grpc: free_port() for name in _PORTS for grpc in ("", ".grpc")}
        self.port = self._ports["s3"]

    def env(self, user: str = "writer", port: int | None = None) -> dict[str, str]:
        return {
            "AWS_ENDPOINT": f"http://{LOOPBACK}:{port or self.port}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": user,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "NO_PROXY": LOOPBACK,
        }

    def start(self) -> Self:
        weed = program("weed", "seaweedfs=4.18", "See seaweedfs.com for packages.")
        (data := self._folder / "data").mkdir(parents=True, exist_ok=True)
        identities = [
            {"name": user, "credentials": [{"accessKey": user, "secretKey": SECRET}], "actions": a}
            for user, a in _RIGHTS.items()
        ]
        (config := self._folder / "s3.json").write_text(json.dumps({"identities": identities}))
        command = [weed, "server", f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}", f"-dir={data}"]
        command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=40"]
        command += ["-s3", f"-s3.config={config}", "-s3.port.iceberg=0"]
        for name, port in self._ports.items():
            service, dot, grpc = name.partition(".")
            command.append(f"-{service}.port{dot}{grpc}={port}")
        self.child = Child("SeaweedFS", command, self._folder / "log", cwd=self._folder)
        wait_until(self._takes_objects, "the S3 server")
        return self

    def kill(self) -> None:
        if self.child:
            self.child.kill()

    def _takes_objects(self) -> bool:
        from obstore.exceptions import BaseError
        from obstore.store import S3Store

        self.child.check()
        store = S3Store(
            "lineage",
            endpoint=self.env()["AWS_ENDPOINT"],
            region="us-east-1",
            access_key_id="writer",
            secret_access_key=SECRET,
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )
        try:
            # This makes the bucket. A new server may take 15 s more to make volumes for it.
            for number in range(3):
                store.put(f"ready/{number}", bytes(100_000))
        except (BaseError, OSError):
            return False
        return True

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_: object) -> None:
        self.kill()
