"""A real schema registry on loopback: Apicurio, which keeps its schemas in memory."""

import shutil
import tarfile
import tempfile
from pathlib import Path
from typing import Self

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.local import maven
from provenance_plugin.local.process import LOOPBACK, Child, free_port, port_is_free
from provenance_plugin.settings import variable

VERSION = "2.3.1.Final"
ALTERNATIVE = f"Or use an existing registry: set {variable('REGISTRY')} to its URL."

_NAME = f"Apicurio Registry {VERSION}"
_ARTIFACT = f"io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
_READY = "Listening on:"


class LocalRegistry:
    """Its log goes in `folder`. As a context manager it starts, and then stops."""

    def __init__(self, folder: Path, *, port: int | None = None) -> None:
        self.folder = folder.absolute()
        self.port = port or free_port()
        self.child: Child | None = None

    @property
    def url(self) -> str:
        """Where it speaks Confluent's API."""
        return f"http://{LOOPBACK}:{self.port}/apis/ccompat/v6"

    def launch(self) -> Child:
        """Starts the server unless it was started, and does not wait for it."""
        if self.child is None:
            java, jar = maven.find_java(_NAME, ALTERNATIVE), _runner()
            if not port_is_free(self.port):
                raise ProvenanceError(
                    f"Cannot listen on {LOOPBACK}:{self.port}: it is in use or not allowed. "
                    "Choose another port, or name none to get a free one."
                )
            options = [f"-Dquarkus.http.host={LOOPBACK}", f"-Dquarkus.http.port={self.port}"]
            command = [java, "-Xmx256m", *maven.QUICK_START, *options, "-jar", str(jar)]
            self.child = Child(_NAME, command, self.folder / "registry.log", cwd=self.folder)
        return self.child

    def start(self) -> None:
        try:
            self.launch().wait_for(_READY)
        except BaseException:
            self.stop()
            raise

    def check(self) -> None:
        """Raises if it has stopped."""
        if self.child:
            self.child.check()

    def stop(self) -> None:
        if self.child:
            self.child.kill()  # it has nothing to save
            self.child = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def _runner() -> Path:
    """The server's jar. Its archive is unpacked once, and appears whole or not at all."""
    folder = maven.fetch(_NAME, [_ARTIFACT], ALTERNATIVE, dependencies=False).absolute()
    unpacked = folder / "unpacked"
    try:
        if not unpacked.is_dir():
            work = Path(tempfile.mkdtemp(dir=folder))
            try:
                with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
                    # Python has filters only from 3.11.4, and Debian 12 has 3.11.2.
                    archive.extraction_filter = getattr(tarfile, "data_filter", None)
                    archive.extractall(work)
                work.rename(unpacked)
            except OSError:
                if not unpacked.is_dir():  # or another process was first
                    raise
            finally:
                shutil.rmtree(work, ignore_errors=True)
        return next(unpacked.glob("*-runner.jar"))
    except (OSError, EOFError, StopIteration, tarfile.TarError) as error:
        raise ProvenanceError(
            f"Cannot unpack {_NAME}: {error!r}. Remove {folder} and try again. {ALTERNATIVE}"
        ) from error
