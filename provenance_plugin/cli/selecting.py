"""The options that name many records."""

import argparse
import re
from typing import Any

from provenance_plugin.cli import asking
from provenance_plugin.errors import ProvenanceError

_RANGE = re.compile(r".*:[0-9]+-[0-9]+")


def add_addresses(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument(
        "address",
        nargs="*",
        help=f"topic:partition:offset, as in {example}; or several, or a range as in txns:1:9-40",
    )


def add_selection(
    parser: argparse.ArgumentParser, *, has_topic: bool = False, has_key: bool = False
) -> None:
    """`has_topic` and `has_key` say that the command has that option already."""
    group = parser.add_argument_group("a selection of records")
    if not has_topic:
        group.add_argument("--topic", help="the topic to select from, in place of an address")
    group.add_argument("--since", metavar="TIME", help="from this time on: ISO 8601, or seconds")
    group.add_argument("--until", metavar="TIME", help="before this time")
    group.add_argument("--time-field", metavar="FIELD", help="take the time from the value")
    if not has_key:
        group.add_argument("--key", type=asking.json_or_text, help="only records with this key")
    group.add_argument("--where", metavar="PREDICATE", help="as in 'terminal_id == \"T007\"'")


def selection_of(args: argparse.Namespace, *, has_cell: bool = False) -> dict[str, Any]:
    """The query's fields. There are none for one plain address."""
    key, addresses = None if has_cell else args.key, getattr(args, "address", [])
    narrowing = {"since": args.since, "until": args.until, "time": args.time_field}
    narrowing = {
        n: v for n, v in (narrowing | {"key": key, "where": args.where}).items() if v is not None
    }
    if args.topic and addresses:
        raise ProvenanceError("Give either addresses, or --topic and what narrows it.")
    if args.topic:
        return {"select": {"topic": args.topic, **narrowing}}
    if narrowing.keys() - {"key"} or (narrowing and addresses):
        raise ProvenanceError("--since, --until, --key and --where narrow a topic. Give --topic.")
    return {"records": addresses} if addresses[1:] or any(map(_RANGE.fullmatch, addresses)) else {}


def subject_of(args: argparse.Namespace, *, is_many: bool = False) -> dict[str, Any]:
    """As `selection_of`, for a command that has nothing else to ask about."""
    if not (args.topic or args.address):
        raise ProvenanceError("Give an address, as in readings:0:120, or --topic to select from.")
    one = {"records": args.address} if is_many else {"record": (args.address or [None])[0]}
    return selection_of(args) or one
