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


def add_date_order(parser: argparse.ArgumentParser) -> None:
    from provenance_plugin.formats.dates import DATE_ORDERS  # late: most commands read no dates

    parser.add_argument(
        "--date-order",
        type=str.lower,
        choices=DATE_ORDERS,
        help="the order of day, month and year in CSV dates such as 04.03.2024 or 19-03-11",
    )


def port(text: str) -> int:
    if not text.isdecimal() or not 0 <= int(text) < 65536:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port. Give a number up to 65535.")
    return int(text)
