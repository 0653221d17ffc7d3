"""`infer` as a query. A query picks one of the configured chains, and can name nothing else."""

from collections.abc import Callable, Iterable
from pathlib import Path

from provenance_plugin.errors import ProvenanceError, choices, quoted
from provenance_plugin.formats.address import Address
from provenance_plugin.formats.answer import Answer
from provenance_plugin.formats.query import Query
from provenance_plugin.inference.answering import infer_record
from provenance_plugin.inference.chains import load_chain, load_operators
from provenance_plugin.inference.model.chain import TimedChain
from provenance_plugin.inference.model.operators import Operator
from provenance_plugin.inference.stores.kafka_topics import KafkaStore, Wait
from provenance_plugin.inference.stores.store import UnreadableError
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.typed.decoder import Decoder

_UNREADABLE = "A record lacks the time or the value that the chain names."
_WITHHELD = "The service withholds values: `faust-provenance infer` shows the details."


class Chains:
    """The files of `serve --chain`, by stem. They are read, and checked, once."""

    def __init__(
        self, paths: Iterable[Path], decoder: Decoder, shows: Callable[[str], bool]
    ) -> None:
        """`shows` says whether answers may reveal a topic's values."""
        self._decoder, self._shows = decoder, shows
        self._chains: dict[str, TimedChain] = {}
        self._operators: dict[str, dict[str, Operator]] = {}
        for path in paths:
            if path.stem in self._chains:
                raise ProvenanceError(f"Two chain files are named {quoted(path.stem)}. Rename one.")
            chain = self._chains[path.stem] = load_chain(path)
            self._operators[path.stem] = load_operators(chain, path)

    def answer(self, query: Query, cluster: Cluster, wait: Wait) -> Answer:
        """Blocks, so call it off the event loop, on which `wait` runs the cluster's calls."""
        assert query.record is not None
        name = self._pick(query.chain, query.record)
        chain = self._chains[name]
        store = KafkaStore(chain, cluster, wait, self._decoder)
        discreet = not all(map(self._shows, (*chain.sources, chain.output)))
        try:
            answer = infer_record(chain, self._operators[name], store, query.record)
        except UnreadableError:
            if not discreet:
                raise
            raise ProvenanceError(f"{_UNREADABLE} {_WITHHELD}") from None
        if discreet:
            _withhold_values(answer)
        return {**answer, "id": query.id, "chain": name}

    def _pick(self, name: str | None, record: Address) -> str:
        if name is not None and name in self._chains:
            return name
        if name is not None and self._chains:
            raise ProvenanceError(
                f"There is no chain {quoted(name)}. {choices(name, self._chains)}"
            )
        fitting = [name for name, chain in self._chains.items() if chain.output == record.topic]
        if not fitting:
            raise ProvenanceError(
                f"No chain has the output {record.topic}. Give the service its file, "
                "with `faust-provenance serve --chain FILE`."
            )
        if len(fitting) > 1:
            raise ProvenanceError(
                f"Several chains have the output {record.topic}. Set the query's chain to one of "
                f"{', '.join(fitting)}."
            )
        return fitting[0]


def _withhold_values(answer: Answer) -> None:
    if answer["error"] and answer.get("replay"):
        answer["error"] = f"The chain cannot have made this output's value. {_WITHHELD}"
    for gap in answer["gaps"]:
        if gap["kind"] == "unreadable":
            gap["message"] = f"{_UNREADABLE} {_WITHHELD}"
