"""Judges answers by the ids that the app's own records carry."""

from collections import Counter, defaultdict

from provenance_plugin.formats.address import Address, parse_address


def addresses(entries):
    return {
        Address(entry["topic"], entry["partition"], offset)
        for entry in entries
        for first, last in entry["ranges"]
        for offset in range(first, last + 1)
    }


def _ids(record):
    return record.json["ids"].rstrip(",").split(",")


class Truth:
    def __init__(self, readings, derived):
        by_id = {_ids(reading)[0]: reading.address for reading in readings}
        assert len(by_id) == len(readings), "A reading was written twice"
        self.causes = {record.address: {by_id[i] for i in _ids(record)} for record in derived}
        self.sent_at = {record.address: record.timestamp_ms for record in derived}
        self.effects = defaultdict(set)
        for effect, causes in self.causes.items():
            for cause in causes:
                self.effects[cause].add(effect)

    def differences(self, kind, record, answer):
        """What the answer must hold and lacks, and what it holds that is not true."""
        record = parse_address(record)
        if kind == "why":
            given = addresses(answer["sources"])
            return self.causes[record] - given, given - self.causes[record]
        given, true = addresses(answer["derived"]), self.effects[record]
        due = {effect for effect in true if self.sent_at[effect] < answer["as_of"]}
        return set() if answer["pending"] else due - given, given - true


class Tally:
    def __init__(self, truth):
        self.truth = truth
        self.counts = defaultdict(Counter)
        self.gaps = Counter()
        self.wrong = []

    def add(self, phase, kind, record, answer):
        counts, status = self.counts[f"{kind} {phase}"], answer["status"]
        if status not in ("complete", "partial"):
            counts["refused"] += 1
            return
        missing, extra = self.truth.differences(kind, record, answer)
        counts.update(["answers", status])
        counts["exact"] += answer["exact"]
        counts["pending"] += bool(answer.get("pending"))
        counts["lacking"] += status == "partial" and bool(missing)
        self.gaps.update({gap["kind"] for gap in answer["gaps"]})
        silent, overclaimed = status == "complete" and missing, answer["exact"] and extra
        counts["silent"] += bool(silent)
        counts["overclaimed"] += bool(overclaimed)
        if silent or overclaimed:
            differences = {"missing": sorted(map(str, missing)), "extra": sorted(map(str, extra))}
            self.wrong.append({"phase": phase, "record": record, **differences, "answer": answer})

    def total(self, name):
        return sum(counts[name] for counts in self.counts.values())

    def report(self):
        shares = ("complete", "exact", "partial", "lacking", "pending")
        numbers = ("answers", "silent", "overclaimed", "refused")
        rows = {**dict(sorted(self.counts.items())), "all": sum(self.counts.values(), Counter())}
        lines = [f"{'':14}" + "".join(f"{name:>12}" for name in (*numbers, *shares))]
        for title, counts in rows.items():
            cells = [f"{counts[name]:>12,}" for name in numbers]
            cells += [f"{counts[name] / max(counts['answers'], 1):>12.1%}" for name in shares]
            lines.append(f"{title:14}{''.join(cells)}")
        return "\n".join(
            [
                *lines,
                "silent: complete, and lacks a true record. overclaimed: exact, and holds a false",
                "one. lacking: partial, and does lack one. refused: an error, or no answer.",
                f"Answers with each kind of gap: {dict(self.gaps.most_common())}",
            ]
        )
