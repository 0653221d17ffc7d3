"""What `why` and `impact` share."""

import argparse
from typing import Any

from provenance_plugin.cli import asking
from provenance_plugin.core.text import render_answer


def add_trace_options(parser: argparse.ArgumentParser) -> None:
    asking.add_connection(parser)
    parser.add_argument("--depth", type=int, metavar="N", help="follow at most N topics")
    parser.add_argument(
        "--values",
        action=argparse.BooleanOptionalAction,
        help="show keys and values (default: yes, but not with --json)",
    )
    parser.add_argument(
        "--graph", choices=("summary", "full", "none"), help="with --json: how much graph"
    )
    parser.add_argument("--packed", action="store_true", help="with --json: compress the offsets")


def trace(args: argparse.Namespace, **fields: Any) -> int:
    answer = asking.ask(
        args,
        depth=args.depth,
        values=not args.json if args.values is None else args.values,
        graph=args.graph if args.json else None,
        packed=args.packed if args.json else True,
        **fields,
    )
    return asking.show(args, answer, render_answer)
