import argparse

from provenance_plugin.cli import asking
from provenance_plugin.render.text import render_records


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("topic")
    parser.add_argument("--key", type=asking.json_or_text, help="only records with this key")
    parser.add_argument(
        "--time", help="the latest up to this time: ISO 8601, or seconds since 1970"
    )
    parser.add_argument("--partition", type=int, metavar="N")
    parser.add_argument("--limit", type=int, metavar="N", help="how many (default: 10)")
    asking.add_connection(parser)


def run(args: argparse.Namespace) -> int:
    answer = asking.ask(
        args,
        kind="find",
        topic=args.topic,
        key=args.key,
        time=args.time,
        partition=args.partition,
        limit=args.limit,
    )
    return asking.show(args, answer, render_records)
