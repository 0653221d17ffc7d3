import argparse

from provenance_plugin.cli import asking
from provenance_plugin.render.replay import render_verify


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("address", help="topic:partition:offset, as in alerts:0:41")
    asking.add_connection(parser)


def run(args: argparse.Namespace) -> int:
    return asking.show(args, asking.ask(args, kind="verify", record=args.address), render_verify)
