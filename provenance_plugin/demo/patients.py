"""Signals for `demo ecg`: made up, or read from WFDB records. Vital signs are always made up."""

import contextlib
import random
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from provenance_plugin.errors import ProvenanceError, missing_extra, quoted
from provenance_plugin.formats.text import decode

MAX_SAMPLES = 4_000_000  # in all: three hours at 360 Hz
VITALS_EVERY = 10  # seconds

_MAX_HEADER_BYTES = 1 << 20
_RATES = (100, 2000)  # what the example's detector takes
_MICROVOLTS = {"uv": 1, "mv": 1e3, "v": 1e6}
# The waves of one beat, P, Q, R, S and T: seconds from the R peak, width in seconds, microvolts.
_WAVES = (
    (-0.18, 0.025, 120),
    (-0.03, 0.008, -120),
    (0, 0.01, 1100),
    (0.03, 0.009, -250),
    (0.26, 0.05, 280),
)


class Patient(NamedTuple):
    name: str
    hz: float
    microvolts: list[int]


def synthetic() -> list[Patient]:
    """Two minutes of three hearts: one steady, one with early beats, one with a racing spell."""
    seconds, hz, rng = 120, 250, random.Random(0)
    patients = []
    for bed in (1, 2, 3):
        times = [0.4]
        while times[-1] < seconds:
            interval = rng.gauss(0.8, 0.015)
            if bed == 2 and 40 < times[-1] < 100 and len(times) % 11 == 0:
                times.append(times[-1] + 0.6 * interval)
                interval *= 1.4
            elif bed == 3 and 60 < times[-1] < 80:
                interval *= 0.55
            times.append(times[-1] + interval)
        patients.append(Patient(f"bed-{bed}", hz, waveform(times, seconds, hz, bed)))
    return patients


def waveform(beats: Sequence[float], seconds: float, hz: float, seed: int) -> list[int]:
    """Beats at these times, on a wandering baseline, with noise."""
    time = np.arange(round(seconds * hz)) / hz
    signal = 80 * np.sin(1.5 * time) + np.random.default_rng(seed).normal(0, 10, len(time))
    for beat in beats:
        near = slice(*np.searchsorted(time, (beat - 0.5, beat + 0.5)))
        for shift, width, height in _WAVES:
            signal[near] += height * np.exp(-0.5 * ((time[near] - beat - shift) / width) ** 2)
    return [round(value) for value in signal.tolist()]


def packets(patient: Patient) -> Iterator[dict[str, Any]]:
    """The signal in records of varying size, from half a second to a second and a half."""
    rng, at = random.Random(patient.name), 0
    while at < len(patient.microvolts):
        size = round(patient.hz * rng.uniform(0.5, 1.5))
        values = patient.microvolts[at : at + size]
        yield {"ts": at / patient.hz, "hz": patient.hz, "microvolts": values}
        at += size


def vital_signs(patient: Patient) -> Iterator[dict[str, Any]]:
    rng = random.Random(patient.name)
    for ts in range(0, int(len(patient.microvolts) / patient.hz) + 1, VITALS_EVERY):
        yield {
            "ts": ts,
            "bp": {"systolic": rng.randint(112, 128), "diastolic": rng.randint(72, 82)},
            "pulse": rng.randint(70, 80),
            "spo2": rng.randint(95, 99),
        }


def load(paths: Sequence[Path]) -> list[Patient]:
    """One patient for each record. A path names a record, one of its files, or a folder of them."""
    headers: dict[Path, None] = {}
    for path in paths:
        found = sorted(path.glob("*.hea")) if path.is_dir() else [_header_of(path)]
        if not found:
            raise ProvenanceError(f"{path} holds no WFDB record. Name a folder with .hea files.")
        headers.update(dict.fromkeys(header.parent.resolve() / header.name for header in found))
    patients: list[Patient] = []
    for header in headers:
        patient = _read(header, MAX_SAMPLES - sum(len(other.microvolts) for other in patients))
        if any(other.name == patient.name for other in patients):
            patient = patient._replace(name=f"{patient.name}-{len(patients) + 1}")
        patients.append(patient)
    return patients


def _header_of(path: Path) -> Path:
    for header in (path.with_name(f"{path.name}.hea"), path.with_suffix(".hea")):
        if header.is_file():
            return header
    raise ProvenanceError(
        f"{path} is not a WFDB record: there is no {path.with_suffix('.hea')}. "
        "Name a record, such as mitdb/100, whose .hea and .dat files lie side by side."
    )


def _read(header: Path, room: int) -> Patient:
    try:
        import wfdb
    except ImportError as error:
        raise missing_extra("Reading WFDB records", "ecg") from error
    name = header.with_suffix("")
    try:
        with _plain_copy(header) as copy:
            if (wfdb.rdheader(copy).sig_len or 0) > room:
                raise _too_long(header)
            record = wfdb.rdrecord(copy, channels=[0])
        signal, hz, unit = record.p_signal[:, 0], float(record.fs), str(record.units[0])
    except ProvenanceError:
        raise
    except Exception as error:  # wfdb raises errors of many kinds
        raise ProvenanceError(
            f"Cannot read the WFDB record {name}: {quoted(str(error), 200)}. Check the header, "
            "and that the signal file that it names is beside it and whole."
        ) from error
    if len(signal) > room:
        raise _too_long(header)
    if unit.lower() not in _MICROVOLTS:
        raise ProvenanceError(
            f"The first signal of {name} is in {quoted(unit)}. It must be an ECG, in volts."
        )
    if not _RATES[0] <= hz <= _RATES[1]:
        raise ProvenanceError(
            f"{name} has {hz:g} samples a second. Resample it to {_RATES[0]} to {_RATES[1]}."
        )
    signal = signal * _MICROVOLTS[unit.lower()]
    if len(wrong := np.flatnonzero(~(np.abs(signal) < 2**31 - 1))):
        raise ProvenanceError(
            f"{name} has {len(wrong)} missing or impossible samples, from {wrong[0] / hz:.1f} s. "
            "Use a part of the record without any."
        )
    return Patient(re.sub(r"[^\w.-]", "_", header.stem), hz, signal.round().astype(int).tolist())


@contextlib.contextmanager
def _plain_copy(header: Path) -> Iterator[str]:
    """The record with its header in ASCII. wfdb drops other characters, and so reads µV as V."""
    with header.open("rb") as file:
        text = decode(file.read(_MAX_HEADER_BYTES), str(header))
    if not re.search(r"^\s*[^#\s]", text, re.MULTILINE):
        raise ProvenanceError(f"{header} describes no record: it is empty. Copy it again.")
    text = re.sub("[\N{MICRO SIGN}\N{GREEK SMALL LETTER MU}]", "u", text)
    with tempfile.TemporaryDirectory(prefix="faust-provenance-") as folder:
        for sibling in header.parent.iterdir():
            if sibling != header:
                Path(folder, sibling.name).symlink_to(sibling)
        Path(folder, header.name).write_text(re.sub(r"[^\S\n]", " ", text), "ascii", "replace")
        yield str(Path(folder, header.stem))


def _too_long(header: Path) -> ProvenanceError:
    return ProvenanceError(
        f"With {header} there are over {MAX_SAMPLES:,} samples. Name fewer or shorter records."
    )
