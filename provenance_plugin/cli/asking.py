"""What the commands that send a query share."""

import argparse
import asyncio
import logging
import sys
from collections.abc import Callable
from typing import Any

from provenance_plugin.cli import options
from provenance_plugin.client import AsyncClient
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats import exact_json
from provenance_plugin.formats.answer import Answer
from provenance_plugin.formats.query import DEFAULT_TIMEOUT, query_from_fields
from provenance_plugin.render.picking import with_fields
from provenance_plugin.render.text import printable


def add_connection(parser: argparse.ArgumentParser) -> None:
    options.add_broker(parser)
    options.add_prefix(parser)
    options.add_json(parser)
    parser.add_argument(
        "--strict",
        action="store_true",
        help="exit with 1 unless the answer is complete, and for verify, verified",
    )
    parser.add_argument(
        "--fields",
        type=lambda text: [name.strip() for name in text.split(",")],
        metavar="A,B.C",
        help="show only these fields of each value",
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help="how long to wait for the journal to reach a record (default: %(default)g)",
    )


def json_or_text(text: str) -> Any:
    """So that `7` is a number, `["a",1]` a tuple, and `alice` needs no quotes."""
    try:
        value = exact_json.loads(text)
    except (ValueError, RecursionError):
        return text
    return text if value is None else value


def show_progress() -> None:
    logging.basicConfig(format="%(message)s", level=logging.CRITICAL)
    logging.getLogger("faust_provenance").setLevel(logging.INFO)


def ask(args: argparse.Namespace, **fields: Any) -> Answer:
    query = {name: value for name, value in fields.items() if value is not None}
    query_from_fields({"id": "check", "timeout": args.timeout, **query})  # before connecting

    if "select" in query:
        query["progress"] = True
        show_progress()

    async def exchange() -> Answer:
        async with AsyncClient(args.broker, prefix=args.prefix, timeout=args.timeout) as client:
            return await client.ask(query)

    return asyncio.run(exchange())


def show(args: argparse.Namespace, answer: Answer, render: Callable[[Answer], str]) -> int:
    answer = with_fields(answer, args.fields)
    if args.json:
        print(exact_json.dumps(answer, exact_json.SPACED))
    if answer["error"]:
        raise ProvenanceError(printable(answer["error"]))
    if not args.json:
        print(render(answer))
    return exit_status(args, answer)


def exit_status(args: argparse.Namespace, answer: Answer) -> int:
    if not args.strict or (answer["status"] == "complete" and answer.get("verified", True)):
        return 0
    fault = "not verified" if answer["status"] == "complete" else answer["status"]
    print(f"faust-provenance: The answer is {fault}, and --strict was given.", file=sys.stderr)
    return 1
