"""Holds answers about generated agents against the interpreter's causes."""

import random
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from tests.flow.bench import Bench
from tests.flow.interpreter import Interpreter
from tests.flow.programs import Program, inputs, module_text
from tests.support.memory import addresses

TOGETHER = 20  # agents in one app, whose steps interleave
_ASKED = 3  # of each agent's last outputs. `impact` covers them all


@dataclass
class Tally:
    counts: Counter = field(default_factory=Counter)
    wrong: dict = field(default_factory=dict)  # by seed

    def merge(self, other):
        self.counts.update(other.counts)
        self.wrong |= other.wrong

    def share(self, kind, what):
        return self.counts[kind, what] / max(self.counts[kind, "asked"], 1)

    def __str__(self):
        lines = [f"{'':6} {'answers':>8} {'tight':>7} {'exact':>7} {'width':>6}"]
        for kind in ("plain", "other"):
            counts = self.counts
            width = counts[kind, "named"] / max(counts[kind, "true"], 1)
            shares = f"{self.share(kind, 'tight'):7.1%} {self.share(kind, 'exact'):7.1%}"
            lines.append(f"{kind:6} {counts[kind, 'asked']:8} {shares} {width:6.2f}")
        total, partial = self.counts["programs"], self.counts["partial"]
        lines.append(f"Of {total} programs, {partial} have a gap. {len(self.wrong)} miss a cause.")
        return "\n".join(lines)


def truth(program, records):
    interpreter, offsets = Interpreter(program), Counter()
    for topic, value in records:
        run = interpreter.load if topic == "loads" else interpreter.step
        run((topic, offsets[topic]), value)
        offsets[topic] += 1
    return interpreter.sent


def play(first):
    """The programs from this seed on, as one app."""
    programs = {seed: Program(seed) for seed in range(first, first + TOGETHER)}
    records, tally = inputs(random.Random(first)), Tally(Counter(programs=TOGETHER))
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), module_text(programs.values()), records)
    assert not bench.failures
    counts = Counter(topic for topic, _ in records)
    answers = {
        (topic, offset): bench.ask("impact", (topic, 0, offset))
        for topic in counts
        for offset in range(counts[topic])
    }
    impacts = {source: addresses(answer) for source, answer in answers.items()}
    with_gaps = {gap["pe"] for answer in answers.values() for gap in answer["gaps"]}
    for seed, program in programs.items():
        sent = truth(program, records)
        assert bench.sent[program.out] == [value for value, _ in sent], program.text
        if any(pe.endswith(f".{program.name}") for pe in with_gaps):
            tally.counts["partial"] += 1
            continue
        for offset, (_, causes) in enumerate(sent):
            named = {
                source for source, found in impacts.items() if (program.out, 0, offset) in found
            }
            if offset >= len(sent) - _ASKED:
                answer, sources = bench.why(program.out, offset)
                assert answer["status"] == "complete", answer["gaps"]
                kind = "plain" if program.is_plain else "other"
                figures = {"asked": 1, "tight": sources == causes, "exact": answer["exact"]}
                figures |= {"named": len(sources), "true": len(causes)}
                tally.counts.update({(kind, what): int(n) for what, n in figures.items()})
                named &= sources
            if not causes <= named:
                missing = sorted(causes - named)
                tally.wrong.setdefault(seed, f"{program.text}Output {offset} misses {missing}.")
    return tally


def explore(seeds):
    tally = Tally()
    for first in seeds[::TOGETHER]:
        tally.merge(play(first))
    return tally
