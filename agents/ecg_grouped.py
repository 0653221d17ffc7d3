"""The ECG application, keeping only the samples, the vital signs and the alerts."""

from agents.ecg import alert, app, beats, detect, intervals, judge, measure, prov, rhythms

__all__ = ["app"]

# A step of `detect` filters a whole packet, so a replay gets through fewer of them in a second.
prov.group(
    "arrhythmia",
    detect,
    measure,
    judge,
    alert,
    discard=[beats, intervals, rhythms],
    snapshot_every=500,
)
