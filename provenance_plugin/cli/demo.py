"""`faust-provenance demo`: picks an example, whose module in `demo/` has `run(args)`."""

import argparse
import importlib
from pathlib import Path

from provenance_plugin.cli import options
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.local.process import signals_as_interrupts

EXAMPLES = ("river", "ecg", "payments")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("example", nargs="?", choices=EXAMPLES, default="river")
    parser.add_argument(
        "--data",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="river: CSV files, one for each sensor; ecg: WFDB records; or their folder "
        "(default: synthetic data)",
    )
    options.add_date_order(parser)
    parser.add_argument(
        "--keep", action="store_true", help="leave everything running until Ctrl-C, to ask more"
    )
    parser.add_argument(
        "--infer", action="store_true", help="infer from timing alone, and compare with capture"
    )
    parser.add_argument(
        "--discard", action="store_true", help="keep no inner topics, and answer by replay"
    )
    options.add_broker(parser)


def run(args: argparse.Namespace) -> int:
    if args.infer and args.example != "river":
        raise ProvenanceError("--infer is for the river example. Run `demo river --infer`.")
    if args.infer and args.discard:
        raise ProvenanceError("--infer and --discard are two demos. Choose one.")
    if args.example == "payments" and (args.data or args.discard):
        raise ProvenanceError(
            "--data and --discard are for the river and ecg examples. Run `demo payments` alone."
        )
    if args.date_order and not (args.data and args.example == "river"):
        raise ProvenanceError("--date-order is for the CSV files of `demo river --data`.")
    module = "river_infer" if args.infer else "discard" if args.discard else args.example
    with signals_as_interrupts():
        importlib.import_module(f"provenance_plugin.demo.{module}").run(args)
    return 0
