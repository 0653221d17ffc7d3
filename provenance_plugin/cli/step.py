import argparse

from provenance_plugin.cli import asking
from provenance_plugin.render.steps import render_step


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("address", help="a record that the step sent, or the step's reference")
    asking.add_connection(parser)


def run(args: argparse.Namespace) -> int:
    return asking.show(args, asking.ask(args, kind="step", record=args.address), render_step)
