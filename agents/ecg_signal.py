"""The ECG application's logic, with no Faust in it. An example, not a medical device.

The QRS detector takes the usual steps (smooth, differentiate, rectify, integrate, threshold), but
has no running threshold, which would make each beat depend on all of history. Whether a sample
is a beat depends only on the `WARM_UP` seconds before it and the `LOOK_AHEAD` seconds after it.
The arithmetic is in integers, so it does not matter how the samples were packed.
"""

from itertools import pairwise
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

WARM_UP = 2.0
LOOK_AHEAD = 0.5
SLOWEST_RATE, FASTEST_RATE = 100, 2000  # samples per second

SMOOTHING = 0.025
SLOPE_SPAN = 0.02
QRS_WIDTH = 0.08
REFRACTORY = 0.22
THRESHOLD_PERCENT = 33  # of the window's highest energy
NOISE_FLOOR = 20  # µV of change over SLOPE_SPAN

INTERVALS_JUDGED = 8
SLOW, FAST = 50, 100  # beats per minute
IRREGULAR = 0.25  # the step from one interval to the next, as a share of their mean


class Packet(TypedDict):
    ts: float  # of the first sample, in seconds
    hz: float
    microvolts: list[int]


class Beat(TypedDict):
    ts: float
    energy: int


class Tail(TypedDict):
    """What the detector keeps of an unbroken signal: at most one window of its samples."""

    origin: float
    hz: float
    count: int  # samples since the origin
    microvolts: list[int]


def detect(tail: Tail | None, packet: Packet) -> tuple[Tail | None, list[Beat]]:
    """The new tail, and the beats that this packet settles. A break in time starts afresh."""
    hz = packet["hz"]
    if not SLOWEST_RATE <= hz <= FASTEST_RATE:
        return None, []
    if tail is None or not _continues(tail, packet):
        tail = Tail(origin=packet["ts"], hz=hz, count=0, microvolts=[])
    samples = tail["microvolts"] + packet["microvolts"]
    first = tail["count"] - len(tail["microvolts"])
    before, after = int(WARM_UP * hz), int(LOOK_AHEAD * hz)
    beats = [
        Beat(ts=tail["origin"] + (first + index) / hz, energy=energy)
        for index, energy in _peaks(samples, hz, before, after)
    ]
    kept = samples[-(before + after) :]
    return Tail(origin=tail["origin"], hz=hz, count=first + len(samples), microvolts=kept), beats


def judge(intervals: list[float]) -> tuple[str, float]:
    """The rhythm of some RR intervals, and their rate in beats per minute."""
    mean = sum(intervals) / len(intervals)
    bpm = round(60 / mean, 1)
    if any(abs(later - earlier) > IRREGULAR * mean for earlier, later in pairwise(intervals)):
        return "IRREGULAR", bpm
    return "SLOW" if bpm < SLOW else "FAST" if bpm > FAST else "NORMAL", bpm


def _continues(tail: Tail, packet: Packet) -> bool:
    behind = (packet["ts"] - tail["origin"]) * tail["hz"] - tail["count"]
    return packet["hz"] == tail["hz"] and abs(behind) < 0.5


def _peaks(samples: list[int], hz: float, before: int, after: int) -> list[tuple[int, int]]:
    """The index and energy of each beat whose whole window is in `samples`."""
    if len(samples) <= before + after:
        return []
    smoothing, span, width = (round(s * hz) for s in (SMOOTHING, SLOPE_SPAN, QRS_WIDTH))
    smooth = _sums(np.array(samples, dtype=np.int64), smoothing)
    energy = _sums(_sums(np.abs(smooth[span:] - smooth[:-span]), width), width)
    # energy[i] comes from samples[i : i + reach + 1], and belongs to the middle one.
    reach = len(samples) - len(energy)
    middle, quiet, scale = reach // 2, round(REFRACTORY * hz), smoothing * width * width

    centres = np.arange(before - middle, len(samples) - after - middle)
    summits = (energy[centres] > energy[centres - 1]) & (energy[centres] >= energy[centres + 1])
    peaks = []
    for at in centres[summits].tolist():
        height, sample = int(energy[at]), at + middle
        highest = int(energy[sample - before : sample + after - reach + 1].max())
        if (
            100 * height >= THRESHOLD_PERCENT * highest
            and height >= NOISE_FLOOR * scale
            and height > energy[at - quiet : at].max()
            and height >= energy[at : at + quiet].max()
        ):
            peaks.append((sample, height // scale))
    return peaks


def _sums(values: NDArray[np.int64], width: int) -> NDArray[np.int64]:
    return np.convolve(values, np.ones(width, dtype=np.int64), "valid")
