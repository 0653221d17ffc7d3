import os
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
# Otherwise the longest examples are cut short, to keep CI under half an hour.
WHOLE_RECORDINGS = bool(os.environ.get("TEST_WHOLE_RECORDINGS"))


def shared_data(name: str) -> Path:
    """A folder of real recordings. It is required wherever ../shared/data exists."""
    root = CHECKOUT.parent / "shared" / "data"
    if not root.is_dir():
        pytest.skip("../shared/data, which holds the real recordings, is not beside this checkout")
    assert (root / name).is_dir(), f"../shared/data has no {name}"
    return root / name
