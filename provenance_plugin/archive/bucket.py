"""An object store, or a folder that stands for one. Every call blocks, and may raise."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from provenance_plugin.errors import ArchiveError, ProvenanceError, missing_extra, quoted

_SCHEMES = ("s3", "gs", "az", "file")
# Plain HTTP is used only where the user has named such an endpoint.
_CLIENT = {"timeout": timedelta(seconds=15), "allow_http": True}
_RETRIES = {
    "max_retries": 2,
    "retry_timeout": timedelta(seconds=5),
    "backoff": {
        "init_backoff": timedelta(seconds=0.1),
        "max_backoff": timedelta(seconds=1),
        "base": 2,
    },
}


class MissingObjectError(ArchiveError):
    pass


class Listed(NamedTuple):
    name: str
    size: int
    written_ms: int


class Bucket:
    """Credentials and endpoints come from each cloud's own variables, such as AWS_ENDPOINT."""

    def __init__(self, url: str) -> None:
        address = urlsplit(url)
        if address.username or address.query:
            raise ProvenanceError(
                "The archive's address holds credentials or options. Give those in the cloud's "
                "own variables, such as AWS_ACCESS_KEY_ID."
            )
        is_folder = address.scheme == "file"
        if address.scheme not in _SCHEMES or bool(address.netloc) == is_folder:
            raise ProvenanceError(
                f"The archive {quoted(url)} is not an address. Write it as s3://bucket/prefix, "
                "gs://bucket/prefix, az://container/prefix or file:///folder."
            )
        try:
            from obstore.store import from_url
        except ImportError as error:
            raise missing_extra("The archive", "archive") from error
        self.url = url.rstrip("/")
        remote = {"client_options": _CLIENT, "retry_config": _RETRIES}
        options: dict[str, Any] = {"mkdir": True} if is_folder else remote
        with self._translated("open", ""):
            self._store: Any = from_url(self.url, **options)

    def get(self, name: str, start: int = 0, end: int | None = None) -> bytes:
        with self._translated("read", name):
            if end is None:
                return bytes(self._store.get(name).bytes())
            return bytes(self._store.get_range(name, start=start, end=end))

    def size(self, name: str) -> int:
        with self._translated("read", name):
            return int(self._store.head(name)["size"])

    def put(self, name: str, data: bytes) -> None:
        """An object appears whole or not at all."""
        with self._translated("write", name):
            self._store.put(name, data, use_multipart=False)

    def create(self, name: str, data: bytes) -> bool:
        """As `put`, but of two writers only the first succeeds. Says whether this one did."""
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        with self._translated("write", name), suppress(AlreadyExistsError, PreconditionError):
            self._store.put(name, data, mode="create", use_multipart=False)
            return True
        return False

    def list(self, folder: str, after: str | None = None) -> list[Listed]:
        """All objects beneath a folder, or those whose names come after one. In order."""
        with self._translated("list", folder):
            return sorted(
                Listed(each["path"], each["size"], int(each["last_modified"].timestamp() * 1000))
                for page in self._store.list(folder, offset=after, chunk_size=1000)
                for each in page
            )

    def delete(self, name: str) -> None:
        with suppress(MissingObjectError), self._translated("delete", name):
            self._store.delete(name)

    @contextmanager
    def _translated(self, verb: str, name: str) -> Iterator[None]:
        from obstore import exceptions

        try:
            yield
        except (FileNotFoundError, exceptions.NotFoundError) as error:
            raise MissingObjectError(
                f"Cannot {verb} {self.url}/{name}, since it or its bucket is not there. "
                "Restore it, or check the archive's address."
            ) from error
        except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError) as error:
            raise ArchiveError(
                f"The store refuses to {verb} {self.url}/{name}. "
                "Check the service's credentials, and their rights to the bucket."
            ) from error
        except (exceptions.BaseError, OSError) as error:
            cause = re.sub(r"\?\S*", "", str(error).partition("\n")[0])[:300]  # a query may sign
            raise ArchiveError(
                f"Cannot {verb} {self.url}/{name}: {cause}. Check that the store is up."
            ) from error
