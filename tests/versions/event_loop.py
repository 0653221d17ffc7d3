"""A pytest plugin. Older Faust cannot declare an agent once `asyncio.run` has unset the loop."""

import asyncio

import pytest

_LOOP = asyncio.new_event_loop()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    asyncio.set_event_loop(_LOOP)
