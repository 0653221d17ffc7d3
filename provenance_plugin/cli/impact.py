import argparse

from provenance_plugin.cli import tracing


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("address", help="topic:partition:offset, as in readings:0:120")
    tracing.add_trace_options(parser)


def run(args: argparse.Namespace) -> int:
    return tracing.trace(args, kind="impact", record=args.address)
