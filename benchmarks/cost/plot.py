"""Draws each variant's speed against plain Faust."""

import matplotlib
import numpy as np

_COLOURS = {"capture": "#1769aa", "opentelemetry": "#e69f00", "annotation": "#999999"}
_LABELS = {
    "capture": "faust-provenance",
    "opentelemetry": "OpenTelemetry",
    "annotation": "annotation",
}


def draw(speeds, path):
    matplotlib.use("agg")
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(9, 3.6), layout="constrained")
    places = np.arange(len(speeds))
    for number, (variant, colour) in enumerate(_COLOURS.items()):
        heights = [speed.get(variant, np.nan) for speed in speeds.values()]
        bars = axes.bar(
            places + (number - 1) * 0.28, heights, 0.26, color=colour, label=_LABELS[variant]
        )
        axes.bar_label(bars, fmt="%.2f", fontsize=8, label_type="center", color="white")
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(places, list(speeds))
    axes.set_ylabel("speed against plain Faust")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)
