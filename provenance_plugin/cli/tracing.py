"""What `why` and `impact` share."""

import argparse
import sys
from pathlib import Path
from typing import Any

from provenance_plugin.cli import asking
from provenance_plugin.client import Client
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.answer import Answer
from provenance_plugin.formats.query import MAX_FIND
from provenance_plugin.render.picking import with_fields
from provenance_plugin.render.text import printable, render_answer

# Each format, with the graph that it has unless --graph says otherwise.
_FORMATS = {"prov-json": "full", "dot": "summary", "mermaid": "summary", "csv": "none"}


def add_trace_options(parser: argparse.ArgumentParser) -> None:
    asking.add_connection(parser)
    parser.add_argument("--format", choices=_FORMATS, help="print the answer for another tool")
    parser.add_argument("--depth", type=int, metavar="N", help="follow at most N topics")
    parser.add_argument(
        "--no-rules", action="store_true", help="answer as observed, whatever rules were declared"
    )
    parser.add_argument(
        "--values",
        action=argparse.BooleanOptionalAction,
        help="show keys and values (default: yes, but not with --json)",
    )
    parser.add_argument(
        "--graph",
        choices=("summary", "full", "none"),
        help="with --json or --format: how much graph",
    )
    parser.add_argument("--packed", action="store_true", help="with --json: compress the offsets")


def trace(args: argparse.Namespace, **fields: Any) -> int:
    if args.no_rules:  # sent only then, since an older service refuses the field
        fields["rules"] = False
    if args.format:
        return _export(args, fields)
    answer = asking.ask(
        args,
        depth=args.depth,
        values=not args.json if args.values is None else args.values,
        graph=args.graph if args.json else None,
        packed=args.packed if args.json else True,
        **fields,
    )
    status = asking.show(args, answer, render_answer)
    if fields.get("test"):
        _write_test(args.test, answer)
    return status


def _write_test(path: Path, answer: Answer) -> None:
    from provenance_plugin.render.regression import render_test

    minimal = answer["minimal"]
    try:
        text = render_test(answer["record"], minimal.get("test") or {"error": minimal["message"]})
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except (ProvenanceError, OSError) as error:
        raise ProvenanceError(f"{path} was not written. {printable(str(error))}") from error
    print(f"Wrote {path}. Run it with pytest.", file=sys.stderr)


def _export(args: argparse.Namespace, fields: dict[str, Any]) -> int:
    from provenance_plugin.render import diagrams, prov, wording

    if args.json:
        raise ProvenanceError("--json and --format each choose the output. Give one of them.")
    values, graph = args.values is not False, args.graph or _FORMATS[args.format]
    answer = asking.ask(args, depth=args.depth, values=values, graph=graph, packed=True, **fields)
    if answer["error"]:
        raise ProvenanceError(printable(answer["error"]))
    # Whatever the locale, these formats are read as UTF-8.
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    if args.format == "csv":
        _print_csv(args, answer, values=values)
    else:
        render = {
            "prov-json": prov.to_prov_json,
            "dot": diagrams.to_dot,
            "mermaid": diagrams.to_mermaid,
        }
        print(render[args.format](answer))
    # The output usually goes to a file, where nobody would see that it is partial.
    if len(findings := wording.findings(answer)) > 1:
        print(*findings, sep="\n", file=sys.stderr)
    return asking.exit_status(args, answer)


def _print_csv(args: argparse.Namespace, answer: Answer, *, values: bool) -> None:
    """An answer holds only a sample of values, so they are read a page at a time."""
    from provenance_plugin.render.spreadsheet import write_csv

    if not values:
        write_csv(answer, sys.stdout, None)
        return
    with Client(args.broker, prefix=args.prefix, timeout=args.timeout) as client:

        def fetch(topic: str, partition: int, ranges: list[list[int]]) -> list[dict[str, Any]]:
            found = client.find(topic, partition=partition, ranges=ranges, limit=MAX_FIND)
            if found["status"] == "error":
                raise ProvenanceError(
                    f"{printable(found['error'])} The file is cut short. --no-values reads none."
                )
            return list(with_fields(found, args.fields).get("records", ()))

        write_csv(answer, sys.stdout, fetch)
