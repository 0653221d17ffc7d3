import argparse

from provenance_plugin.cli import asking
from provenance_plugin.render.replay import render_whatif


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("address", help="the faulty input, as in readings:0:7")
    change = parser.add_mutually_exclusive_group(required=True)
    change.add_argument("--drop", action="store_true", help="as if it had never come")
    change.add_argument(
        "--value", type=asking.json_or_text, help="the whole value that it should have had, as JSON"
    )
    asking.add_connection(parser)


def run(args: argparse.Namespace) -> int:
    answer = asking.ask(args, kind="whatif", record=args.address, value=args.value, drop=args.drop)
    return asking.show(args, answer, render_whatif)
