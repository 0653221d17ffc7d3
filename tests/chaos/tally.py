"""Counts what answers got right and wrong, and how much wider than the truth they were."""

from collections import Counter, defaultdict

from provenance_plugin.formats.address import parse_address
from tests.chaos.truth import addresses

_NUMBERS = ("answers", "silent", "overclaimed", "unjustified", "refused")
_SHARES = ("complete", "exact", "doubtful", "partial", "lacking", "pending")
_LEGEND = """\
silent: complete, and lacks a true record. overclaimed: exact, and holds a false or doubtful one.
unjustified: doubts a record that no lost step can excuse. refused: an error, or no answer.
lacking: partial, and does lack a record."""


class Tally:
    """`quiet` is the derived records that there were when the last questions began."""

    def __init__(self, truth, doubt, quiet):
        self.counts = defaultdict(Counter)
        self.wrong = []
        self._truth, self._doubt, self._quiet = truth, doubt, quiet
        self._gaps, self._reasons, self._records = Counter(), Counter(), Counter()
        self._widths = defaultdict(list)

    def add(self, phase, kind, record, answer):
        counts, status = self.counts[f"{kind} {phase}"], answer["status"]
        if status not in ("complete", "partial"):
            counts["refused"] += 1
            return
        address, truth = parse_address(record), self._truth
        doubtful, reasons = addresses(answer.get("doubtful", ())), {}
        if kind == "why":
            given, true = addresses(answer["sources"]), truth.causes[address]
            missing = true - given
        else:
            given, true = addresses(answer["derived"]), truth.effects[address]
            if phase == "during":
                missing = true - given - truth.excused(address, answer)
            else:
                missing = (true & self._quiet) - given
                reasons = self._doubt.unjustified(address, doubtful)
                self._records["doubtful"] += len(doubtful)
                self._records["folder"] += sum(map(self._doubt.needs_folder, doubtful))
                self._records["unmarked"] += len(given - true - doubtful)
            reasons |= dict.fromkeys(doubtful - given, "it is not in derived")
            if status == "complete" and not answer["exact"]:
                self._widths[phase].append((len(given - true), len(given) / max(len(true), 1)))
        faults = {
            "silent": missing if status == "complete" else (),
            "overclaimed": (given - true) | doubtful if answer["exact"] else (),
            "unjustified": [f"{at}: {reason}" for at, reason in reasons.items()],
        }
        faults = {name: sorted(map(str, found)) for name, found in faults.items() if found}
        counts.update(["answers", status, *faults])
        counts["exact"] += answer["exact"]
        counts["doubtful"] += bool(doubtful)
        counts["pending"] += bool(answer.get("pending"))
        counts["lacking"] += status == "partial" and bool(missing)
        self._gaps.update({gap["kind"] for gap in answer["gaps"]})
        self._reasons.update(set(reasons.values()))
        if faults:
            self.wrong.append({"phase": phase, "record": record, **faults, "answer": answer})

    def total(self, name):
        return sum(counts[name] for counts in self.counts.values())

    def report(self):
        rows = {**dict(sorted(self.counts.items())), "all": sum(self.counts.values(), Counter())}
        lines = [f"{'':14}" + "".join(f"{name:>12}" for name in (*_NUMBERS, *_SHARES))]
        for title, counts in rows.items():
            cells = [f"{counts[name]:>12,}" for name in _NUMBERS]
            cells += [f"{counts[name] / max(counts['answers'], 1):>12.1%}" for name in _SHARES]
            lines.append(f"{title:14}{''.join(cells)}")
        lines += [_LEGEND, f"Answers with each kind of gap: {dict(self._gaps.most_common())}"]
        lines += [f"Unjustified in {n:,} answers: {reason}" for reason, n in self._reasons.items()]
        for phase, widths in sorted(self._widths.items()):
            extra, ratios = zip(*widths, strict=True)
            lines.append(
                f"impact {phase}, {len(widths):,} complete and not exact: extra records "
                f"{_spread(extra, ',')}; given / true {_spread(ratios, '.2f')}"
            )
        lines.append(
            "Records in impact after: {doubtful:,} doubtful, of which {folder:,} only by a RocksDB "
            "folder; {unmarked:,} false and not doubtful".format_map(self._records)
        )
        return "\n".join(lines)


def _spread(values, form):
    ordered = sorted(values)
    shares = {"median": 50, "p90": 90, "max": 100}
    ranks = {name: -(-len(ordered) * share // 100) for name, share in shares.items()}
    return ", ".join(f"{name} {ordered[rank - 1]:{form}}" for name, rank in ranks.items())
