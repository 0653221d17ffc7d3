import argparse
from pathlib import Path

from provenance_plugin.cli import asking, selecting, tracing
from provenance_plugin.errors import ProvenanceError


def configure(parser: argparse.ArgumentParser) -> None:
    selecting.add_addresses(parser, "alerts:0:41")
    cell = parser.add_argument_group("a table's cell, in place of an address")
    cell.add_argument("--table")
    cell.add_argument("--key", type=asking.json_or_text, help="as JSON, or plain text")
    cell.add_argument("--time", help="for a windowed table: a time within the window")
    cell.add_argument("--app-id", metavar="ID", help="where two apps have a table of that name")
    write = parser.add_argument_group("what an agent wrote to a database, in place of an address")
    write.add_argument("--wrote", metavar="VALUE", help="a key or a parameter of the write")
    write.add_argument("--target", help="only writes to this key, table, or method and URL")
    selecting.add_selection(parser, has_key=True)
    few = parser.add_argument_group("the few records that suffice, from a service that has -A")
    few.add_argument("--minimal", action="store_true", help="find them by replay")
    few.add_argument("--test", type=Path, metavar="FILE", help="also write them as a pytest file")
    tracing.add_trace_options(parser)


def run(args: argparse.Namespace) -> int:
    if selection := selecting.selection_of(args, has_cell=bool(args.table)):
        others = {"table": args.table, "wrote": args.wrote, "time": args.time}
        return tracing.trace(args, kind="why", minimal=args.minimal or None, **others, **selection)
    if not args.address and args.table is None and args.wrote is None:
        raise ProvenanceError(
            "Give an address, as in alerts:0:41, or --table and --key, or --wrote, or --topic. "
            "`faust-provenance find TOPIC` lists records with their addresses."
        )
    if args.test and args.test.exists():
        raise ProvenanceError(f"{args.test} exists already. Delete it, or name another file.")
    if args.format and (args.minimal or args.test):
        raise ProvenanceError("--format prints all of the sources. Use --json with --minimal.")
    return tracing.trace(
        args,
        minimal=args.minimal or bool(args.test) or None,
        test=bool(args.test) or None,
        kind="why",
        record=args.address[0] if args.address else None,
        table=args.table,
        key=args.key,
        time=args.time,
        app=args.app_id,
        wrote=args.wrote,
        target=args.target,
    )
