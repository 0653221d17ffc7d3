"""Flags that several subcommands share."""

import argparse


def add_broker(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--broker", metavar="HOST:PORT", help="the Kafka cluster (or FAUST_PROVENANCE_BROKER)"
    )


def add_prefix(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--prefix", help="what the provenance topics' names begin with (default: provenance)"
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_app(parser: argparse.ArgumentParser, purpose: str, *, required: bool) -> None:
    parser.add_argument("-A", "--app", metavar="MODULE", required=required, help=purpose)


def port(text: str) -> int:
    if not text.isdecimal() or not 0 <= int(text) < 65536:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port. Give a number up to 65535.")
    return int(text)
