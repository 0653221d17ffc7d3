"""Inferred answers and predictions, as text for a terminal."""

from collections.abc import Iterable
from typing import Any

from provenance_plugin.formats.answer import Answer
from provenance_plugin.inference.model.prediction import Prediction
from provenance_plugin.render.text import counted

_MOST_LINES = 12
_MOST_RANGES = 8


def percent(probability: float) -> str:
    """Never rounds a doubt to certainty, or a probability to nothing."""
    if 0.9995 <= probability < 1:
        return ">99.9%"
    return "<0.1%" if 0 < probability < 0.0005 else f"{100 * probability:.1f}%".replace(".0%", "%")


def render_inference(answer: Answer) -> str:
    probability = percent(answer["probability"])
    lines = [
        f"{answer['record']}: {answer['status']}, with probability {probability}",
        *_section("Most probable sources", map(_records, answer["sources"])),
        *_section("Certain", map(_records, answer["certain"])),
        *_section(
            "Possible",
            (f"{percent(e['probability']):>6}  {_records(e)}" for e in answer["possible"]),
        ),
        *_section("Intermediate tuples, by trigger", map(_tuples, answer["tuples"])),
        "",
    ]
    if graph := answer["graph"]:
        probability = graph["probability"]
        shown = (
            percent(probability) if probability > 0.001 else f"10^{graph['log10_probability']:.1f}"
        )
        lines.append(f"The most probable whole graph has probability {shown}.")
    if replay := answer["replay"]:
        used, left = (
            counted(replay["neighbours"], "neighbour"),
            counted(replay["survivors"], "graph"),
        )
        lines.append(f"Replay of this output and {used} left {left}.")
    return "\n".join([*lines, *caveats(answer)])


def caveats(answer: Answer) -> list[str]:
    return [
        *(f"Gap: {gap['message']}" for gap in answer["gaps"]),
        *(f"Approximate: {note}" for note in answer.get("approximations", [])),
        *(f"Warning: {warning}" for warning in answer["warnings"]),
    ]


def render_prediction(prediction: Prediction) -> str:
    width = max(len(pe.name) for pe in prediction.pes) + 2
    margin = f" (±{100 * prediction.margin:.1f}, from a sample)" if prediction.margin else ""
    lines = [
        f"Expected accuracy from timing alone, over {prediction.outputs:,} outputs{margin}",
        f"  whole graph  {percent(prediction.accuracy):>6}",
        f"  source set   {percent(prediction.source_accuracy):>6}",
        "",
    ]
    if prediction.cause is None:
        lines.append("No PE's delay causes any ambiguity.")
    else:
        lines += [
            f"Most ambiguity comes from the delay of {prediction.cause}. If one PE's never varied:",
            f"  {'PE':{width + 2}}{'share of doubt':>14}{'whole graph':>13}{'source set':>12}",
            *(
                f"  {pe.name:{width + 2}}{percent(pe.share):>14}"
                f"{percent(pe.accuracy_if_steady):>13}{percent(pe.source_accuracy_if_steady):>12}"
                for pe in prediction.pes
            ),
        ]
    return "\n".join([*lines, *(f"Approximate: {note}" for note in prediction.approximations)])


def _section(title: str, entries: Iterable[str]) -> list[str]:
    lines = list(entries)
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES:,} more, which --json shows"]
    return ["", title, *(f"  {line}" for line in lines)] if lines else []


def _records(entry: dict[str, Any]) -> str:
    ranges = entry["ranges"]
    count = sum(last - first + 1 for first, last in ranges)
    shown = ", ".join(f"{a}" if a == b else f"{a}-{b}" for a, b in ranges[:_MOST_RANGES])
    more = ", ..." if len(ranges) > _MOST_RANGES else ""
    return f"{entry['topic']}:{entry['partition']}  {shown}{more}  ({counted(count, 'record')})"


def _tuples(run: dict[str, Any]) -> str:
    span = f" to {run['last']} ({run['count']:,} tuples)" if run["count"] > 1 else ""
    return f"{percent(run['probability']):>6}  {run['pe']} at {run['first']}{span}"
