import argparse

from provenance_plugin.cli import asking, selecting
from provenance_plugin.render.replay import render_whatif


def configure(parser: argparse.ArgumentParser) -> None:
    selecting.add_addresses(parser, "readings:0:7")
    selecting.add_selection(parser)
    change = parser.add_mutually_exclusive_group(required=True)
    change.add_argument("--drop", action="store_true", help="as if it had never come")
    change.add_argument(
        "--value", type=asking.json_or_text, help="the whole value that it should have had, as JSON"
    )
    asking.add_connection(parser)


def run(args: argparse.Namespace) -> int:
    answer = asking.ask(
        args, kind="whatif", value=args.value, drop=args.drop, **selecting.subject_of(args)
    )
    return asking.show(args, answer, render_whatif)
