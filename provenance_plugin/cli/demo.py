"""`faust-provenance demo`: picks an example, whose module in `demo/` has `run(args)`."""

import argparse
import importlib
from pathlib import Path

from provenance_plugin.cli import options
from provenance_plugin.local.process import signals_as_interrupts

EXAMPLES = ("river",)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("example", nargs="?", choices=EXAMPLES, default="river")
    parser.add_argument(
        "--data",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="CSV files, one for each sensor, or their folder (default: synthetic data)",
    )
    parser.add_argument(
        "--keep", action="store_true", help="leave everything running until Ctrl-C, to ask more"
    )
    options.add_broker(parser)


def run(args: argparse.Namespace) -> int:
    with signals_as_interrupts():
        importlib.import_module(f"provenance_plugin.demo.{args.example}").run(args)
    return 0
