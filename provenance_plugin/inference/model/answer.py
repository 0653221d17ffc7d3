"""An inference as JSON data, with records named by their addresses again."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from provenance_plugin.formats.answer import Answer, new_answer
from provenance_plugin.inference.model.chain import Stage, TimedChain
from provenance_plugin.inference.model.result import (
    CLOSE,
    Inference,
    LikeliestGraph,
    SourceSet,
    Spans,
    joined,
)
from provenance_plugin.inference.model.views import Output, TopicView

MOST_ALTERNATIVES = 10
MOST_NODES = 1000
MOST_EDGES = 20_000
_MOST_ALTERNATIVE_RANGES = 2000

JsonEntry = dict[str, Any]


def inferred_answer(
    chain: TimedChain, views: Mapping[str, TopicView], output: Output, inference: Inference
) -> Answer:
    chosen, probability = inference.source_sets[0]
    names = _AddressNamer(chain, views)
    nodes, edges = names.graph(inference.graph, chosen) if inference.graph else ([], [])
    since, before = chain.boundary(output.tick)
    return new_answer(
        "",
        "inferred",
        probability=_rounded(probability),
        exact=_rounded(probability) == 1 and not inference.approximations,
        sources=names.sources(chosen),
        **names.by_certainty(inference),
        source_sets=[
            {"probability": _rounded(probability), "sources": names.sources(spans)}
            for spans, probability in inference.source_sets[:MOST_ALTERNATIVES]
            if sum(map(len, spans)) <= _MOST_ALTERNATIVE_RANGES
        ],
        tuples=[run for stage in chain.stages for run in names.tuples(stage, inference)],
        graph=inference.graph
        and {
            "probability": _rounded(inference.graph.probability),
            "log10_probability": round(inference.graph.log_probability / math.log(10), 9) + 0.0,
        },
        nodes=nodes,
        edges=edges,
        tick=output.tick,
        boundary=None if chain.counts else [since, before],
        replay=replay_report(inference.survivors, inference.neighbours)
        if inference.survivors
        else None,
        approximations=inference.approximations,
        warnings=list(inference.warnings),
    )


def replay_report(survivors: list[float], neighbours: int) -> JsonEntry:
    return {
        "outcome": ("none", "one", "several")[min(len(survivors), 2)],
        "survivors": len(survivors),
        "probabilities": [_rounded(probability) for probability in survivors[:MOST_ALTERNATIVES]],
        "neighbours": neighbours,
    }


def _rounded(probability: float) -> float:
    return 1.0 if probability >= 1 - CLOSE else float(f"{probability:.12g}")


class _AddressNamer:
    def __init__(self, chain: TimedChain, views: Mapping[str, TopicView]) -> None:
        self._chain, self._views = chain, views

    def entries(self, topic: str, spans: Spans) -> list[JsonEntry]:
        if not spans:
            return []
        view = self._views[topic]
        partitions = np.concatenate([view.partitions[start:end] for start, end in spans])
        offsets = np.concatenate([view.offsets[start:end] for start, end in spans])
        found = []
        for partition in (
            np.flatnonzero(np.bincount(partitions - partitions.min())) + partitions.min()
        ):
            own = np.sort(offsets[partitions == partition])
            breaks = np.flatnonzero(np.diff(own) > 1)
            ranges = np.stack([own[np.r_[0, breaks + 1]], own[np.r_[breaks, -1]]], axis=1)
            found.append({"topic": topic, "partition": int(partition), "ranges": ranges.tolist()})
        return found

    def sources(self, source_set: SourceSet) -> list[JsonEntry]:
        pairs = zip(self._chain.sources, source_set, strict=True)
        return [entry for topic, spans in pairs for entry in self.entries(topic, spans)]

    def by_certainty(self, inference: Inference) -> dict[str, list[JsonEntry]]:
        certain, possible = [], []
        for topic, shares in inference.records.items():
            groups: dict[float, list[tuple[int, int]]] = {}
            for start, end, probability in shares:
                groups.setdefault(_rounded(probability), []).append((start, end))
            certain += self.entries(topic, joined(groups.pop(1.0, [])))
            for probability, spans in sorted(groups.items(), reverse=True):
                possible += [
                    {**e, "probability": probability} for e in self.entries(topic, joined(spans))
                ]
        return {"certain": certain, "possible": possible}

    def trigger(self, stage: Stage, key: int) -> int | str:
        """A timer's tick. A count trigger takes the name of the tuple or record that fired it."""
        while stage.counted:
            if view := self._views.get(stage.inputs[0].view):
                return f"{view.topic}:{view.partitions[key]}:{view.offsets[key]}"
            stage = self._chain.named[stage.inputs[0].view]
        return key

    def tuples(self, stage: Stage, inference: Inference) -> Iterator[JsonEntry]:
        """Runs of consecutive firings that are equally likely."""
        keys, probabilities = inference.tuples[stage.name]
        apart = (np.diff(keys) != stage.every) | (np.abs(np.diff(probabilities)) > CLOSE)
        starts = [0, *(np.flatnonzero(apart) + 1).tolist()] if len(keys) else []
        for start, end in zip(starts, [*starts[1:], len(keys)], strict=False):
            yield {
                "pe": stage.name,
                "first": self.trigger(stage, int(keys[start])),
                "last": self.trigger(stage, int(keys[end - 1])),
                "count": end - start,
                "probability": _rounded(float(probabilities[start])),
            }

    def graph(
        self, graph: LikeliestGraph, source_set: SourceSet
    ) -> tuple[list[JsonEntry], list[JsonEntry]]:
        """A node for each inner tuple or, where they are too many, for each PE."""
        nodes: dict[str, JsonEntry] = {}
        edges: list[JsonEntry] = []
        if sum(map(len, graph.keys.values())) > MOST_NODES:
            return self._summary(graph, source_set)
        for stage in self._chain.stages:
            for key in graph.keys[stage.name]:
                trigger = self.trigger(stage, key)
                name = f"{stage.name}@{trigger}"
                for source, window in zip(stage.inputs, graph.reads(stage.name, key), strict=True):
                    if isinstance(window, range):
                        spans = joined([(window.start, window.stop)])
                        edges += _record_edges(self.entries(source.view, spans), name, nodes)
                        continue
                    producer = self._chain.named[source.view]
                    edges += [
                        _edge(f"{producer.name}@{self.trigger(producer, k)}", name) for k in window
                    ]
                nodes[name] = {"id": name, "kind": "tuple", "pe": stage.name, "trigger": trigger}
                if len(edges) > MOST_EDGES:
                    return self._summary(graph, source_set)
        return list(nodes.values()), edges

    def _summary(
        self, graph: LikeliestGraph, source_set: SourceSet
    ) -> tuple[list[JsonEntry], list[JsonEntry]]:
        nodes: dict[str, JsonEntry] = {}
        edges: list[JsonEntry] = []
        records = dict(zip(self._chain.sources, source_set, strict=True))
        for stage in (stage for stage in self._chain.stages if graph.keys[stage.name]):
            name = f"pe:{stage.name}"
            for view in dict.fromkeys(source.view for source in stage.inputs):
                if view in records:
                    found = _record_edges(self.entries(view, records[view]), name, nodes)
                    edges += [_edge(edge["from"], name) for edge in found]
                elif graph.keys[view]:
                    edges.append(_edge(f"pe:{view}", name))
            count = len(graph.keys[stage.name])
            nodes[name] = {"id": name, "kind": "tuples", "pe": stage.name, "count": count}
        return list(nodes.values()), edges


def _edge(cause: str, effect: str) -> JsonEntry:
    return {"from": cause, "to": effect, "basis": "inferred"}


def _record_edges(
    entries: list[JsonEntry], reader: str, nodes: dict[str, JsonEntry]
) -> Iterator[JsonEntry]:
    for entry in entries:
        topic, partition = entry["topic"], entry["partition"]
        name = f"{topic}:{partition}"
        nodes[name] = {"id": name, "kind": "records", "topic": topic, "partition": partition}
        yield {**_edge(name, reader), "ranges": entry["ranges"]}
