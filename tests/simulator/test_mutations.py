"""Breaks the tracer on purpose, to show that the simulator would notice."""

import pytest

from provenance_plugin.index import headers
from provenance_plugin.index.rows import NEVER, NO_INTS
from provenance_plugin.index.runs import Run
from provenance_plugin.trace import folders, truncation
from provenance_plugin.trace.accounting import uncaptured
from provenance_plugin.trace.accounting.doubt import Doubt
from provenance_plugin.trace.accounting.ledger import Ledger
from tests.simulator.explore import play

_inheritance = folders.inheritance

# What is replaced, by what, and the faults that should bring it to light.
MUTATIONS = {
    "orphans of lost steps are never doubtful": (
        (Doubt, "_doubtful_orphans", lambda doubt, *_: doubt.account.orphans.rows[:0]),
        ["kill", "outage"],
    ),
    "what lost steps wrote to a changelog is ignored": (
        (Doubt, "_copied_values", lambda *_: set()),
        ["kill", "outage"],
    ),
    "a folder is as the journal last saw it": (
        (folders, "inheritance", lambda *given: _inheritance(*given)._replace(unexplained=NO_INTS)),
        ["kill", "outage"],
    ),
    "a retry leaves no copy": ((Ledger, "_add_copies", lambda *_, **__: None), ["retry"]),
    "a group is never deleted": (
        (headers, "era_of", lambda _, joined, __: joined.era),
        ["group_reset"],
    ),
    "a log is never truncated": ((truncation, "unchanged_below", lambda *_: NEVER), ["truncation"]),
    "every worker has capture on": ((uncaptured, "spread", lambda _: None), ["uncaptured"]),
    "a live worker has journaled everything": (
        (Run, "journaled_until_ms", property(lambda _: NEVER)),
        [],
    ),
}


@pytest.mark.parametrize("name", MUTATIONS)
def test_the_simulator_catches_a_broken_tracer(name, monkeypatch):
    mutation, faults = MUTATIONS[name]
    with monkeypatch.context() as patch:
        patch.setattr(*mutation)
        seed = next((seed for seed in range(300) if play(seed, faults).wrong), None)
    assert seed is not None
    assert not play(seed, faults).failed
    print(f"Caught by seed {seed}")
