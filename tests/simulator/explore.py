"""Plays seeds, and counts how their answers came out."""

import random
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field

from tests.index.small import supporting_parts
from tests.simulator.examiner import Examiner
from tests.simulator.history import CLASSES, History, ResetHistory

KINDS = ("why", "why --table", "impact")
GRADES = ("exact", "complete", "partial", "refused")
# How many questions of each kind are asked at a moment.
_MIDWAY, _AT_THE_END = (0.5, 0.4, 1.1), (2, 1, 3)
# These answers keep every promise, but tell a user less than they could have.
_CAUTIOUS = ("needless doubt", "pending at the end")


@dataclass
class Tally:
    """Counts are by class of history, kind of query, and whether it was asked at the end."""

    seeds: int = 0
    counts: Counter = field(default_factory=Counter)
    failed: dict = field(default_factory=dict)  # seed: its kinds of failure
    reports: dict = field(default_factory=dict)

    def add(self, row, result):
        verdict, counts = result.verdict, self.counts
        counts[*row, result.grade] += 1
        counts["excused records"] += verdict.excused
        counts["excused answers"] += bool(verdict.excused)
        counts.update(("broken", clause) for clause in verdict.broken if verdict.excused)
        if result.grade == "complete":
            counts[*row, "named"] += verdict.named
            counts[*row, "true"] += verdict.true

    def merge(self, other):
        self.seeds += other.seeds
        self.counts.update(other.counts)
        self.failed |= other.failed
        self.reports |= other.reports

    @property
    def wrong(self):
        return [
            seed
            for seed, kinds in self.failed.items()
            if not all(kind.endswith(_CAUTIOUS) for kind in kinds)
        ]

    def total(self, *row):
        return sum(self.counts[*row, grade] for grade in GRADES)

    def share(self, *row, grades):
        return sum(self.counts[*row, grade] for grade in grades) / max(self.total(*row), 1)

    def width(self, *row):
        """Records named for each true one, in answers that are complete and not exact."""
        return self.counts[*row, "named"] / max(self.counts[*row, "true"], 1)

    def __str__(self):
        lines = [f"{'':29} asked {' '.join(f'{grade:>8}' for grade in GRADES)}    width"]
        for at_end in (True, False):
            for row in [(name, kind, at_end) for name in ("calm", *CLASSES) for kind in KINDS]:
                shares = " ".join(f"{self.share(*row, grades=[grade]):8.1%}" for grade in GRADES)
                name = f"{'end' if at_end else 'midway':6} {row[0]:8} {row[1]:11}"
                lines.append(f"{name} {self.total(*row):7} {shares} {self.width(*row):8.2f}")
        lines.append(
            f"Excused by the ownership assumption: {self.counts['excused records']} records, "
            f"in {self.counts['excused answers']} answers. By clause: "
            + ", ".join(f"{clause} {self.counts['broken', clause]}" for clause in "abc")
        )
        lines.append(
            f"Of {self.seeds} seeds, {len(self.wrong)} have a wrong answer, and "
            f"{len(self.failed) - len(self.wrong)} more have one that is too cautious."
        )
        for kind in sorted({kind for kinds in self.failed.values() for kind in kinds}):
            seeds = sorted(seed for seed, kinds in self.failed.items() if kind in kinds)
            lines.append(f"  {kind}: {len(seeds)}, such as {seeds[:10]}")
        return "\n".join(lines)


def play(seed, faults=None, *, has_calls=False, has_resets=False, reports_all=False):
    history = (ResetHistory if has_resets else History)(seed, faults, has_calls=has_calls)
    rng, tally = random.Random(f"questions {seed}"), Tally(1)
    world, results = history.world, []
    examiner = Examiner(world)
    for _ in history.play():
        with supporting_parts() if seed % 2 else nullcontext():
            examiner.catch_up(reopens=rng.random() < 0.05)
        for result in _sample(examiner, rng) if examiner.knows_every_app() else ():
            tally.add((history.kind, result.kind, world.is_settled), result)
            results.append(result)
    if wrong := [result for result in results if result.verdict.faults]:
        tally.failed[seed] = {f"{r.kind}, {kind}" for r in wrong for kind, _ in r.verdict.faults}
    if wrong or reports_all:
        head = f"Seed {seed}, with {sorted(history.faults)}. Again: --seeds {seed}:{seed + 1} -v"
        head += " --calls" * has_calls + " --resets" * has_resets
        shown = map(str, results if reports_all else wrong)
        tally.reports[seed] = "\n\n".join([head, world.story(), *shown])
    return tally


def play_noting_seed(seed, **options):
    """Not in __main__, which the processes of a pool do not import unless they are forked."""
    try:
        return play(seed, **options)
    except Exception as error:
        error.add_note(f"in seed {seed}")
        raise


def _sample(examiner, rng):
    world = examiner.world
    counts = _AT_THE_END if world.is_settled else _MIDWAY
    has_rules = any(app.has_rules for app in world.apps)
    for (method, targets), count in zip(examiner.questions().items(), counts, strict=True):
        for target in rng.sample(targets, min(int(count + rng.random()), len(targets))):
            fields = {"graph": rng.choice(("none", "none", "summary", "full"))}
            if rng.random() < (0.35 if has_rules else 0.1):
                fields["rules"] = False
            yield method(target, **fields)


def explore(seeds, faults=None, *, has_calls=False):
    tally = Tally()
    for seed in seeds:
        tally.merge(play(seed, faults, has_calls=has_calls))
    return tally
