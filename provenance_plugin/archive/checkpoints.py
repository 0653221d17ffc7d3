"""What replicas keep in the archive for themselves: directories, and a checkpoint of an index.

A checkpoint is all that some replica had in its local store. A new replica starts from it, and
reads only the manifests that came later. All of this can be made again from the manifests.
"""

import gzip
import json
import logging
import zlib
from base64 import b64decode, b64encode
from collections.abc import Mapping
from hashlib import blake2b
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from provenance_plugin.archive.bucket import Bucket, MissingObjectError
from provenance_plugin.archive.manifest import ROOT, inflated
from provenance_plugin.index.directories import Directory
from provenance_plugin.index.saving import INDEX_VERSION

logger = logging.getLogger("faust_provenance")

CHECKPOINT_VERSION = 1
FOLDER = f"{ROOT}/index"
CHECKPOINT = f"{FOLDER}/checkpoint.json.gz"


class Slot(NamedTuple):
    """Where something is in a directory's object, with a checksum of zlib's."""

    name: str
    start: int
    end: int


def put_directory(bucket: Bucket, directory: Directory, files: list[Any]) -> list[Slot]:
    """Gives where its pages are, and then each of `files`, which describe its parts' files."""
    texts = [*directory.pages, *(json.dumps(each).encode() for each in files)]
    packed = [zlib.compress(text, 1) for text in texts]
    data = b"".join(packed)
    name = f"{FOLDER}/{blake2b(data, digest_size=12).hexdigest()}.directory"
    bucket.put(name, data)
    return [Slot(name, *ends) for ends in pairwise(accumulate(map(len, packed), initial=0))]


class Checkpoints:
    """Any replica replaces one that is older than `fresh_ms`. Every call blocks."""

    def __init__(self, bucket: Bucket, fresh_ms: int, retention_ms: int) -> None:
        self.is_due = False
        self._bucket, self._fresh_ms, self._retention_ms = bucket, fresh_ms, retention_ms
        self._is_taken = False

    def take(self) -> dict[bytes, bytes]:
        """Only once, since whatever spoils an index may be in its checkpoints too."""
        if self._is_taken:
            return {}
        try:
            spelled = inflated(self._bucket.get(CHECKPOINT), CHECKPOINT_VERSION)["items"]
            items = {bytes.fromhex(name): b64decode(value) for name, value in spelled.items()}
            if int(items[b"v"]) > INDEX_VERSION:
                raise ValueError
        except MissingObjectError:
            return {}
        except (ValueError, TypeError, LookupError, AttributeError, zlib.error):
            message = "%s/%s is damaged, or of a later format. Reading every manifest instead."
            logger.warning(message, self._bucket.url, CHECKPOINT)
            items, self.is_due = {}, True
        self._is_taken = True
        return items

    def put(self, items: Mapping[bytes, bytes]) -> None:
        spelled = {name.hex(): b64encode(value).decode() for name, value in items.items()}
        text = json.dumps({"version": CHECKPOINT_VERSION, "items": spelled})
        self._bucket.put(CHECKPOINT, gzip.compress(text.encode(), 1, mtime=0))
        self.is_due = False

    def tidy(self, now_ms: int) -> None:
        """Deletes what is so old that all of its parts have expired."""
        stale_ms, listed = now_ms - self._fresh_ms, self._bucket.list(FOLDER)
        self.is_due |= not any(o.name == CHECKPOINT and o.written_ms >= stale_ms for o in listed)
        for each in listed:
            if each.written_ms < stale_ms - self._retention_ms:
                self._bucket.delete(each.name)
