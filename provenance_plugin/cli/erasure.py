import argparse

from provenance_plugin.cli import asking, selecting
from provenance_plugin.render.erasure import render_erasure


def configure(parser: argparse.ArgumentParser) -> None:
    selecting.add_addresses(parser, "txns:0:7")
    selecting.add_selection(parser)
    asking.add_connection(parser)


def run(args: argparse.Namespace) -> int:
    answer = asking.ask(args, kind="erasure", **selecting.subject_of(args, is_many=True))
    return asking.show(args, answer, render_erasure)
