"""The parts of the compiled extension that have no form in Python."""

import dis
import threading
import time

import pytest

from provenance_plugin.capture import compiled
from provenance_plugin.capture.compiled import _hooks


@pytest.fixture(autouse=True)
def extension(monkeypatch):
    monkeypatch.setattr(compiled, "_extension", _hooks)


def test_the_lock_lets_in_one_thread_at_a_time_and_its_holder_again():
    lock, turns = compiled.new_lock(), []

    def take_turns(name):
        for turn in range(200):
            with lock:
                with lock:
                    turns.append(name)
                time.sleep(0)  # lets the others run
                turns.append(name)
            if turn % 3:
                time.sleep(0)

    threads = [threading.Thread(target=take_turns, args=[name]) for name in "abcd"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(turns) == 4 * 200 * 2
    assert turns[::2] == turns[1::2]
    with pytest.raises(RuntimeError, match="does not hold"):
        lock.release()


def test_an_object_that_was_looked_into_keeps_its_dict_and_its_quick_attributes():
    class Client:
        def __init__(self):
            self.pool, self.port = [], 1

    def read(client):
        return client.port

    client = Client()
    with compiled.sparing_attributes():
        held = vars(client)
    assert vars(client) is held
    assert list(held.items()) == [("pool", []), ("port", 1)]
    client.port, held["pool"] = 2, None
    assert (held["port"], client.pool) == (2, None)

    # An instruction whose quick form keeps missing goes back to the general one now and then.
    forms = set()
    for call in range(400):
        read(client)
        if call > 100:
            names = (each.opname for each in dis.get_instructions(read, adaptive=True))
            forms |= {name for name in names if name.startswith("LOAD_ATTR")}
    assert forms in ({"LOAD_ATTR_WITH_HINT"}, {"LOAD_ATTR_INSTANCE_VALUE"})
