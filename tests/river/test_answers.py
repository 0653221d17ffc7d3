"""The river application's outputs and their provenance, against the CSV files alone."""

import random
from datetime import datetime, timedelta

import pytest

from provenance_plugin import Client
from provenance_plugin.demo import sensors
from tests.river.truth import Truth
from tests.support.data import WHOLE_RECORDINGS, shared_data
from tests.support.rig import Rig
from tests.support.waiting import wait_until

# The first test also waits for up to 70,000 readings to pass through Faust.
pytestmark = pytest.mark.timeout(1000)


def logan_river(folder):
    files = sorted(shared_data("logan-river").glob("*.csv"))
    if WHOLE_RECORDINGS:
        return files
    for file in files:  # January and February
        head, *rows = file.read_text().splitlines()
        (folder / file.name).write_text("\n".join([head, *(r for r in rows if r < "2019-03")]))
    return sorted(folder.glob("*.csv"))


def patchy(folder):
    """Irregular times, a late starter, and hours and days in which every sensor is silent."""
    chance = random.Random(1)
    start = datetime(2020, 2, 25)
    silent = {*range(30, 33), *range(46, 49), *range(70, 125)}
    for station, first_hour in (("a", 0), ("b", 5), ("c", 27)):
        rows = [
            f"{start + timedelta(minutes=minute)},{chance.choice([0, -9999, 'NULL', minute / 10])}"
            for minute in range(first_hour * 60, 200 * 60, 10)
            if minute // 60 not in silent and chance.random() < 0.5
        ]
        (folder / f"{station}.csv").write_text("\n".join(["datetime,cond", *rows]))
    return sorted(folder.glob("*.csv"))


class River:
    def __init__(self, rig, files):
        self.truth = Truth(files)
        self.rig = rig
        rig.topics(*(f"sensor-{file.stem}" for file in files), "readings", "means", "ranges")
        [output] = rig.topics("fluctuation")
        agent = rig.serve(wait=False)
        stations = ",".join(file.stem for file in files)
        env = {"RIVER_PREFIX": rig.named(""), "RIVER_STATIONS": stations}
        rig.worker("agents.river", env=env, wait=False)
        self.addresses = {
            (station, position): address
            for station, values in sensors.values(sensors.load(files)).items()
            for position, address in enumerate(
                rig.kafka.produce(rig.named(f"sensor-{station}"), values)
            )
        }
        records = rig.kafka.read(output, len(self.truth.midnights), timeout=900)
        agent.wait_ready()
        self.fluctuations = dict(zip(self.truth.midnights, records, strict=True))


@pytest.fixture(scope="module", params=[patchy, logan_river])
def river(request, broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("river")
    files = request.param(folder)
    with Rig(broker, folder) as rig:
        yield River(rig, files)


@pytest.fixture
def client(river):
    with Client(river.rig.broker, prefix=river.rig.name, timeout=60) as client:
        yield client


def records(entries):
    return {
        (entry["topic"], entry["partition"], offset)
        for entry in entries
        for first, last in entry["ranges"]
        for offset in range(first, last + 1)
    }


def test_each_day_has_its_fluctuation(river):
    for midnight, record in river.fluctuations.items():
        # The app rounds each mean to a thousandth.
        expected = pytest.approx(river.truth.fluctuation(midnight), abs=0.0011)
        assert record.json == {"day": river.truth.day(midnight), "fluctuation": expected}


def test_each_fluctuations_causes_are_exactly_its_readings(river, client):
    for midnight, record in river.fluctuations.items():
        answer = client.why(str(record.address))
        assert (answer["status"], answer["exact"]) == ("complete", True), answer["gaps"]
        expected = {river.addresses[reading][:3] for reading in river.truth.causes(midnight)}
        assert records(answer["sources"]) == expected, record.json


def test_a_readings_impact_is_the_days_that_it_caused(river, client):
    days = {reading: set() for reading in river.addresses}
    for midnight, record in river.fluctuations.items():
        for reading in river.truth.causes(midnight):
            days[reading].add(record.address[:3])
    # Some readings of each kind: those in no finished day, in one day, and in several.
    kinds = [[reading for reading in days if min(len(days[reading]), 2) == n] for n in range(3)]
    assert all(kinds)
    chance = random.Random(2)
    for reading in (
        reading for kind in kinds for reading in chance.sample(kind, min(8, len(kind)))
    ):

        def settled(address=river.addresses[reading]):
            answer = client.impact(str(address))
            return None if answer["pending"] else answer

        answer = wait_until(settled, "the pipeline to be quiet")
        assert answer["status"] == "complete"
        derived = [e for e in answer["derived"] if e["topic"] == river.rig.named("fluctuation")]
        assert records(derived) == days[reading], reading
