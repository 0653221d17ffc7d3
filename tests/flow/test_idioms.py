"""`why` and `impact` on everyday state, in a real worker."""

from types import SimpleNamespace

import pytest

from provenance_plugin import Client
from tests.capture.masks import addresses
from tests.replay.support import PATIENT

APP = "tests.flow.apps.idioms"
VALUES = [3, 9, 4, 1, 8, 2, 7, 6]
ALL = set(range(len(VALUES)))
# The positions of the readings that each agent's last output comes of.
TIGHT = {
    **dict.fromkeys(("difference", "time_since_last", "first_time_raises"), frozenset({6, 7})),
    **dict.fromkeys(("through_a_helper", "to_a_sink", "beside_a_counter"), frozenset({6, 7})),
    **dict.fromkeys(("rate", "local_variable", "global_variable", "streak"), frozenset({6, 7})),
    "shift": {5, 6, 7},
    "baseline": {0, 7},
    "only_logged": {7},
    "transition": {5, 6},
    # Every reading decided these.
    **dict.fromkeys(("running_total", "running_maximum", "written_if_changed"), ALL),
}
# These keep containers, whose old items cannot be seen leaving.
WIDE = {
    **dict.fromkeys(("last_five", "dict_of_fields", "deque_in_a_module"), ALL),
    "whole_record": {6, 7},
    "beside_a_shared_tally": {1, 3, 5, 7},
}
# Where fewer readings than all of the causes make the same output.
MINIMAL = {
    "running_maximum": {1, 7},
    "written_if_changed": {7},
    "last_five": {3, 4, 5, 6, 7},
    "dict_of_fields": {6, 7},
    "deque_in_a_module": {5, 6, 7},
    "beside_a_shared_tally": {5, 7},
}


@pytest.fixture(scope="module")
def run(module_rig):
    rig = module_rig
    readings, out, sunk = rig.topics("readings", "out", "sunk")
    service = rig.serve("-A", APP, env=PATIENT, wait=False)
    rig.wait_for_workers("app", worker := rig.worker(APP))
    values = [{"sensor": "s", "value": value, "at": at} for at, value in enumerate(VALUES)]
    sent = rig.kafka.produce(readings, values)
    # Three agents send nothing for the first reading, and `transition` for two others.
    outputs = rig.kafka.read(out, (len(TIGHT) + len(WIDE) - 1) * len(VALUES) - 5)
    last = {record.key.decode(): record.address for record in outputs}
    last["to_a_sink"] = rig.kafka.read(sunk, len(VALUES))[-1].address
    worker.stop(), service.wait_ready()
    with Client(rig.broker, prefix=rig.name) as client:
        impacts = [addresses(client.impact(address)) for address in sent]
        yield SimpleNamespace(sent=sent, last=last, client=client, impacts=impacts)


@pytest.mark.parametrize(("idiom", "causes"), (TIGHT | WIDE).items())
def test_idiom(run, idiom, causes):
    answer = run.client.why(run.last[idiom])
    assert addresses(answer) == {run.sent[position] for position in causes}
    assert (answer["status"], answer["exact"]) == ("complete", idiom in TIGHT)
    assert {at for at, derived in enumerate(run.impacts) if run.last[idiom] in derived} == causes


@pytest.mark.parametrize(("idiom", "causes"), (TIGHT | WIDE | MINIMAL).items())
def test_minimal(run, idiom, causes):
    answer = run.client.why(run.last[idiom], minimal=True)
    minimal = answer.pop("minimal")
    assert (minimal["reproduced"], minimal["irreducible"], minimal["ignored"]) == (True, True, [])
    assert addresses(minimal) == {run.sent[position] for position in causes}
    assert answer | {"id": ""} == run.client.why(run.last[idiom]) | {"id": ""}
