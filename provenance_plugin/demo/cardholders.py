"""A month of seeded card transactions, with some thefts and one faulty terminal."""

import contextlib
import random
import sqlite3
import time
from pathlib import Path
from typing import Any, NamedTuple

DAY = 86_400
DAYS = 30
CARDS = 200
# For these days of the month, this terminal sends its amounts in cents.
FAULTY_TERMINAL, FAULTY_DAYS = "T007", range(14, 21)

_SEED = 7
_TERMINALS = 120
_COUNTRIES = ("DE", "FR", "NL", "ES")
# With the usual amount of each.
_CATEGORIES = {"grocery": 30, "cafe": 8, "fuel": 50, "pharmacy": 18, "electronics": 90}
_STOLEN_ONE_IN = 12

Txn = dict[str, Any]


class Terminal(NamedTuple):
    id: str
    merchant: str
    category: str
    country: str


def terminals() -> list[Terminal]:
    chance, found = random.Random(_SEED), []
    for number in range(1, _TERMINALS + 1):
        [category] = chance.choices(list(_CATEGORIES), weights=(8, 5, 3, 2, 2))
        country = _COUNTRIES[number % len(_COUNTRIES)]
        found.append(Terminal(f"T{number:03}", f"{category.title()} {number}", category, country))
    return found


def create_database(path: Path) -> None:
    """Makes the table in which the app looks terminals up."""
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.execute("CREATE TABLE terminals (id TEXT PRIMARY KEY, merchant, category, country)")
        db.executemany("INSERT INTO terminals VALUES (?, ?, ?, ?)", terminals())


def transactions(cards: int = CARDS) -> list[Txn]:
    """In order of time, up to last midnight. A theft ends them, so the last one raises an alert."""
    chance, everywhere = random.Random(_SEED), terminals()
    events = []
    for number in range(1, cards + 1):
        country = chance.choice(_COUNTRIES)
        home = [terminal for terminal in everywhere if terminal.country == country]
        abroad = [terminal for terminal in everywhere if terminal.country != country]
        spent = _habits(chance, home, abroad)
        if number == cards:
            spent += _theft(chance, abroad, DAYS * DAY - 600)
        elif number % _STOLEN_ONE_IN == 0:
            spent += _theft(chance, abroad, chance.randrange(10 * DAY, (DAYS - 1) * DAY))
        events += [(second, f"C{number:04}", at.id, amount) for second, at, amount in spent]
    start = (int(time.time()) // DAY - DAYS) * DAY
    txns = []
    for number, (second, card, terminal, amount) in enumerate(sorted(events), 1):
        is_in_cents = terminal == FAULTY_TERMINAL and second // DAY in FAULTY_DAYS
        txns.append(
            {
                "id": number,
                "time": start + second,
                "card": card,
                "terminal_id": terminal,
                "amount": round(round(amount, 2) * (100 if is_in_cents else 1), 2),
            }
        )
    return txns


def fault(first: Txn) -> tuple[int, int]:
    """When the faulty terminal began and ceased to be wrong, in the month that began with this."""
    start = first["time"] // DAY * DAY
    return start + FAULTY_DAYS.start * DAY, start + FAULTY_DAYS.stop * DAY


_Spending = list[tuple[int, Terminal, float]]  # each with its second of the month, and its amount


def _habits(chance: random.Random, home: list[Terminal], abroad: list[Terminal]) -> _Spending:
    """Most cards are used every day or two, and a few several times a day."""
    favourites, means = chance.sample(home, 4), chance.lognormvariate(0, 0.3)
    spent = []
    for _ in range(5 + round(chance.lognormvariate(2.8, 0.7))):
        [places] = chance.choices((favourites, home, abroad), weights=(80, 18, 2))
        at = chance.choice(places)
        second = chance.randrange(DAYS) * DAY + chance.randrange(7 * 3600, 22 * 3600)
        spent.append((second, at, _CATEGORIES[at.category] * means * chance.lognormvariate(0, 0.5)))
    return spent


def _theft(chance: random.Random, abroad: list[Terminal], start: int) -> _Spending:
    """A thief tries the card with small amounts, and then spends."""
    shop = chance.choice([terminal for terminal in abroad if terminal.category == "electronics"])
    trial = chance.choice(abroad)
    spent = [(start + 40 * turn, trial, chance.uniform(1, 3)) for turn in range(5)]
    return [*spent, (start + 300, shop, chance.uniform(600, 1500))]
