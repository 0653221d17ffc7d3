import argparse
import asyncio
import os
import tempfile
from pathlib import Path
from typing import Any

from provenance_plugin.cli import asking, options, selecting
from provenance_plugin.formats.answer import Answer
from provenance_plugin.formats.query import MAX_TIMEOUT, query_from_fields
from provenance_plugin.render.replay import render_whatif
from provenance_plugin.settings import variable

_HOUR = "3600"


def configure(parser: argparse.ArgumentParser) -> None:
    selecting.add_addresses(parser, "txns:0:7")
    selecting.add_selection(parser)
    options.add_app(parser, "the new code, to run here in place of the service's", required=False)
    parser.add_argument(
        "--data-dir",
        type=Path,
        metavar="DIR",
        help="with -A: keep the index here, for the next time",
    )
    asking.add_connection(parser)


def run(args: argparse.Namespace) -> int:
    fields = {"kind": "backtest", **selecting.subject_of(args, is_many=True)}
    answer = _run_here(args, fields) if args.app else asking.ask(args, **fields)
    return asking.show(args, answer, render_whatif)


def _run_here(args: argparse.Namespace, fields: dict[str, Any]) -> Answer:
    from provenance_plugin.analysis.loading import load_app
    from provenance_plugin.kafka.connection import Connection
    from provenance_plugin.service.parts import Options
    from provenance_plugin.service.serve import answer_here
    from provenance_plugin.settings import Topics

    query = query_from_fields({"id": "backtest", "timeout": MAX_TIMEOUT, **fields})
    # The usual limits protect a service's other users, and here there are none.
    for limit in ("QUERY_SECONDS", "REPLAY_SECONDS"):
        os.environ.setdefault(variable(limit), _HOUR)
    os.environ[variable("CONVERSION")] = "reactive"
    asking.show_progress()
    with tempfile.TemporaryDirectory() as temporary:
        folder = (args.data_dir or Path(temporary)).absolute()
        where = Connection.to(args.broker), Topics.named(args.prefix), folder
        settings = Options(*where, "all", args.app, (), "", None)
        return asyncio.run(answer_here(settings, load_app(args.app), query))
