"""Flags that `infer`, `predict` and `calibrate` share."""

import argparse
import contextlib
from collections.abc import Sequence
from pathlib import Path

from provenance_plugin.cli import options
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.inference.model.chain import TimedChain
from provenance_plugin.inference.stores.csv_files import CsvStore
from provenance_plugin.inference.stores.store import ViewStore


def add_chain(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--chain", type=Path, required=True, metavar="FILE", help="the pipeline's chain file"
    )


def add_store(parser: argparse.ArgumentParser, files: str) -> None:
    options.add_broker(parser)
    parser.add_argument(
        "--csv", nargs="+", type=Path, metavar="FILE", help=f"read no broker, but {files}"
    )
    options.add_date_order(parser)


def open_store(
    args: argparse.Namespace, chain: TimedChain, topics: Sequence[str]
) -> contextlib.AbstractContextManager[ViewStore]:
    if args.csv and args.broker:
        raise ProvenanceError("Give either --csv or --broker, not both.")
    if args.csv:
        return contextlib.nullcontext(CsvStore(chain, topics, args.csv, args.date_order))
    if args.date_order:
        raise ProvenanceError(
            "--date-order is for the files of --csv. Give those, or leave it out."
        )
    # Imported late, because work on files starts sooner without aiokafka.
    from provenance_plugin.inference.stores.kafka_topics import kafka_store
    from provenance_plugin.kafka.connection import Connection

    return kafka_store(chain, Connection.to(args.broker))
