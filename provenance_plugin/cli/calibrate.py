"""`faust-provenance calibrate`: prints the chain with measured delays and phases, or checks it."""

import argparse
import sys
from pathlib import Path

from provenance_plugin.cli import chain_options
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.times import parse_time
from provenance_plugin.inference.calibrating import Period, calibrate, check, kept_topics
from provenance_plugin.inference.chains import load_chain, load_operators
from provenance_plugin.inference.model.chain_file import format_chain


def configure(parser: argparse.ArgumentParser) -> None:
    chain_options.add_chain(parser)
    chain_options.add_store(
        parser, "a CSV file for each source, each inner topic (unless checking), and the output"
    )
    time = "ISO 8601 or Unix seconds"
    parser.add_argument(
        "--from", dest="since", metavar="TIME", help=f"the time range's start: {time}"
    )
    parser.add_argument("--to", metavar="TIME", help="its end (default: where the data ends)")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--out", type=Path, metavar="FILE", help="write the chain to this new file")
    mode.add_argument(
        "--check", action="store_true", help="only say whether recent outputs still fit the chain"
    )


def run(args: argparse.Namespace) -> int:
    chain = load_chain(args.chain, draft=not args.check)
    operators = load_operators(chain, args.chain)
    period = Period(*(round(parse_time(t) * 1000) if t else None for t in (args.since, args.to)))
    topics = [*chain.sources, chain.output] if args.check else list(kept_topics(chain).values())
    with chain_options.open_store(args, chain, topics) as store:
        if args.check:
            outputs, problems = check(chain, operators, store, period)
            if problems:
                raise ProvenanceError("\n".join(problems))
            print(f"The last {outputs:,} outputs fit the chain.")
            return 0
        calibrated, measurements = calibrate(chain, operators, store, period)
    for found in measurements:
        delay = found.stage.delay
        summary = (
            f"delays of {delay.shortest} to {delay.longest} ticks in {found.outputs:,} outputs"
        )
        print(f"{found.stage.name}: {summary}", *found.notes, sep="\n", file=sys.stderr)
    if operators and not chain.replayable:
        print("Operators are left out, because replay needs one on every PE.", file=sys.stderr)
    _write(format_chain(calibrated), args.out)
    return 0


def _write(text: str, path: Path | None) -> None:
    if path is None:
        sys.stdout.buffer.write(text.encode())  # TOML is UTF-8, whatever the locale
        return
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise ProvenanceError(
            f"Cannot write {path}: {error.strerror}. Give --out a new file in a folder that exists."
        ) from error
