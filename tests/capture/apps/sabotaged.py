"""The counter, with a fault planted in capture that strikes at the third record."""

from tests.capture.apps.counter import app


class FailingLock:
    """Both the compiled hooks and the Python ones take the recorder's lock."""

    def __init__(self, recorder):
        self._recorder, self._lock = recorder, recorder._lock

    def acquire(self):
        if self._recorder._latest and self._recorder._latest.offset == 2:
            raise RuntimeError("planted")
        self._lock.acquire()

    def release(self, *_):
        self._lock.release()

    __enter__, __exit__ = acquire, release


@app.task
async def sabotage():
    recorder = app.provenance_capture.recorder
    recorder._lock = FailingLock(recorder)
