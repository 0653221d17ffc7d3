import argparse

from provenance_plugin.cli import asking
from provenance_plugin.render.steps import render_failures


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--app-id", metavar="ID", help="only this app's")
    parser.add_argument("--since", metavar="TIME", help="from this time on: ISO 8601, or seconds")
    parser.add_argument("--until", metavar="TIME", help="before this time")
    asking.add_connection(parser)


def run(args: argparse.Namespace) -> int:
    answer = asking.ask(args, kind="failures", app=args.app_id, since=args.since, until=args.until)
    return asking.show(args, answer, render_failures)
