import argparse

from provenance_plugin.cli import asking
from provenance_plugin.render.steps import render_whynot


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("address", help="the input, as in txns:0:7")
    parser.add_argument("--topic", required=True, help="where an output was expected")
    asking.add_connection(parser)


def run(args: argparse.Namespace) -> int:
    answer = asking.ask(args, kind="whynot", record=args.address, topic=args.topic)
    return asking.show(args, answer, render_whynot)
