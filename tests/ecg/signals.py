import functools
import itertools

import wfdb

from agents.ecg_signal import detect
from tests.support.data import shared_data

HZ = 360
NOT_BEATS = "+~|"


@functools.cache
def recording(name):
    """The first lead in microvolts, and the times of the published beats."""
    path = str(shared_data("mitbih") / name)
    millivolts = wfdb.rdrecord(path, channels=[0]).p_signal[:, 0]
    notes = wfdb.rdann(path, "atr")
    pairs = zip(notes.sample.tolist(), notes.symbol, strict=True)
    beats = [sample / HZ for sample, symbol in pairs if symbol not in NOT_BEATS]
    return (millivolts * 1000).round().astype(int).tolist(), beats


def packed(samples, sizes, start=0.0, hz=HZ):
    at = 0
    for size in itertools.cycle(sizes):
        if at >= len(samples):
            return
        yield {"ts": start + at / hz, "hz": hz, "microvolts": samples[at : at + size]}
        at += size


def beats_of(packets):
    tail, beats = None, []
    for packet in packets:
        tail, found = detect(tail, packet)
        beats += found
    return beats


def matches(found, true, tolerance=0.150):
    """How many times pair off, one to one, within the tolerance."""
    count = i = j = 0
    while i < len(found) and j < len(true):
        if abs(found[i] - true[j]) <= tolerance:
            count, i, j = count + 1, i + 1, j + 1
        elif found[i] < true[j]:
            i += 1
        else:
            j += 1
    return count
