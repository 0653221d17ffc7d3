"""Puts a simulated run before the product, and its answers into the simulator's terms."""

from provenance_plugin.formats.answer import addresses_in
from provenance_plugin.inference.model.chain_file import parse_chain
from provenance_plugin.inference.model.engine import Engine
from provenance_plugin.inference.model.operators import BUILT_IN
from provenance_plugin.inference.model.views import Output, TopicView
from tests.inference import simulator


def chain_of(description, **options):
    return parse_chain(simulator.toml(description), "chain.toml", **options)


def view_of(name, tuples):
    return TopicView.of(name, [each.stamp for each in tuples], [each.value for each in tuples])


def views_of(chain, run):
    return {name: view_of(name, run[name]) for name in chain.sources}


def operators_of(chain):
    return {stage.name: BUILT_IN[stage.operator] for stage in chain.stages if stage.operator}


def engine_of(chain, run):
    return Engine(chain, views_of(chain, run), operators_of(chain))


def inferences(description, run, neighbours=True):
    """(the true output, what the product infers) for each output of a run."""
    chain = chain_of(description)
    engine, truths = engine_of(chain, run), run[chain.last.name]
    outputs = [Output(each.stamp, each.value) for each in truths]
    for place, truth in enumerate(truths):
        near = outputs[max(place - 4, 0) : place + 5] if neighbours else []
        yield truth, engine.infer(outputs[place], near)


def addresses(entries):
    return set(addresses_in(entries))


def edges_of(chain, graph):
    return frozenset(
        (stage.name, key, place, stage.inputs[place].view, read)
        for stage in chain.stages
        for key in graph.keys[stage.name]
        for place, window in enumerate(graph.reads(stage.name, key))
        for read in window
    )


def records_of(chain, source_set):
    return frozenset(
        (topic, index)
        for topic, spans in zip(chain.sources, source_set, strict=True)
        for span in spans
        for index in range(*span)
    )


def chances_of(inference):
    """The stated chance of each source record and inner tuple, by (view, key)."""
    chances = {
        (topic, index): share.probability
        for topic, shares in inference.records.items()
        for share in shares
        for index in range(share.start, share.end)
    }
    for name, (keys, probabilities) in inference.tuples.items():
        chances |= {(name, k): p for k, p in zip(keys.tolist(), probabilities, strict=True)}
    return chances
