"""What the river application must give, worked out from CSV files alone, in whole minutes."""

import csv
from collections import defaultdict
from datetime import datetime, timedelta
from fractions import Fraction
from pathlib import Path

DAY = 24 * 60
EPOCH = datetime(2000, 1, 1)


class Truth:
    """A reading is (station, position in its file, counting only rows with a value)."""

    def __init__(self, files: list[Path]) -> None:
        self.rows = {file.stem: _rows(file) for file in files}
        first = min(rows[0][0] for rows in self.rows.values())
        reached = min(rows[-1][0] for rows in self.rows.values())
        self.values = defaultdict(list)  # by the minute at which the hour ends
        self.members = defaultdict(set)
        for station, rows in self.rows.items():
            for position, (minute, value) in enumerate(rows):
                self.values[_up(minute, 60)].append(value)
                self.members[_up(minute, 60)].add((station, position))
            # An hour also rests on the reading that showed that this station had no more for it.
            position = 0
            for end in range(_up(first, 60), rows[-1][0] + 1, 60):
                while rows[position][0] < end:
                    position += 1
                self.members[end].add((station, position))
        self.midnights = sorted({_up(end, DAY) for end in self.values if _up(end, DAY) <= reached})

    def day(self, midnight: int) -> str:
        return f"{EPOCH + timedelta(minutes=midnight - DAY):%Y-%m-%d}"

    def fluctuation(self, midnight: int) -> float:
        means = [sum(self.values[end]) / len(self.values[end]) for end in self._hours(midnight)]
        return float(max(means) - min(means))

    def causes(self, midnight: int) -> set[tuple[str, int]]:
        # The last hour ends the day, even if it is empty.
        return set().union(*(self.members[end] for end in [*self._hours(midnight), midnight]))

    def _hours(self, midnight: int) -> list[int]:
        return [end for end in range(midnight - DAY + 60, midnight + 1, 60) if end in self.values]


def _up(minute: int, size: int) -> int:
    return -(-minute // size) * size


def _rows(file: Path) -> list[tuple[int, Fraction]]:
    with file.open() as lines:
        return [
            (
                (datetime.fromisoformat(row["datetime"]) - EPOCH) // timedelta(minutes=1),
                Fraction(row["cond"]),
            )
            for row in csv.DictReader(lines)
            if row["cond"] not in ("NULL", "-9999")
        ]
