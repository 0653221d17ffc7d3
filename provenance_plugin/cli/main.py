"""Picks the subcommand, and imports only its module, so that a query starts quickly.

A subcommand's module has `configure(parser)` and `run(args)`, which returns the exit status.
"""

import argparse
import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from provenance_plugin.errors import ProvenanceError

COMMANDS = {
    "demo": "run an example from end to end",
    "broker": "start a local Apache Kafka",
    "registry": "start a local schema registry",
    "check": "say how exact an app's answers will be",
    "serve": "run the service, which indexes the journal and answers queries",
    "find": "list a topic's records, by key, time or value",
    "topology": "show the apps, agents, topics and tables",
    "why": "show the records that caused a record or a table cell",
    "impact": "show the records that a record helped to cause",
    "verify": "make a record again from its inputs, and compare",
    "whatif": "replay with inputs dropped or corrected",
    "erasure": "list all that was derived from one subject's records",
    "whynot": "show where a record stopped on its way to a topic",
    "failures": "list the steps that raised, and the records that could not be decoded",
    "backtest": "run past records through new code, and list what differs",
    "step": "show what one step read, wrote and sent",
    "evidence": "write a record's causes, with their values, to a file that lasts, or read one",
    "infer": "infer a record's sources from timing alone",
    "predict": "say how accurate inference will be for a chain",
    "calibrate": "measure a chain's delays and phases",
}


def _is_not_a_dropped_connection(record: logging.LogRecord) -> bool:
    """aiokafka closes a failed connection without collecting its error, which asyncio then logs."""
    error = record.exc_info[1] if record.exc_info else None
    unretrieved = str(record.msg).startswith("Future exception was never retrieved")
    return not (unretrieved and isinstance(error, OSError))


def _load(command: str) -> ModuleType:
    try:
        return importlib.import_module(f"provenance_plugin.cli.{command}")
    except ImportError:
        from provenance_plugin.faust_private import versions

        versions.require_supported()
        raise


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="faust-provenance", description="Record-level provenance for Faust apps."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    # aiokafka logs what it then raises, and commands report that in their own words.
    logging.getLogger("aiokafka").addHandler(logging.NullHandler())
    logging.getLogger("asyncio").addFilter(_is_not_a_dropped_connection)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a name's letters
    try:
        for name, summary in COMMANDS.items():
            command = commands.add_parser(name, help=summary, description=summary.capitalize())
            if words[:1] == [name]:
                module = _load(name)
                module.configure(command)
                command.set_defaults(run=module.run)
        args = parser.parse_args(words or ["--help"])
        status: int = args.run(args)
        sys.stdout.flush()
    except ProvenanceError as error:
        print(f"faust-provenance: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
