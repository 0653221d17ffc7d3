"""Seeded inputs for each load, with the true causes of each output that they must produce.

A generator gives the values to send, and a list with one set of positions for each output, in
order. The last value always makes an output, which tells when a worker has finished.
"""

import random
from collections import defaultdict

METERS = 100
CARS = 500
_PAYLOAD = {"sensor": "station-7", "unit": "uS/cm", "quality": "good"}


def passing(size, rng):
    values = [{"n": n, "v": rng.random(), **_PAYLOAD} for n in range(size // 100 * 100)]
    return values, [{n} for n in range(99, len(values), 100)]


def mapping(size, rng):
    return [{"n": n, "v": rng.random(), **_PAYLOAD} for n in range(size)], [
        {n} for n in range(size)
    ]


class _Prefix:
    """The first positions of a list, without copying them for every output."""

    def __init__(self, positions):
        self._positions, self._length = positions, len(positions)

    def __iter__(self):
        return iter(self._positions[: self._length])


def counting(size, rng, keys=100):
    values, causes, seen = [], [], defaultdict(list)
    for n in range(size):
        key = f"key-{rng.randrange(keys)}"
        values.append({"n": n, "k": key, **_PAYLOAD})
        seen[key].append(n)
        causes.append(_Prefix(seen[key]))
    return values, causes


def changing(size, rng):
    values, pasts = counting(size, rng)
    return values, [list(past)[-2:] for past in pasts]


def windowing(size, rng, window):
    size = size // 100 * 100
    values = [{"n": n, "v": rng.random(), **_PAYLOAD} for n in range(size)]
    return values, [range(n // window * window, n + 1) for n in range(99, size, 100)]


def _road(size, rng):
    """Linear Road reports, and for each breakdown the positions of its cars' four reports."""
    slots = max(8, size // CARS) // 8 * 8
    values, breakdowns = [], []
    for first in range(0, slots, 8):
        cars = [*rng.sample(range(CARS - 2), 8), CARS - 2, CARS - 1]
        # Six cars stop alone, and two pairs stop at one spot each, for the last four reports.
        spots = dict(zip(cars, [*range(1, 8), 7, 8, 8], strict=True))
        reports = defaultdict(set)
        for slot in range(first, first + 8):
            for car in range(CARS):
                stopped = car in spots and slot >= first + 4
                position = spots[car] * 1000 if stopped else rng.randrange(10_000, 500_000)
                if stopped:
                    reports[car].add(len(values))
                speed = 0 if stopped else rng.randint(20, 100)
                where = {
                    "xway": 0,
                    "lane": car % 4,
                    "dir": 0,
                    "seg": position // 5280,
                    "pos": position,
                }
                values.append({"type": 0, "time": slot * 30, "vid": car, "speed": speed, **where})
        breakdowns.append([(spots[car], reports[car]) for car in sorted(cars)])
    return values, breakdowns


def stopping(size, rng):
    values, breakdowns = _road(size, rng)
    return values, [reports for cars in breakdowns for _, reports in cars]


def crashing(size, rng):
    values, breakdowns = _road(size, rng)
    causes = []
    for cars in breakdowns:
        at_spot = {}
        for spot, reports in cars:
            if spot in at_spot:
                causes.append(at_spot[spot] | reports)
            at_spot[spot] = reports
    return values, causes


def _grid(size, rng, special, consumption):
    """Smart Grid readings, and for each day the positions of its special meters' readings."""
    values, days = [], []
    for day in range(max(1, size // (24 * METERS))):
        chosen = [*sorted(rng.sample(range(METERS - 1), special - 1)), METERS - 1]
        readings = {meter: set() for meter in chosen}
        for hour in range(day * 24, day * 24 + 24):
            for meter in range(METERS):
                if meter in readings:
                    readings[meter].add(len(values))
                used = consumption if meter in readings else rng.randint(1, 8)
                values.append({"hour": hour, "meter": meter, "consumption": used})
        days.append(list(readings.values()))
    return values, days


def blacking_out(size, rng):
    values, days = _grid(size, rng, special=8, consumption=0)
    return values, [set().union(*meters) for meters in days]


def spiking(size, rng):
    values, days = _grid(size, rng, special=3, consumption=30)
    return values, [readings for meters in days for readings in meters]


# By name: the generator, the agents in apps.py, and a number of records that takes a few seconds.
LOADS = {
    "filter": (passing, "filter", 60_000),
    "map": (mapping, "map", 24_000),
    "counter": (counting, "counter", 14_000),
    "RocksDB counter": (lambda size, rng: counting(size, rng, 1000), "counter:rocksdb", 14_000),
    "change": (changing, "change", 14_000),
    "stopped vehicle": (stopping, "stopped", 56_000),
    "accident": (crashing, "accident", 56_000),
    "blackout": (blacking_out, "blackout", 19_200),
    "anomaly": (spiking, "anomaly", 19_200),
    "window of 10": (lambda size, rng: windowing(size, rng, 10), "window:10", 100_000),
    "window of 100,000": (
        lambda size, rng: windowing(size, rng, 100_000),
        "window:100000",
        100_000,
    ),
    "1,000,000 keys": (lambda size, rng: counting(size, rng, 1_000_000), "counter", 14_000),
}


def generate(name, scale=1.0, seed=1):
    generator, _, size = LOADS[name]
    return generator(int(size * scale), random.Random(seed))
