import argparse

from provenance_plugin.cli import asking, selecting
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.render.text import render_records

_PAGE = 2000


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("topic")
    parser.add_argument("--key", type=asking.json_or_text, help="only records with this key")
    parser.add_argument(
        "--time", help="the latest up to this time: ISO 8601, or seconds since 1970"
    )
    parser.add_argument("--partition", type=int, metavar="N")
    parser.add_argument(
        "--limit", type=int, metavar="N", help="how many (default: 10, or all of a selection)"
    )
    selecting.add_selection(parser, has_topic=True, has_key=True)
    asking.add_connection(parser)


def run(args: argparse.Namespace) -> int:
    if (args.since, args.until, args.time_field, args.where) != (None,) * 4:
        return _page_through(args)
    answer = asking.ask(
        args,
        kind="find",
        topic=args.topic,
        key=args.key,
        time=args.time,
        partition=args.partition,
        limit=args.limit,
    )
    return asking.show(args, answer, render_records)


def _page_through(args: argparse.Namespace) -> int:
    """With --json, each page is a line."""
    if (args.time, args.partition) != (None, None):
        raise ProvenanceError("--time and --partition do not go with a selection. Use --until.")
    left, after, status = args.limit, None, 0
    while True:
        limit = _PAGE if left is None else min(left, _PAGE)
        answer = asking.ask(
            args, kind="find", after=after, limit=limit, **selecting.selection_of(args)
        )
        if after := answer.get("next"):  # the next page goes on from where time ran out
            gaps = [gap for gap in answer["gaps"] if gap["kind"] != "limit"]
            answer |= {"gaps": gaps, "status": "partial" if gaps else "complete"}
        if answer.get("records") or answer["gaps"] or answer["error"] or args.json:
            status |= asking.show(args, answer, render_records)
        left = left and left - len(answer["records"])
        if not after or left == 0:
            return status
