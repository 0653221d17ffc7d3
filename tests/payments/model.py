"""The payments app's alerts, and what each of them used, worked out without Faust or the plugin."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from agents.payments_scorer import score


class Expected(NamedTuple):
    score: float
    reasons: list[str]
    # The ids of the transactions that each input of the decision came from.
    features: dict[str, set[int]]
    mean: float

    @property
    def used(self) -> set[int]:
        """Each of these was looked up once. Only the alert's own was scored for it."""
        return set().union(*self.features.values())


def alerts_of(txns, terminals, factor=8) -> dict[str, Expected]:
    return {name: each for name, each in decisions_of(txns, terminals, factor) if each.reasons}


def decisions_of(txns, terminals, factor=8) -> Iterator[tuple[str, Expected]]:
    """It keeps no running state: each decision is made afresh from the card's past."""
    terminals = {terminal.id: terminal for terminal in terminals}
    pasts = defaultdict(list)
    for txn in txns:
        past, at = pasts[txn["card"]], terminals[txn["terminal_id"]]
        recent, previous = past[-5:], past[-1:]
        window = [other for other in past if other["time"] // 600 == txn["time"] // 600]
        mean = fmean(other["amount"] for other in past or [txn])
        risk = score(
            {
                "ratio": txn["amount"] / mean,
                "category": at.category,
                "new_terminal": all(other["terminal_id"] != at.id for other in recent),
                "new_country": any(
                    terminals[other["terminal_id"]].country != at.country for other in previous
                ),
                "attempts": len(window) + 1,
            }
        )
        tests = {
            "amount": len(past) >= 5 and txn["amount"] > factor * mean,
            "velocity": len(window) >= 4,
            "score": risk >= 0.8,
        }
        parts = {
            "trigger": [txn],
            "profiles": past,
            "recent_terminals": recent,
            "last_country": previous,
            "attempts": window,
        }
        features = {name: {other["id"] for other in part} for name, part in parts.items()}
        reasons = [reason for reason, holds in tests.items() if holds]
        yield f"A-{txn['id']}", Expected(risk, reasons, features, mean)
        past.append(txn)
