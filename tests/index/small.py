from contextlib import contextmanager
from unittest.mock import patch

from provenance_plugin.index import directories, recoveries


@contextmanager
def supporting_parts(listed=20):
    """An index then shares even one recovered value, and makes directories of a few pieces."""
    with (
        patch.object(recoveries, "LEAST_SHARED", 1),
        patch.object(directories, "LEAST_LISTED", listed),
    ):
        yield
