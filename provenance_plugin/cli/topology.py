import argparse

from provenance_plugin.cli import asking
from provenance_plugin.core.text import render_topology


def configure(parser: argparse.ArgumentParser) -> None:
    asking.add_connection(parser)


def run(args: argparse.Namespace) -> int:
    return asking.show(args, asking.ask(args, kind="topology"), render_topology)
