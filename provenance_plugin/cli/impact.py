import argparse

from provenance_plugin.cli import selecting, tracing


def configure(parser: argparse.ArgumentParser) -> None:
    selecting.add_addresses(parser, "readings:0:120")
    selecting.add_selection(parser)
    tracing.add_trace_options(parser)


def run(args: argparse.Namespace) -> int:
    return tracing.trace(args, kind="impact", **selecting.subject_of(args))
