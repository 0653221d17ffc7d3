"""Runs every pattern once on two workers, and holds `why` and `impact` against the masks."""

import time
from types import SimpleNamespace

from provenance_plugin import Client
from tests.capture.masks import Sources, addresses, covered, gap_kinds, stop_all
from tests.support.waiting import wait_until

EXACT = (
    *("send", "sink", "send_soon", "forward", "group_by", "through", "concurrency"),
    *("take", "take_events", "take_with_timestamp", "noack_take"),
    *("updates", "read_then_write", "resets", "zeros", "tumbling", "hopping", "window_close"),
    *("global_table", "channel", "ask", "timer", "models", "subclasses"),
)
# Their answers equal the truth here, but pass through containers, so they cannot promise that.
CONTAINERS = ("join", "iteration", "set_table")
SUPERSETS = ("in_place", "carried", "module_state")
GAPS = {"database": "opaque_state", "detached": "untraced"}
PATTERNS = (*EXACT, *CONTAINERS, *SUPERSETS, *GAPS)
COUNT = 20


def run_patterns(rig, store):
    ends = [f"{name}-{end}" for name in PATTERNS for end in ("in", "out")]
    inner = ("two_apps-out", "through-passage", "ask-questions", "join-later", "global_table-later")
    rig.topics("window_close-in")
    rig.topics(*(name for name in (*ends, *inner) if name != "window_close-in"), partitions=2)
    envs = [{"TEST_STORE": store, "FAUST_PROVENANCE_COMPILED": compiled} for compiled in "10"]
    programs = [rig.worker("tests.capture.apps.patterns", env=env, wait=False) for env in envs]
    programs.append(rig.worker("tests.capture.apps.downstream", capture=False, wait=False))
    for program in (rig.serve(wait=False), *programs):
        program.wait_ready()
    rig.wait_for_workers("app", *programs[:2])

    start_ms = int(time.time() - 1000) // 30 * 30_000
    sources = {name: Sources(rig) for name in PATTERNS}
    for name, source in sources.items():
        spaced = {"timestamp_ms": lambda n: start_ms + n * 1700} if "ing" in name else {}
        source.send(rig.named(f"{name}-in"), COUNT, **spaced)
    sources["two_apps"] = sources["updates"]

    def outputs(name):
        return rig.kafka.read(rig.named(f"{name}-out"))

    def finish(name):
        # Faust closes a window for only the first key of a batch that it finds stale.
        wanted = 1 if name == "window_close" else sources[name].all_bits
        wait_until(lambda: covered(outputs(name)) >= wanted, f"the outputs of {name}")
        if name not in ("window_close", "timer") and "take" not in name:
            rig.kafka.read(rig.named(f"{name}-out"), len(sources[name].sent))

    for name in ("join", "global_table"):
        finish(name)
        sources[name].send(rig.named(f"{name}-later"), COUNT)
    for name in sources:
        finish(name)
    wait_until(lambda: covered(outputs("timer")) == sources["timer"].all_bits, "the timer")
    stop_all(programs[:2])
    rig.kafka.read(rig.named("two_apps-out"), len(outputs("updates")))
    programs[2].stop()
    with Client(rig.broker, prefix=rig.name) as client:
        wait_until(
            lambda: all(
                r["state"] == "closed" for a in client.topology()["apps"] for r in a["runs"]
            )
        )
        yield SimpleNamespace(client=client, sources=sources, outputs=outputs, rig=rig)


def check_why(run, name):
    outputs = run.outputs(name)
    assert outputs
    for output in outputs:
        answer, truth = run.client.why(output.address), run.sources[name].causes(output)
        if name in GAPS:
            assert (answer["status"], gap_kinds(answer)) == ("partial", {GAPS[name]})
            continue
        assert (answer["status"], answer["gaps"]) == ("complete", [])
        assert addresses(answer) >= truth if name in SUPERSETS else addresses(answer) == truth
        if name in EXACT:
            assert answer["exact"]
        elif addresses(answer) != truth:
            assert not answer["exact"]


def check_impact(run, name):
    outputs, sources = run.outputs(name), run.sources[name]
    for source in sources.sent[::2]:
        answer, truth = run.client.impact(source), sources.effects(source, outputs)
        if name in GAPS:
            assert (answer["status"], gap_kinds(answer)) == ("partial", {GAPS[name]})
            continue
        assert (answer["status"], answer["gaps"], answer["pending"]) == ("complete", [], [])
        derived = {address for address in addresses(answer) if address.topic == outputs[0].topic}
        assert derived >= truth if name in SUPERSETS else derived == truth
        assert not any("changelog" in entry["topic"] for entry in answer["derived"])
